"""A command's stdout and stderr. A closed one changes neither what it does nor its exit code."""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Output(io.FileIO):
    """Drops what nobody reads: after `| head`, or when the terminal has gone."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
                raise
            if error.errno == errno.EIO and self.seekable():
                raise  # A faulty disk, and no terminal.
            return memoryview(data).nbytes


def tolerate_closed_streams() -> None:
    # Or the next file that we open would take the place of a closed stream.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    # A caller that has put its own streams there keeps them.
    if sys.stdout is sys.__stdout__:
        sys.stdout = _tolerant(1, sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _tolerant(2, sys.stderr)


def _tolerant(descriptor: int, old: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    if not isinstance(old, io.TextIOWrapper):
        return io.TextIOWrapper(buffer, errors="replace")
    old.flush()
    is_prompt = old.line_buffering or old.write_through
    return io.TextIOWrapper(buffer, old.encoding, old.errors, line_buffering=is_prompt)


def tell(text: str) -> None:
    """Print on stderr, after all that has been printed on stdout."""
    sys.stdout.flush()
    print(text, file=sys.stderr)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        tell(f"Warning: {warning}")
