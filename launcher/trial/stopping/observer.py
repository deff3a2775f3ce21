"""Joins what a keeper says with what the sources say, into an Observation for the stop rules."""

from collections.abc import Sequence

from knobsweep.analysis.sources.events import Events, Source
from knobsweep.analysis.summary import LIVE_STEPS, Progress, Reading, progress_of, summarize
from knobsweep.analysis.sweeps.attempts import as_output
from knobsweep.base.sweep.summary import LogOptions
from knobsweep.launcher.host.keeping.messages import State
from knobsweep.launcher.trial.reading.tail import RECORDS_OF_A_USEFUL_OUTPUT, Tail
from knobsweep.launcher.trial.stopping.rules import Observation

# The longest time between two looks, while the driver runs.
LONGEST_LOOK_S = 1.0
# The fewest steps that a full buffer of 4 KiB is taken to hold.
_BUFFERED_RECORDS = 15


class Observer:
    def __init__(self, output: Tail, others: Sequence[Source], options: LogOptions) -> None:
        self._output = output
        self._others = others
        self._options = options
        self._progress = Progress()
        self._records = 0
        self._looked_s = self._last_active_s = self._longest_pause_s = 0.0
        self._had_new_records = self._has_trickled = False

    @property
    def seems_buffered(self) -> bool:
        """Whether the steps came only in large batches, with nothing since the last one."""
        return self._records > 0 and not self._has_trickled and not self._had_new_records

    def observe(self, state: State) -> Observation:
        has_printed = self._output.poll()
        has_written = sum(source.poll() for source in self._others) > 0
        self._note_activity(state, has_written)
        logged = self._records
        if has_printed or has_written:
            events = self._events(LIVE_STEPS)
            self._progress = progress_of(events, self._options)
            logged = max(one.records for one in events if one.origin == "read")
        self._note_records(logged)
        return Observation(
            elapsed_s=state.elapsed_s,
            silent_s=state.elapsed_s - self._last_active_s,
            longest_pause_s=self._longest_pause_s,
            progress=self._progress,
            read=self._read,
            held_s=state.paused_s if state.stopped_process else 0.0,
        )

    def _events(self, latest: int | None = None) -> list[Events]:
        output = as_output(self._output.events(latest), self._options)
        return [output, *(source.events(latest) for source in self._others)]

    def _read(self) -> Reading:
        return summarize(self._events(), self._options)

    def _note_activity(self, state: State, has_written: bool) -> None:
        active_s = state.elapsed_s if has_written else state.last_output_s
        # The keeper times the output's silences. We time those of the other sources.
        silence_s = state.longest_silence_s
        if self._options.file or self._output.log.records < RECORDS_OF_A_USEFUL_OUTPUT:
            silence_s = active_s - self._last_active_s
        # If the driver was stopped, we cannot tell which silences came before the first step.
        was_away = state.elapsed_s - self._looked_s > 2 * LONGEST_LOOK_S
        if self._progress.records or was_away:
            self._longest_pause_s = max(self._longest_pause_s, silence_s)
        self._looked_s, self._last_active_s = state.elapsed_s, max(self._last_active_s, active_s)

    def _note_records(self, records: int) -> None:
        new = records - self._records
        if new > 0 and (new < _BUFFERED_RECORDS or self._had_new_records):
            self._has_trickled = True
        self._records, self._had_new_records = records, new > 0
