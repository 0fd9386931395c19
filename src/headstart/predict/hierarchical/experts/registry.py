"""The experts that a pool can be made of."""

from collections.abc import Collection

from headstart.basis.prior import Prior
from headstart.errors import InputError
from headstart.predict.hierarchical.experts.fitting import Expert, Fitter
from headstart.predict.hierarchical.experts.flexible import FLEXIBLE
from headstart.predict.hierarchical.experts.linear import LINEAR

# Of the experts with the same features, the first in a pool is the reference: it makes the sites.
EXPERTS: dict[str, Expert] = {expert.name: expert for expert in (*LINEAR, *FLEXIBLE)}


def choose_pool(experts: str | Collection[str]) -> list[str]:
    """Return the names that the `experts` setting stands for, linear ones first."""
    every = sorted(EXPERTS, key=lambda name: EXPERTS[name].is_flexible)
    pools = {"all": every, "linear": linear_experts(every)}
    names = pools.get(experts, [experts]) if isinstance(experts, str) else experts
    if not isinstance(names, Collection) or not len(names) or set(names) - set(every):
        raise InputError(
            f"experts must be 'all', 'linear' or a list from {', '.join(every)}; got {experts!r}"
        )
    return [name for name in every if name in names]


def linear_experts(names: Collection[str]) -> list[str]:
    return [name for name in names if not EXPERTS[name].is_flexible]


def flexible_experts(names: Collection[str]) -> list[str]:
    return [name for name in names if EXPERTS[name].is_flexible]


def fit_experts(fitter: Fitter, names: Collection[str]) -> dict[str, Prior]:
    """Return the priors of these experts, and of those that they build on."""
    for name in names:
        if name not in fitter.priors:
            expert = EXPERTS[name]
            fit_experts(fitter, expert.builds_on)
            fitter.priors[name] = expert.fit(fitter, *map(fitter.priors.get, expert.builds_on))
    return fitter.priors
