"""`knobsweep cancel DIR`: stops a sweep's processes and Slurm jobs. Finished trials are kept."""

import argparse
import sys

from knobsweep.base.user_path import user_path
from knobsweep.base.wording import resume_command
from knobsweep.launcher.cli.hosting import cancel_where_it_runs


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="knobsweep cancel", description=__doc__)
    parser.add_argument("directory", type=user_path, metavar="DIR")
    sweep_dir = parser.parse_args(argv).directory
    cancellation = cancel_where_it_runs(sweep_dir)
    if cancellation.problem:
        print(f"knobsweep: {cancellation.problem}", file=sys.stderr)
        return 1
    stopped = cancellation.stopped
    if stopped.left_running:
        print("Ended what its dead driver had left running.")
    if stopped.may_be_live:
        print(f"Cancelled. To go on: {resume_command(sweep_dir)}")
    else:
        print("\n".join(stopped.notes) or f"Nothing is running in {sweep_dir}.")
    return 0
