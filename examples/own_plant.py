"""Tune position loops for a line of motor rigs, by ask and tell.

`Rig.run` stands in for your hardware: the learner sees only what it logs. The rigs have friction
and a supply that saturates, the units are physical, and each load is known only roughly.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import headstart
from headstart.control import Episode, Policy, PolicyLearner, Polytope

VOLTS, STEP, END_STOP = 12.0, 0.01, 3.0  # the supply, seconds a sample, and radians
SAFE_GAINS = np.array([[-2.0, -0.1]])  # volts per radian, and per radian a second
# The mean command stays within the supply for errors up to 0.5 rad and 5 rad/s.
LIMITS = Polytope.actuator_limit(VOLTS, low=[-0.5, -5], high=[0.5, 5])


@dataclass
class Rig:
    inertia: float  # kg m^2

    def run(self, policy: Policy, rng: np.random.Generator) -> Episode:
        states, commands, costs = [np.array([rng.uniform(-0.5, 0.5), 0.0])], [], []
        while len(costs) < 100 and abs(states[-1][0]) < END_STOP:
            angle, speed = states[-1]
            commands.append(policy.sample(states[-1]))  # log the command before clipping
            volts = policy.clip(commands[-1])[0]
            costs.append(angle**2 + 0.002 * volts**2)
            torque = 0.05 * volts - 0.004 * speed - 0.002 * np.tanh(speed) + rng.normal(0, 0.002)
            speed += STEP * torque / self.inertia
            states.append(np.array([angle + STEP * speed, speed]))
        diverged = abs(states[-1][0]) >= END_STOP
        return Episode(np.array(states), np.array(commands), np.array(costs), diverged=diverged)

    def cost(self, gains: np.ndarray) -> float:
        """Return the mean cost of the same ten moves, without exploration."""
        policy, rng = Policy(gains, np.zeros(1)), np.random.default_rng(0)
        return float(np.mean([self.run(policy, rng).costs.sum() for _ in range(10)]))


def commission(model: Path, name: str, rig: Rig, rng: np.random.Generator) -> dict[str, float]:
    """Tune one rig from the saved fleet, and save the fleet again."""
    if model.exists():
        learner = headstart.load(model)
    else:
        learner = PolicyLearner(n_features=2, n_actions=1, noise=1.0, random_state=0)
    nameplate = rig.inertia * rng.uniform(0.85, 1.15)
    learner.add_task(
        name,
        constraint=LIMITS,
        safe_gains=SAFE_GAINS,
        descriptors=[np.log(nameplate)],
        action_limits=(-VOLTS, VOLTS),
    )
    first = learner.policy(name).gains
    for _ in range(8):
        policy = learner.policy(name)
        learner.update(name, [rig.run(policy, rng) for _ in range(2)])
    learner.save(model)
    tuned = learner.policy(name).gains
    return {"safe": rig.cost(SAFE_GAINS), "first": rig.cost(first), "tuned": rig.cost(tuned)}


def main() -> list[dict[str, float]]:
    rng, rows = np.random.default_rng(0), []
    print("Cost under the safe gains, under the first policy, and after 16 episodes")
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1, 9):
            rig = Rig(inertia=0.004 * 3 ** rng.uniform(-1, 1))
            rows.append(commission(Path(folder, "rigs.headstart"), f"rig-{number}", rig, rng))
            print(f"rig-{number}", *(f"{key} {value:.3f}" for key, value in rows[-1].items()))
    return rows


if __name__ == "__main__":
    main()
