"""Shows a sweep that runs on an SSH host from its mirror, just as one that runs here."""

import contextlib
import sys
from pathlib import Path

from knobsweep.base.sweep.paths import is_sweep
from knobsweep.base.sweep.store import Trial, read_sweep
from knobsweep.launcher.cli import running
from knobsweep.launcher.cli.progress.display import Display
from knobsweep.launcher.cli.streams import tell
from knobsweep.launcher.schedule.loop import SweepResult, SweepState
from knobsweep.launcher.trial.progress.follower import Follower


class MirrorScreen(contextlib.ExitStack):
    def __init__(self, as_json: bool, earlier_dir: Path | None = None) -> None:
        """`earlier_dir` is a sweep whose trials so far are no news."""
        super().__init__()
        self.as_json = as_json
        self._earlier_dir = earlier_dir if earlier_dir and is_sweep(earlier_dir) else None
        trials = read_sweep(self._earlier_dir).trials if self._earlier_dir else []
        # One that was running may have ended since, and that is news.
        self._shown = {t.key: t.attempt - (t.summary.status == "running") for t in trials}
        # Opened late, so that it cannot draw over ssh's questions.
        self._display: Display | None = None

    def tell(self, text: str) -> None:
        (self._display.note if self._display else tell)(text)

    def take_leave(self, text: str) -> None:
        """Say what is left on the host, unless this command has more to run there."""
        if not (isinstance(sys.stdout, running.Unshown) and sys.stdout.has_more_to_run):
            self.tell(text)

    def print(self, text: str) -> None:
        if text:
            self._close_display()
            print(text, end="")

    def show(self, sweep_dir: Path, news: str) -> None:
        if self._display is None:
            if sweep_dir != self._earlier_dir:
                self._shown = {}
                self.tell(f"Sweep: {sweep_dir}")
            results = sys.stderr if self.as_json else sys.stdout
            self._display = self.enter_context(Display(results, sweep_dir))
            self._follower = Follower(sweep_dir, self._display)
        sweep = read_sweep(sweep_dir)
        if news:
            self._display.news(news)
        self._display.planned(sweep, set())
        for trial in sorted(sweep.trials, key=_started_at):
            self._follower.follow(trial, self._shown.get(trial.key, 0))

    def conclude(self, sweep_dir: Path, state: SweepState) -> None:
        self._close_display()
        running.show_result(SweepResult(read_sweep(sweep_dir), state), self.as_json)

    def _close_display(self) -> None:
        self.close()
        self._display = None


def _started_at(trial: Trial) -> str:
    return trial.start.started_at if trial.start else ""
