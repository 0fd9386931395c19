"""The policy learner whose every policy meets its task's constraint."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart.aggregation.certificate import Certificate
from headstart.control.base import AskAndTell
from headstart.control.methods.fitted_lqr import FittedLqr
from headstart.control.methods.newton import Newton
from headstart.control.methods.transfer import STARTS
from headstart.control.published.frozen import FrozenBasis, FrozenSearch
from headstart.control.published.search import SafeSearch
from headstart.control.published.settings import Published
from headstart.control.task import Method
from headstart.errors import InputError

METHODS = ("default", "warm_start", "alone", "lqr", "published")


class PolicyLearner(AskAndTell):
    """Learn linear feedback for a fleet of similar plants, by ask and tell.

    Whatever the method, the gains of every policy handed out meet the task's constraint to within
    1e-9. Limits on gains do not by themselves make a plant stable.

    Parameters
    ----------
    n_features, n_actions : int
        Features are whatever you compute from the plant's state.
    noise : float or (n_actions,), default 0.3 * action_scale
        The standard deviation of the exploration, in the actions' units.
    method : str, Published or FrozenBasis
        "default" takes Newton steps under a prior that the fleet shares. "published" is
        `Published()`. The baselines are "alone", "warm_start" (from the mean policy) and "lqr"
        (on a linear model fitted to each task).
    rank : int, optional
        The shared basis's columns. The default is half the number of gains, up to 4.
    memory : float in (0, 1], optional
        The share of a task's evidence that survives each of its rounds. Set it for plants that
        drift. The default starts at 0.9 and tends to 1.
    feature_scale, action_scale : float or one for each
        Typical sizes. The published method needs them; the default measures its own.
    random_state : int, optional
        Seeds the policies' exploration.

    Examples
    --------
    >>> from headstart.control import Polytope
    >>> learner = PolicyLearner(n_features=2, n_actions=1, noise=0.3, random_state=0)
    >>> learner.add_task("rig", constraint=Polytope.box([-3, -3], 0), safe_gains=[[-1, -1]])
    >>> learner.policy("rig").gains
    array([[-1., -1.]])
    """

    _KIND = "PolicyLearner"
    _METHODS: ClassVar[dict[str, type[Method]]] = {
        "default": Newton,
        "warm_start": Newton,
        "alone": Newton,
        "lqr": FittedLqr,
        "published": SafeSearch,
        "frozen_basis": FrozenSearch,
    }

    def __init__(
        self,
        n_features: int,
        n_actions: int,
        *,
        noise: ArrayLike | None = None,
        method: str | Published | FrozenBasis = "default",
        rank: int | None = None,
        memory: float | None = None,
        feature_scale: ArrayLike = 1.0,
        action_scale: ArrayLike = 1.0,
        random_state: int | None = None,
    ) -> None:
        super().__init__(n_features, n_actions, noise, feature_scale, action_scale, random_state)
        d, rank = self.n_features * self.n_actions, self._checked_rank(rank)
        if memory is not None and _settings.positive(memory, "memory") > 1:
            raise InputError(f"memory must be at most 1, got {memory}")
        if memory is not None and method not in ("default", "warm_start", "alone"):
            raise InputError("memory is only for the methods default, warm_start and alone")
        if method == "published":
            method = Published()
        if isinstance(method, Published):
            self._method_name = "published"
            self._method = SafeSearch.begin(method, d, rank, self._rng)
        elif isinstance(method, FrozenBasis):
            if len(method.basis) != d:
                raise InputError(f"basis must have {d} rows, one a gain, got {len(method.basis)}")
            self._method_name, self._method = "frozen_basis", FrozenSearch(method)
        else:
            _settings.choice(method, "method", METHODS)
            self._method_name = method
            self._method = FittedLqr() if method == "lqr" else Newton(method, rank, memory)

    def certificate(self, task: str | int) -> Certificate:
        """Return the task's regret and its bound. Only a `FrozenBasis` has one."""
        if not isinstance(self._method, FrozenSearch):
            raise InputError(
                f"no regret bound covers method {self._method_name!r}: only FrozenBasis has one"
            )
        return self._method.certificate(self._find(task))

    def summary(self) -> dict[str, Any]:
        """Return what the learner holds, with the share that each way of starting a task has."""
        summary = super().summary()
        if isinstance(self._method, Newton) and self._method.transfer is not None:
            weights = self._method.transfer.weights.tolist()
            summary["start_weights"] = dict(zip(STARTS, weights, strict=True))
        return summary
