"""Policy gradient and PG-ELLA, which ignore constraints. They exist for comparisons."""

from dataclasses import dataclass, field
from typing import ClassVar

from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.basis.ella import Ella
from headstart.control.base import AskAndTell
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.polytope import Polytope, no_limits
from headstart.control.methods.gradients import BASE_LEARNERS, cost_gradient, fisher
from headstart.control.task import Method, Task


@dataclass
class PolicyGradient:
    """Gradient steps on each task, passed through `ella` if there is one.

    `members` lists the tasks' indices in the order in which `ella` met them.
    """

    base_learner: str
    step: float
    ella: Ella | None
    members: list[int] = field(default_factory=list)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        """A task needs no room until it has episodes."""

    def start(self, task: Task) -> None:
        """Every task starts from its given gains."""

    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        if not task.adopt(task.coefficients - self.step * cost_gradient(batch, self.base_learner)):
            return
        if self.ella is not None:
            if task.index not in self.members:
                self.members.append(task.index)
            self.ella.update(self.members.index(task.index), task.coefficients, fisher(batch))
            for member, index in enumerate(self.members):
                tasks[index].adopt(self.ella.coefficients(member))

    def retreat(self, task: Task) -> None:
        task.adopt(task.halfway_to_safety)
        if self.ella is not None and task.index in self.members:
            member = self.members.index(task.index)
            self.ella.update(member, task.coefficients, self.ella.curvatures[member].copy())


class UnconstrainedLearner(AskAndTell):
    """A baseline with `PolicyLearner`'s interface that **ignores constraints**.

    Parameters
    ----------
    method : {"pg_ella", "policy_gradient"}
        PG-ELLA (Bou Ammar, Eaton, Ruvolo and Taylor, 2014), or each task alone.
    base_learner : {"enac", "ereinforce"}
        Both need many more episodes a round than there are gains.
    step : float
        The multiple of the gradient that a round moves. It depends on the units of cost.
    rank, sparsity, ridge
        PG-ELLA's k, mu and lambda.

    The other parameters are `PolicyLearner`'s.
    """

    _KIND = "UnconstrainedLearner"
    _METHODS: ClassVar[dict[str, type[Method]]] = {
        "pg_ella": PolicyGradient,
        "policy_gradient": PolicyGradient,
    }

    def __init__(
        self,
        n_features: int,
        n_actions: int,
        *,
        noise: ArrayLike | None = None,
        method: str = "pg_ella",
        base_learner: str = "enac",
        step: float = 0.1,
        rank: int | None = None,
        sparsity: float = 0.01,
        ridge: float = 0.01,
        feature_scale: ArrayLike = 1.0,
        action_scale: ArrayLike = 1.0,
        random_state: int | None = None,
    ) -> None:
        super().__init__(n_features, n_actions, noise, feature_scale, action_scale, random_state)
        _settings.choice(method, "method", tuple(self._METHODS))
        _settings.choice(base_learner, "base_learner", BASE_LEARNERS)
        ella = None
        if method == "pg_ella":
            ella = Ella.start(
                self.n_features * self.n_actions,
                self._checked_rank(rank),
                sparsity=_settings.non_negative(sparsity, "sparsity"),
                ridge=_settings.positive(ridge, "ridge"),
            )
        self._method_name = method
        self._method = PolicyGradient(base_learner, _settings.positive(step, "step"), ella)
        self._check_noise(self._noise)

    def _checked_constraint(self, name: str, given: Polytope | None, gains: Floats) -> Polytope:
        return no_limits(gains.size)
