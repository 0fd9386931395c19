from .bounds import (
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
from .certificate import Certificate, Regret

__all__ = [
    "Certificate",
    "Regret",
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
