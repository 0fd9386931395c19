"""Safe lifelong policy search for fleets of similar plants.

Importing this package registers the built-in plants with Gymnasium.
"""

from headstart.control import plants as plants
from headstart.control.constraints.polytope import Polytope
from headstart.control.constraints.stability import certify_stable
from headstart.control.episodes import Episode
from headstart.control.learner import PolicyLearner
from headstart.control.policy import Policy
from headstart.control.published.bounds import gain_bound, norm_bounds
from headstart.control.published.frozen import FrozenBasis
from headstart.control.published.settings import Published
from headstart.control.rollout import run_episodes
from headstart.control.status import Status
from headstart.control.unconstrained import UnconstrainedLearner

__all__ = [
    "Episode",
    "FrozenBasis",
    "Policy",
    "PolicyLearner",
    "Polytope",
    "Published",
    "Status",
    "UnconstrainedLearner",
    "certify_stable",
    "gain_bound",
    "norm_bounds",
    "run_episodes",
]
