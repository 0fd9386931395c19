"""What can be said about a sampler's run: its regret, and the bound that does not cover it."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart.aggregation.bounds import gradient_bound, sharp_dictionary_bound
from headstart.aggregation.certificate import Certificate
from headstart.predict.published.account import vacuous_notes
from headstart.predict.published.hindsight import best_dictionary
from headstart.predict.published.losses import losses_and_slopes
from headstart.predict.published.online_gradient import OnlineGradient


def certify_sampler(
    tasks: list[tuple[Floats, Floats]],
    learner: OnlineGradient,
    dictionary: Floats,
    *,
    loss: float,
    rate: float | None,
) -> Certificate:
    """Certify a run of summed mean `loss` that ended at `dictionary`. A varying `rate` is None."""
    best = best_dictionary(
        tasks,
        n_atoms=dictionary.shape[1],
        loss=learner.loss,
        radius=learner.radius,
        start=dictionary,
        n_restarts=0,
    )
    premises = {
        "a rate that never changes": rate is not None,
        "a radius for the codes": learner.radius is not None,
        "two features or more": len(dictionary) > 1,
    }
    notes = [
        "A sampler only approximates the posterior, so no theorem covers this run.",
        "The comparator comes from a local search, so the true regret may be larger.",
    ]
    if all(premises.values()) and rate is not None and learner.radius is not None:
        bound = _exact_posterior_bound(tasks, learner, dictionary.shape[1], rate, learner.radius)
        notes.append(f"The exact posterior's expected regret would be at most {bound:.6g}.")
        notes += vacuous_notes(bound, loss)
    return Certificate(
        loss_name=f"{learner.loss} loss, averaged within each task",
        n_rounds=len(tasks),
        loss=loss,
        comparator="the best dictionary found in hindsight, with each task's best code",
        regret=loss - best.loss,
        bound=None,
        assumptions=tuple(
            f"The exact posterior's bound needs {premise} (checked: {str(holds).lower()})."
            for premise, holds in premises.items()
        ),
        notes=tuple(notes),
    )


def _exact_posterior_bound(
    tasks: list[tuple[Floats, Floats]],
    learner: OnlineGradient,
    n_atoms: int,
    rate: float,
    radius: float,
) -> float:
    """Sum the bound over tasks, with constants that hold for every dictionary on these rows."""
    cap, slope, within_task, eigenvalues = 1e-12, 1e-12, [], []
    for x, y in tasks:
        # A convex loss is largest and steepest at the farthest that a prediction can reach.
        reach = radius * np.sqrt(n_atoms) * np.linalg.norm(x, axis=1)
        losses, slopes = losses_and_slopes(learner.loss, np.outer(reach, [-1.0, 1.0]), y)
        cap, slope = max(cap, losses.max(axis=1).mean()), max(slope, np.abs(slopes).max())
        eigenvalues.append(max(np.linalg.norm(x, 2) ** 2 / len(y), 1e-12))
    for (_, y), eigenvalue in zip(tasks, eigenvalues, strict=True):
        lipschitz, step = slope * np.sqrt(n_atoms * eigenvalue), learner.step_for(len(y))
        within_task.append(
            gradient_bound(radius=radius, lipschitz=lipschitz, n_rows=len(y), step=step)
        )
    return len(tasks) * sharp_dictionary_bound(
        rate=rate,
        n_features=tasks[0][0].shape[1],
        n_atoms=n_atoms,
        n_tasks=len(tasks),
        radius=radius,
        slope=slope,
        within_task=float(np.mean(within_task)),
        eigenvalue=float(np.mean(eigenvalues)),
        loss_cap=cap,
    )
