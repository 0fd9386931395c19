"""Exponential weights, their bounds and certificates."""

from typing import TYPE_CHECKING

from headstart._utils.lazy import lazy_exports
from headstart.aggregation.certificate import Certificate

if TYPE_CHECKING:
    from headstart.aggregation.bounds import (
        dictionary_bound,
        dictionary_rate,
        finite_bound,
        finite_rate,
        general_bound,
        gradient_bound,
        known_eigenvalue_bound,
        learning_to_learn_bound,
        monte_carlo_bound,
        sharp_dictionary_bound,
        transfer_bound,
        vc_penalty,
    )

__all__ = [
    "Certificate",
    "dictionary_bound",
    "dictionary_rate",
    "finite_bound",
    "finite_rate",
    "general_bound",
    "gradient_bound",
    "known_eigenvalue_bound",
    "learning_to_learn_bound",
    "monte_carlo_bound",
    "sharp_dictionary_bound",
    "transfer_bound",
    "vc_penalty",
]

_HOMES = dict.fromkeys(__all__, f"{__name__}.bounds") | {"Certificate": Certificate.__module__}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
