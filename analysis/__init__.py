"""Reads what a sweep left on disk: records, logs, statistics and reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knobsweep.analysis.notebook.results import Results, load

__all__ = ["Results", "load"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: pandas takes longer to import than most logs take to read.
    if name in __all__:
        from knobsweep.analysis.notebook import results

        return getattr(results, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
