"""Linear mixed models written out with dense matrices."""

import numpy as np
from scipy.stats import multivariate_normal


def log_likelihood(tasks, means, covariance, noise):
    return sum(
        multivariate_normal(x @ mean, x @ covariance @ x.T + noise * np.eye(len(y))).logpdf(y)
        for (x, y), mean in zip(tasks, means, strict=True)
    )


def posterior(x, y, mean, covariance, noise):
    gain = covariance @ x.T @ np.linalg.inv(x @ covariance @ x.T + noise * np.eye(len(y)))
    return mean + gain @ (y - x @ mean), covariance - gain @ x @ covariance


def textbook_em(tasks, sweeps):
    """Laird and Ware's EM for a full covariance. Returns (mean, covariance, noise)."""
    d = tasks[0][0].shape[1]
    mean, covariance, noise = np.zeros(d), np.eye(d), 1.0
    for _ in range(sweeps):
        fits = [posterior(x, y, mean, covariance, noise) for x, y in tasks]
        mean = np.mean([m for m, _ in fits], axis=0)
        covariance = np.mean([np.outer(m - mean, m - mean) + c for m, c in fits], axis=0)
        squares = [
            np.sum((y - x @ m) ** 2) + np.trace(x @ c @ x.T)
            for (x, y), (m, c) in zip(tasks, fits, strict=True)
        ]
        noise = np.sum(squares) / sum(len(y) for _, y in tasks)
    return mean, covariance, noise
