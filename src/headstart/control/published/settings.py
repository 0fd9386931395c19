"""The published method's settings, under the paper's names."""

from dataclasses import dataclass

from headstart._utils import settings as _settings
from headstart.control.methods.gradients import BASE_LEARNERS
from headstart.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Published:
    """Policies L s_t, with a basis L that all tasks share. No regret bound covers it.

    Attributes
    ----------
    update : {"alternating", "gradient", "linearised"}
        Closed-form fits of S and L to the cost-weighted likelihood; steps along the base learner's
        gradient; or the lazy step on the likelihood that the paper's analysis studies.
    base_learner : {"enac", "ereinforce"}
        For the gradient update.
    p, q : float
        Limits on the eigenvalues of L'L.
    c_max : float or None
        A limit on the length of each task's slack, b - A @ gains.ravel().
    mu1, mu2 : float or None
        The penalties on S and L. The default is 0.01, or 10 for the linearised update, whose step
        is eta / (2 mu).
    rounds : int
        The planned number of rounds R. Losses are weighted by eta = 1 / sqrt(R).
    alternations : int
    history : {"latest", "all"}
        The batches of each task that the alternating update fits. The paper keeps all, which ties
        a policy to its past.
    temperature : float or None
        Episodes weigh exp(-cost / temperature). The default is each batch's spread of costs.
    step : float
        The gradient update's step in a task's j-th round is step / j.
    """

    update: str = "alternating"
    base_learner: str = "enac"
    p: float = 0.1
    q: float = 10.0
    c_max: float | None = None
    mu1: float | None = None
    mu2: float | None = None
    rounds: int = 100
    alternations: int = 10
    history: str = "latest"
    temperature: float | None = None
    step: float = 0.5

    def __post_init__(self) -> None:
        _settings.choice(self.update, "update", ("alternating", "gradient", "linearised"))
        _settings.choice(self.base_learner, "base_learner", BASE_LEARNERS)
        _settings.choice(self.history, "history", ("latest", "all"))
        _settings.count(self.rounds, "rounds")
        _settings.count(self.alternations, "alternations")
        for name in "p", "q", "step":
            _settings.positive(getattr(self, name), name)
        for name in "c_max", "mu1", "mu2", "temperature":
            if getattr(self, name) is not None:
                _settings.positive(getattr(self, name), name)
        if self.p > self.q:
            raise InputError(f"p must be at most q, got {self.p} and {self.q}")


def penalties(settings: Published) -> tuple[float, float]:
    default = 10.0 if settings.update == "linearised" else 0.01
    return settings.mu1 or default, settings.mu2 or default
