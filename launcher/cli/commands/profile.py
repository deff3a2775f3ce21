"""`knobsweep profile -- COMMAND`: one short run, and where a step's time goes."""

import argparse
import shlex

import msgspec

from knobsweep.analysis.report.document import Paragraph
from knobsweep.analysis.report.render.terminal import print_blocks
from knobsweep.base.sweep.secrets import redact
from knobsweep.base.typed import Seconds, convert
from knobsweep.launcher.cli.streams import tell
from knobsweep.launcher.cli.tuning.profile_text import offer_blocks, profile_json, time_blocks
from knobsweep.launcher.cli.tuning.runs import LONGEST_START_S, RunFailed, Runs, parse
from knobsweep.launcher.tuning.offers import offers_for


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="knobsweep profile",
        usage="%(prog)s [options] [overrides] -- COMMAND",
        description=__doc__,
    )
    parser.add_argument(
        "--time", type=float, default=8, metavar="S", help="how long it trains (default: 8)"
    )
    arguments = parse(parser, argv)
    training_s = convert(arguments.time, Seconds, "--time")
    try:
        runs, profile = Runs.of(arguments).profiled(training_s, LONGEST_START_S + training_s)
    except RunFailed as failure:
        tell(str(failure))
        return 1
    offers = offers_for(profile, runs.trainer, runs.text)
    if arguments.json:
        found = {"directory": str(runs.folder), **profile_json(profile, offers)}
        print(msgspec.json.encode(found).decode())
        return 0
    blocks = [*time_blocks(profile), *offer_blocks(offers)]
    if offers:
        line = shlex.join(["knobsweep", "tune", *arguments.overrides, "--", *arguments.command])
        blocks += [Paragraph("To find out which of them help:"), Paragraph(redact(line), "command")]
    print()
    print_blocks(blocks)
    return 0
