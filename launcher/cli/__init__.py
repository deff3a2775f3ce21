"""The `knobsweep` command: picks the subcommand and turns failures into exit codes."""

import importlib
import sys

from knobsweep.base.errors import UserError, suggest
from knobsweep.base.sweep.secrets import redact
from knobsweep.launcher.cli.streams import tolerate_closed_streams

SUBCOMMANDS = (
    "summarize",
    "report",
    "export",
    "status",
    "resume",
    "add",
    "cancel",
    "promote",
    "init",
    "profile",
    "tune",
    "compare",
    "predict",
    "bench",
)
# These know of no SSH host, though the folder that they take may mirror a sweep on one.
_ON_A_FOLDER = ("report", "export", "resume", "add", "promote")
# What runs on such a host. It is not for users.
_AGENT = "agent"


def main(argv: list[str] | None = None) -> int:
    tolerate_closed_streams()
    arguments = sys.argv[1:] if argv is None else argv
    name = "sweep"
    if arguments and arguments[0] in (*SUBCOMMANDS, _AGENT):
        name, *arguments = arguments
    try:
        if name == "sweep" and arguments and arguments[0].isalpha():
            raise UserError(
                f"There is no command '{arguments[0]}'. {suggest(arguments[0], SUBCOMMANDS)}"
            )
        # Imported by name, so that no command pays for another's libraries.
        command = importlib.import_module(f"knobsweep.launcher.cli.commands.{name}")
        if name in _ON_A_FOLDER:
            from knobsweep.launcher.cli.hosting import where_the_sweep_is

            exit_code = where_the_sweep_is(name, arguments, command.main)
        else:
            exit_code = command.main(arguments)
        sys.stdout.flush()
    except UserError as error:
        # The message may quote an override that was refused before its secret was found.
        print(f"knobsweep: {redact(str(error))}", file=sys.stderr)
        return 2
    except UnicodeEncodeError as error:
        print(f"knobsweep: {error.object!a:.200} is not valid text. Use UTF-8.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        where = f" {error.filename}:" if error.filename else ""
        print(
            f"knobsweep:{where} {error.strerror or error}. Check the path, its permissions "
            "and the free space.",
            file=sys.stderr,
        )
        return 1
    return exit_code
