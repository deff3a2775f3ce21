"""Reads a trainer's log, whole or as it grows, into a summary and a per-step series."""

from knobsweep.analysis.logs.display import benchmark_line
from knobsweep.analysis.logs.reader import (
    LogReader,
    LogReading,
    Progress,
    load_format_option,
    read_log,
)
from knobsweep.analysis.logs.series import StepSeries, read_steps, write_steps

__all__ = [
    "LogReader",
    "LogReading",
    "Progress",
    "StepSeries",
    "benchmark_line",
    "load_format_option",
    "read_log",
    "read_steps",
    "write_steps",
]
