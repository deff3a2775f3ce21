"""The lines of progress that a terminal redraws below all other output."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Draw = Callable[[list[str]], None]


@contextlib.contextmanager
def footer() -> Iterator[Draw | None]:
    """Yield the function that redraws them, or None if stderr is no terminal that can."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    if console.is_dumb_terminal:
        yield None
        return
    live = Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )

    def draw(lines: list[str]) -> None:
        text = Text("\n".join(lines), style="cyan", no_wrap=True, overflow="ellipsis")
        live.update(text, refresh=True)

    live.start()
    try:
        yield draw
    finally:
        with contextlib.suppress(OSError):
            live.stop()
