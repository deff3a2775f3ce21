"""A small process that outlives its driver just long enough to clean up after it.

The driver holds the other end of the guardian's standard input. However the driver dies, SIGKILL
included, the pipe closes, and the guardian ends the trainers and cancels the attached jobs.
"""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Self

_GRACE_S = 1.0


class Guardian:
    """The driver's side. `locks` stay held until the guardian is done."""

    def __init__(self, locks: Sequence[int] = ()) -> None:
        self.tag = os.urandom(8).hex()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.tag],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            pass_fds=locks,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._process.kill()
        self._process.communicate()

    def watch_session(self, session: int) -> None:
        self._tell(f"+session {session}")

    def forget_session(self, session: int) -> None:
        self._tell(f"-session {session}")

    def watch_jobs(self, job_name: str) -> None:
        self._tell(f"+jobs {job_name}")

    def _tell(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())


def _guard(tag: str) -> None:
    watched: dict[str, set[str]] = {"session": set(), "jobs": set()}
    for line in sys.stdin:
        kind, name = line[1:].split()
        (watched[kind].add if line[0] == "+" else watched[kind].discard)(name)

    from knobsweep.launcher.run.process_tree import ProcessTree
    from knobsweep.launcher.slurm.queue import cancel_jobs

    tree = ProcessTree(tag, [int(session) for session in watched["session"]])
    # Twice, for a trainer or an sbatch that was just starting when the driver died.
    for pause_s in (0, 1.5 if watched["jobs"] else 0.05):
        time.sleep(pause_s)
        tree.end(_GRACE_S)
        for job_name in watched["jobs"]:
            cancel_jobs(job_name)


if __name__ == "__main__":
    _guard(sys.argv[1])
