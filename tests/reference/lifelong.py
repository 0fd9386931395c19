"""Alquier, Mai and Pontil's algorithms, a row and a representation at a time."""

import numpy as np

LOSSES = {
    "squared": lambda p, y: (p - y) ** 2,
    "absolute": lambda p, y: np.abs(p - y),
    "hinge": lambda p, y: np.maximum(0, 1 - y * p),
    "logistic": lambda p, y: np.log1p(np.exp(-y * p)),
}
SLOPES = {
    "squared": lambda p, y: 2 * (p - y),
    "absolute": lambda p, y: np.sign(p - y),
    "hinge": lambda p, y: -y * (y * p < 1),
    "logistic": lambda p, y: -y / (1 + np.exp(y * p)),
}


def gradient_predictions(features, targets, step, radius=np.inf, loss="squared"):
    theta, predictions = np.zeros(features.shape[1]), []
    for z, y in zip(features, targets, strict=True):
        predictions.append(theta @ z)
        theta = theta - step * SLOPES[loss](predictions[-1], y) * z
        theta = theta / max(1, np.linalg.norm(theta) / radius)
    return np.array(predictions)


def integrated_ewa_ll(tasks, representations, prior, rate, step):
    """Return each task's predictions, and the weights after the last."""
    pi, played = np.array(prior) / np.sum(prior), []
    for x, y in tasks:
        each = np.array([gradient_predictions(g(x), y, step) for g in representations])
        played.append(pi @ each)
        pi = pi * np.exp(-rate * np.mean((each - y) ** 2, axis=1))
        pi = pi / pi.sum()
    return played, pi
