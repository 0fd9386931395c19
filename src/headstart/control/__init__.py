"""Safe lifelong policy search for fleets of similar plants.

Importing this package registers the built-in plants with Gymnasium.
"""

from typing import TYPE_CHECKING

import lazy_loader

from headstart.control import plants as plants
from headstart.control.constraints.polytope import Polytope
from headstart.control.constraints.stability import certify_stable
from headstart.control.episodes import Episode
from headstart.control.learner import PolicyLearner, UnconstrainedLearner
from headstart.control.policy import Policy, run_episodes
from headstart.control.published.regret import FrozenBasis, gain_bound, norm_bounds
from headstart.control.published.safe_search import Published
from headstart.control.status import Status

if TYPE_CHECKING:
    from headstart.control.pid.tuning import tune

# Reading tables is slow to import, and a policy learner has no use for it.
__getattr__ = lazy_loader.attach(__name__, submod_attrs={"pid.tuning": ["tune"]})[0]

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
    "tune",
]
