"""The lines that say how a run ended."""

from typing import NamedTuple

from knobsweep.analysis.logs.format import Failure


class Event(NamedTuple):
    """A line that shows a failure, a workload's case or, with neither, the planned end."""

    line: str
    failure: Failure | None = None
    is_case: bool = False

    def describe(self) -> str:
        reason = self.failure.reason if self.failure else ""
        return f"{reason}: {self.line}" if reason else self.line


class Ending:
    """A failure that a step or a case follows was survived; an end that steps follow was none."""

    def __init__(self) -> None:
        self._ended_at_steps = -1
        self._failed_at_steps = -1
        # The first line of each kind since the latest step, in file order.
        self._failures: dict[Failure, Event] = {}
        self._final: Event | None = None
        self._survived: Event | None = None
        self._is_excused = False

    def add(self, event: Event, steps: int) -> None:
        """`steps` is how many the run has had so far."""
        failure = event.failure
        if event.is_case:
            self._failed_at_steps = -1
            return
        if failure is None:
            self._ended_at_steps = steps
            return
        if steps != self._failed_at_steps:
            self._survived = self.survived(steps)
            self._failures, self._failed_at_steps, self._is_excused = {}, steps, False
        if failure.status == "ignored":
            self._is_excused = True
        elif self._is_excused and failure.status == "crashed":
            self._is_excused = failure.vague
        elif failure.final and not self._failures:
            self._final = self._final or event
        else:
            self._failures.setdefault(failure, event)

    def has_ended(self, steps: int) -> bool:
        return steps == self._ended_at_steps

    def cause(self, steps: int) -> Event | None:
        """The failure that ended the run."""
        return self._final or (self._root_cause() if steps == self._failed_at_steps else None)

    def survived(self, steps: int) -> Event | None:
        """The latest failure that training went on after."""
        return (self._root_cause() if steps != self._failed_at_steps else None) or self._survived

    def _root_cause(self) -> Event | None:
        # One rank's lack of memory makes the others fail too, and they may print first.
        first = min(
            self._failures,
            key=lambda failure: (failure.status != "oom", failure.vague),
            default=None,
        )
        return self._failures[first] if first else None
