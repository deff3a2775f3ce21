"""Reads a trainer's log, whole or as it grows, into a summary and a per-step series.

bytes -> lines (text, layouts) -> shapes -> meanings (format, rules, pairs) -> rows (track)
-> runs (runs, run, table) -> summary (speeds, steady, quality, outcome, reading)
"""

from knobsweep.analysis.logs.display import benchmark_line
from knobsweep.analysis.logs.files import read_log, read_runs
from knobsweep.analysis.logs.format import load_format_option
from knobsweep.analysis.logs.reader import LogReader, Progress
from knobsweep.analysis.logs.reading import LogReading
from knobsweep.analysis.logs.series import StepSeries, read_steps, write_steps

__all__ = [
    "LogReader",
    "LogReading",
    "Progress",
    "StepSeries",
    "benchmark_line",
    "load_format_option",
    "read_log",
    "read_runs",
    "read_steps",
    "write_steps",
]
