"""Notes where a run's log shows an evaluation or a checkpoint."""

import math

import numpy as np

from knobsweep.analysis.sources.events import HELD_OUT, Pause, Pauses
from knobsweep.analysis.sources.logs.formats.fields import field_of
from knobsweep.analysis.sources.logs.parse.rows import (
    Rows,
    carried_forward,
    column_of,
)

_MAX_PAUSES = 100_000
_COLUMNS = ("after_step", "step", "pause", "arrived", "timestamp")
# As plain numbers, which are much faster in a loop.
_CHECKPOINT, _ENDS = int(Pause.CHECKPOINT), int(Pause.ENDS)
_EITHER_END = int(Pause.STARTS | Pause.ENDS)


class PauseLines:
    """The last line of each pause. `after_step` is that of the record before it."""

    def __init__(self) -> None:
        self._lines: dict[tuple[float, int], list[float]] = {}
        self._last_step = -math.inf
        self._held_out: dict[str, float] = {}

    def add(self, rows: Rows) -> None:
        """Take rows in file order."""
        if len(self._lines) >= _MAX_PAUSES:
            return
        if "pause" not in rows and not any(field_of(name) in HELD_OUT for name in rows):
            self._last_step = np.fmax.reduce(rows["step"] * rows["record"], initial=self._last_step)
            return
        step = rows["step"]
        pause = column_of(rows, "pause")
        before = np.fmax.accumulate(np.append(self._last_step, step * rows["record"]))
        self._last_step = float(before[-1])
        for name, values in rows.items():
            if field_of(name) in HELD_OUT:
                latest = carried_forward(
                    np.append(np.nan, values), self._held_out.get(name, math.nan)
                )
                self._held_out[name] = float(latest[-1])
                # The record of a new step may repeat the value of an earlier evaluation.
                is_new = np.isfinite(values) & (
                    (values != latest[:-1]) | (before[1:] == before[:-1])
                )
                pause = np.where(is_new, Pause.EVALUATION | Pause.ENDS, pause)
        found = rows | {"after_step": before[:-1], "pause": pause}
        chosen = np.flatnonzero((pause > 0) & np.isfinite(before[:-1]))
        lines = np.column_stack([column_of(found, name)[chosen] for name in _COLUMNS])
        for line in lines.tolist():
            key = (line[0], int(line[2]) & _CHECKPOINT)
            # A bar's closing redraw may follow the result.
            if int(line[2]) & _EITHER_END or not int(self._lines.get(key, line)[2]) & _ENDS:
                self._lines[key] = line

    def pauses(self) -> Pauses:
        table = np.array(list(self._lines.values())).reshape(-1, len(_COLUMNS))
        after_step, step, flags, arrived_s, timestamp_s = table.T
        return Pauses(after_step, step, flags, {"arrival": arrived_s, "timestamps": timestamp_s})
