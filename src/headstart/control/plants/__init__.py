"""The built-in plants, registered with Gymnasium as headstart/NAME-v0."""

import gymnasium

from headstart.control.plants.envs import HORIZON

for _name in "SpringMass", "CartPole", "Quadrotor":
    gymnasium.register(
        f"headstart/{_name}-v0", f"{__name__}.envs:{_name}", max_episode_steps=HORIZON
    )
