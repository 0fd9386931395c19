"""Values that a table gives once for each task, as a study's export gives a patient's arm."""

from dataclasses import dataclass, field

import polars as pl

from headstart.tables.formats.grid import Chunk
from headstart.tables.parsing import cells
from headstart.tables.parsing.profiling import ColumnReader
from headstart.tables.parsing.task_ids import TaskReader

_FEWEST_TASKS = 3  # Fewer could have their gaps in this pattern by chance.


@dataclass
class TaskValueFinder:
    """Watches a table for columns that are filled only on tasks' first rows, or on unused rows.

    Most columns drop out in the first chunk. One that a model already carries never does.
    """

    task: TaskReader
    candidates: list[ColumnReader]
    _seen: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    _n_used: int = 0
    _filled: dict[int, list[pl.DataFrame]] = field(default_factory=dict)

    def observe(self, chunk: Chunk, is_used: pl.Series) -> None:
        """Take in all rows. Those with no target are not `is_used`."""
        if not self.candidates:
            return
        ids = self.task.read(chunk.columns[self.task.position]).cast(pl.String)
        is_first = ids.is_first_distinct() & ~ids.is_in(self._seen.implode())
        is_later = is_used & ~is_first.fill_null(False)
        self._seen = pl.concat([self._seen, ids.filter(is_used | is_first).drop_nulls()]).unique()
        self._n_used += int(is_used.sum())
        for reader in list(self.candidates):
            raw = chunk.columns[reader.position]
            is_filled = _is_filled(reader, raw) & ids.is_not_null()
            if reader.by_task is None and (is_filled & is_later).any():
                self.candidates.remove(reader)
                self._filled.pop(reader.position, None)
            elif is_filled.any():
                rows = pl.DataFrame({"task": ids, "cell": raw, "row": chunk.rows, "used": is_used})
                self._filled.setdefault(reader.position, []).append(rows.filter(is_filled))

    def finish(self) -> list[tuple[ColumnReader, pl.DataFrame]]:
        """Return the columns to carry, each with a `cell` for each `task`, which it has checked."""
        found = []
        for reader in self.candidates:
            if reader.position not in self._filled or reader.kind == "ignored":
                continue
            filled = pl.concat(self._filled[reader.position], how="vertical_relaxed")
            if reader.by_task is None and not self._describes_tasks(reader, filled):
                continue
            unused = filled.filter(~pl.col("used"))
            if unused.height:
                reader.observe(unused["cell"], unused["row"].to_numpy())
            found.append((reader, filled.unique("task", keep="last", maintain_order=True)))
        return [(reader, given) for reader, given in found if reader.kind != "ignored"]

    def _describes_tasks(self, reader: ColumnReader, filled: pl.DataFrame) -> bool:
        n_tasks, n_used = filled["task"].n_unique(), int(filled["used"].sum())
        if filled.select("task", "cell").n_unique() > n_tasks or 2 * n_tasks < len(self._seen):
            return False
        if not n_used:
            return True
        # One value throughout marks the first row. A column that a model has met in full is only
        # sparse here, and so is any column where tasks have about one row each.
        return (
            not reader.is_remembered
            and n_tasks >= _FEWEST_TASKS
            and filled["cell"].n_unique() > 1
            and self._n_used >= 1.5 * len(self._seen)
        )


def _is_filled(reader: ColumnReader, raw: pl.Series) -> pl.Series:
    spellings = (*cells.MISSING, *reader.options.missing)
    if reader.kind in ("number", "date"):
        spellings += cells.NO_NUMBER
    return cells.without(cells.stripped(raw), spellings).is_not_null()
