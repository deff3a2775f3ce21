"""How a built-in workload starts, and how it reports to the log."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from knobsweep.base.errors import Unavailable, UserError
from knobsweep.base.protocol import MESSAGE_PREFIX, SPEC_VARIABLE, Case, Fact, Message, TrialSpec


def report_case(case: Case) -> None:
    _send(Message(case=case))


def report_facts(**facts: Fact) -> None:
    _send(Message(facts=facts))


def run_workload(main: Callable[[TrialSpec], None]) -> int:
    """Call `main` with the spec that the first argument or $KNOBSWEEP_SPEC names."""
    spec_path = sys.argv[1] if len(sys.argv) > 1 else os.environ.get(SPEC_VARIABLE)
    if not spec_path:
        print("Run this through knobsweep, or name a trial's spec.json.", file=sys.stderr)
        return 2
    try:
        main(msgspec.json.decode(Path(spec_path).read_bytes(), type=TrialSpec))
    except Unavailable as reason:
        _send(Message(unavailable=str(reason)))
        return 1
    except UserError as error:
        _send(Message(error=str(error)))
        return 2
    return 0


def _send(message: Message) -> None:
    print(MESSAGE_PREFIX + msgspec.json.encode(message).decode(), flush=True)
