"""`knobsweep summarize LOG...`: what logs that already exist say."""

import argparse
import sys
from pathlib import Path

import msgspec

from knobsweep.analysis.sources.files import joined, side_files
from knobsweep.analysis.sources.logs.formats.schema import load_format_option
from knobsweep.analysis.summary import Reading, read_log, read_runs
from knobsweep.base.errors import UserError
from knobsweep.base.sweep.secrets import redact
from knobsweep.base.sweep.summary import LogOptions
from knobsweep.base.typed import convert
from knobsweep.launcher.cli.flags import add_log_flags, given_keys
from knobsweep.launcher.cli.text.summary import summary_text

_BAD_USAGE = 2


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    options = load_format_option(convert(given_keys(arguments, LogOptions), LogOptions, ""))
    exit_code = 0
    for name in (found for given in arguments.logs for found in _logs_at(given)):
        path = Path("/dev/stdin" if name == "-" else name)
        try:
            readings = read_runs(path, options) if arguments.each_run else [read_log(path, options)]
        except UserError as error:
            print(f"knobsweep: {error}", file=sys.stderr)
            exit_code = _BAD_USAGE
            continue
        for reading in readings:
            _show(name, reading, options, arguments)
            exit_code = max(exit_code, reading.summary.status not in ("ok", "incomplete"))
    return int(exit_code)


def _logs_at(name: str) -> list[str]:
    """A folder stands for the trackers' files and tables of metrics in it."""
    return [str(path) for path in joined(side_files(Path(name)))] or [name]


def _show(name: str, reading: Reading, options: LogOptions, arguments: argparse.Namespace) -> None:
    name = name.encode(errors="replace").decode()
    summary = redact(reading.summary)
    explanation = redact(reading.explanation) if arguments.explain else []
    if arguments.json:
        fields = {"log": name, **msgspec.structs.asdict(summary)}
        text = msgspec.json.encode(fields | ({"explanation": explanation} if explanation else {}))
        sys.stdout.buffer.write(text + b"\n")
    else:
        shown = summary_text(name, summary, options.quality_step, explanation)
        encoding = sys.stdout.encoding
        print(shown.encode(encoding, errors="replace").decode(encoding))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="knobsweep summarize",
        description="Status, speed, memory and quality from trainers' logs, in any known format.",
        epilog="Exit code: 0 if every log is ok or incomplete, 1 if one shows a failure or no "
        "metrics, 2 for bad usage or a file that cannot be read.",
    )
    add = parser.add_argument
    add(
        "logs",
        nargs="+",
        metavar="LOG",
        help="a log, a folder of TensorBoard, MLflow or W&B, or - for standard input",
    )
    add("--json", action="store_true", help="print one JSON object a log, one a line")
    add("--each-run", action="store_true", help="show every run in a file, not only the last")
    add("--explain", action="store_true", help="show which lines matched, and what each key meant")
    add_log_flags(parser)
    return parser
