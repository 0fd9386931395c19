"""`headstart reproduce safe-control`"""

from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Literal

from headstart.cli.flags import Switch
from headstart.cli.reports import check_report, save_safe_control
from headstart.cli.terminal import progress, say, show_json, show_table

if TYPE_CHECKING:
    from headstart.workflows.reproduce.safe_control import SystemComparison


def safe_control(
    *,
    system: Literal["spring-mass", "cart-pole", "quadrotor"] | None = None,
    tasks: int = 10,
    visits: int = 50,
    batch: int = 50,
    seed: int = 0,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Compare safe lifelong policy search with PG-ELLA and eNAC (Bou Ammar et al., 2015).

    Parameters
    ----------
    system
        One system, in place of all three.
    tasks
        Plants of each system.
    visits
        Rounds on each plant.
    batch
        Episodes a round.
    seed
        Seeds the plants and the exploration.
    report
        An HTML file to write, with the answer and its pictures.
    json
        Print the whole curves as JSON.
    """
    from headstart.workflows.reproduce.safe_control import METHODS, SYSTEMS, reproduce_safe_control

    check_report(report)
    systems = SYSTEMS if system is None else (system,)
    with progress("Methods", len(systems) * len(METHODS)) as advance:
        comparisons = reproduce_safe_control(
            systems, n_tasks=tasks, n_visits=visits, batch=batch, seed=seed, on_method=advance
        )
    if report:
        save_safe_control(report, comparisons)
    if json:
        show_json([asdict(comparison) for comparison in comparisons])
        return
    for comparison in comparisons:
        _show(comparison)
    say("\nCosts are without limits. Under limits, 'safe at' is the first round within them.")
    say("Both are the median task's. 'unsafe' is the share of all policies outside their limits.")


def _show(comparison: "SystemComparison") -> None:
    last = comparison.n_visits
    visits = sorted({0, last // 10, last // 3, last})
    rows = []
    for method, curves in comparison.methods.items():
        safe_at = median(curves.observations_until_safe.tolist())
        first = f"{safe_at:g}" if safe_at <= last + 1 else f"over {last + 1}"
        rows.append([method, *curves.costs[visits].tolist(), first, f"{curves.unsafe_share:.0%}"])
    show_table(
        f"{comparison.system}: cost after each number of visits (LQR: {comparison.least_cost:.4g})",
        ["method", *map(str, visits), "safe at", "unsafe"],
        rows,
    )
