"""Let headstart choose among your own feature maps, and certify what the choice cost.

Forty shops open one after another, and each reports its footfall by hour and temperature. Every
shop has its own daily rhythm, so the data cannot be pooled. What they share is the right way to
describe an hour. The data is simulated.

    python examples/own_representations.py
"""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.preprocessing import SplineTransformer

from headstart import load
from headstart.predict import EWALL, BayesianLinear


def open_shop(rng, n_rows):
    """Return rows [hour, temperature] and the footfall, in spreads from the usual."""
    hour, temperature = rng.uniform(0, 24, n_rows), rng.normal(15, 6, n_rows)
    angle = 2 * np.pi * (hour - rng.uniform(10, 18)) / 24
    rhythm = rng.uniform(0.5, 1.5) * np.cos(angle) + rng.uniform(0, 0.8) * np.cos(2 * angle)
    weather = rng.normal(0, 0.03) * (temperature - 15)
    return np.column_stack([hour, temperature]), rhythm + weather + rng.normal(0.3, 0.2, n_rows)


def straight_lines(x):
    return np.column_stack([np.ones(len(x)), (x - [12, 15]) / [7, 6]])


def waves(n_harmonics):
    def features(x):
        angles = np.outer(2 * np.pi * x[:, 0] / 24, np.arange(1, n_harmonics + 1))
        return np.column_stack([np.cos(angles), np.sin(angles), straight_lines(x)[:, [0, 2]]])

    return features


# Functions and scikit-learn transformers mix freely. A pretrained embedding is one more function.
REPRESENTATIONS = {
    "straight lines": straight_lines,
    "one wave": waves(1),
    "two waves": waves(2),
    "eight waves": waves(8),
    "splines": SplineTransformer(n_knots=6),
}


def main():
    rng = np.random.default_rng(0)
    model = EWALL(REPRESENTATIONS, learner=BayesianLinear(prior_variance=0.3, noise=0.05))
    for shop in range(1, 41):
        losses = model.learn_task(*open_shop(rng, rng.integers(20, 60)))
        if shop in (1, 2, 5, 40):
            weights = ", ".join(f"{name} {weight:.2f}" for name, weight in model.weights.items())
            print(f"After shop {shop} (mean loss {losses.mean():.2f}): {weights}")
    print(f"\n{model.certificate()}\n")

    # A model file holds no code, so loading asks for the feature maps again.
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "shops.headstart")
        model = load(Path(folder) / "shops.headstart", representations=REPRESENTATIONS)

    errors = {"with the learned choice": [], "with an even mix of the maps": []}
    untrained = EWALL(REPRESENTATIONS, learner=BayesianLinear(prior_variance=0.3, noise=0.05))
    for _ in range(50):
        x, y = open_shop(rng, 110)
        for learner, kept in zip((model, untrained), errors.values(), strict=True):
            kept.append(learner.fit_task(x[:10], y[:10]).predict(x[10:]) - y[10:])
    for name, kept in errors.items():
        print(f"A new shop's RMSE after 10 rows, {name}: {np.sqrt(np.mean(np.square(kept))):.3f}")


if __name__ == "__main__":
    main()
