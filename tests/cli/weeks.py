"""Weekly files of forty shops."""

from tests.predict.samples import shops

START = "--task shop --target sales --model m"


def week(k, name=None, change=lambda table: table, n_tasks=40):
    """Write a week's file, and return its name."""
    x, y = shops(n_tasks, 2, week=k)
    table = x.assign(day=2 * k + x.index // n_tasks, sales=y)
    change(table).to_csv(name := name or f"week{k}.csv", index=False)
    return name


def teach(command, flags="--ignore day", n_weeks=4, **options):
    command(f"learn {week(0, **options)} {START} {flags}")
    for k in range(1, n_weeks):
        command(f"learn {week(k, **options)} --model m")
