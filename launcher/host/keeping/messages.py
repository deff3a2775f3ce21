"""What a supervisor and its keeper say to each other."""

import math
from dataclasses import dataclass
from typing import Literal

# look: answer with a State. end: end the trainer, and then answer.
Request = Literal["look", "end"]


@dataclass(frozen=True)
class Order:
    """The first message to a keeper: what to run."""

    command: list[str]
    cwd: str
    env: dict[str, str]
    tag: str
    log_path: str
    times_path: str
    # Past either limit the keeper ends the trainer itself, since the driver may be stopped.
    limit_s: float
    max_log_bytes: float
    # Where a sweep's budget pays for it, a trainer's time to exit after SIGTERM ends here.
    killed_at_s: float = math.inf
    # True for a pseudo-terminal in place of the pipe.
    on_terminal: bool = False


@dataclass(frozen=True)
class LeftRunning:
    """What ran on after the command had returned, and had to be ended."""

    programs: list[str]
    # The offsets in the log of what they printed meanwhile.
    printed: range


@dataclass(frozen=True)
class Exit:
    """How a trainer ended. All its processes are gone, and its log is complete."""

    # The command returned, the supervisor asked, or the keeper saw a limit passed.
    cause: Literal["returned", "asked", "limit"]
    exit_code: int | None
    # By time.monotonic.
    ended_at: float = 0.0
    left_running: LeftRunning | None = None
    start_error: OSError | None = None
    write_error: OSError | None = None


@dataclass(frozen=True)
class State:
    """A keeper's answer. Its clock starts with the trainer, and stands still during a pause."""

    elapsed_s: float = 0.0
    last_output_s: float = 0.0
    # The longest silence that has ended since the previous answer.
    longest_silence_s: float = 0.0
    # How long the trainer was frozen from outside, in all.
    paused_s: float = 0.0
    # A process of the trainer that a signal holds at this moment.
    stopped_process: str | None = None
    # Only in the last answer, which comes unasked.
    ending: Exit | None = None
