"""Turn what the experts say of the directions into what they say of the user's columns."""

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.reduction.columns import WideColumns
from headstart.predict.inspection.coefficients import task_coefficients
from headstart.predict.preprocessing.encoder import Encoder


def feature_names(wide: WideColumns | None, encoder: Encoder) -> list[str]:
    """Return the encoder's features, with the wide columns in place of their directions."""
    names = encoder.feature_names
    return names if wide is None else [names[0], *wide.names, *names[1 + wide.directions.size :]]


def to_columns(wide: WideColumns | None, n_features: int) -> Floats | None:
    """Return the matrix that takes the encoder's coefficients to those of `feature_names`."""
    if wide is None:
        return None
    directions, n_columns = wide.directions, len(wide.names)
    own, n_others = slice(1, 1 + directions.size), n_features - 1 - directions.size
    matrix = np.zeros((1 + n_columns + n_others, n_features))
    matrix[0, 0], matrix[0, own] = 1.0, -directions.centre @ directions.weights
    matrix[1 : 1 + n_columns, own] = directions.weights
    matrix[1 + n_columns :, own.stop :] = np.eye(n_others)
    return matrix


def coefficients(
    wide: WideColumns | None, output: Output, expert: str, tasks: Ints
) -> tuple[Floats, Floats]:
    """Return each task's coefficients on `feature_names`, and their standard deviations.

    These include the doubt about the directions themselves.
    """
    if wide is None:
        return task_coefficients(output, expert, tasks)
    directions, d = wide.directions, output.linear.n_features
    own, columns = slice(1, 1 + directions.size), slice(1, 1 + len(wide.names))
    shifts = np.zeros((len(tasks), d))
    shifts[:, own] = directions.shifts_of(tasks)
    mean, deviation = task_coefficients(output, expert, tasks, to_columns(wide, d), shifts)
    slopes = task_coefficients(output, expert, tasks)[0][:, own]
    doubt, variance = slopes**2 @ directions.doubts.T**2, deviation**2
    variance[:, columns] += doubt
    variance[:, 0] += doubt @ directions.centre**2
    return mean, np.sqrt(variance)
