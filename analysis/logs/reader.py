"""Reads `key=value` lines and the workloads' messages."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from knobsweep.analysis.logs.series import StepSeries
from knobsweep.analysis.summary import LogOptions, Quality, QualityCurve, Summary
from knobsweep.base.protocol import MESSAGE_PREFIX, Message

_PAIR = re.compile(r"(\w+)=\s*(-?\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)")


@dataclass(frozen=True)
class Progress:
    step: int | None = None
    tokens_per_s: float | None = None
    quality: float | None = None
    memory_mib: float | None = None
    records: int = 0
    diverged: bool = False


@dataclass(frozen=True)
class LogReading:
    summary: Summary
    steps: StepSeries


def load_format_option(options: LogOptions) -> LogOptions:
    return options


class LogReader:
    def __init__(self, options: LogOptions) -> None:
        self._options = options
        self._rest = b""
        self._rows: dict[int, dict[str, float]] = {}
        self._latest: dict[str, float] = {}
        self._messages: list[Message] = []
        self._lines: list[str] = []
        self._diverged = False

    def feed(self, chunk: bytes) -> None:
        *lines, self._rest = re.split(rb"[\r\n]", self._rest + chunk)
        for line in (line.decode(errors="replace") for line in lines if line):
            self._lines = [*self._lines[-9:], line]
            if line.startswith(MESSAGE_PREFIX):
                self._messages.append(
                    msgspec.json.decode(line[len(MESSAGE_PREFIX) :], type=Message)
                )
            elif "step" in (pairs := {key: float(value) for key, value in _PAIR.findall(line)}):
                self._rows.setdefault(int(pairs["step"]), {}).update(pairs)
                self._latest.update(pairs)
                self._diverged |= not all(map(math.isfinite, pairs.values()))

    def progress(self) -> Progress:
        get = self._latest.get
        return Progress(
            max(self._rows, default=None),
            get("tps"),
            get("val_bpb", get("bpb")),
            get("vram", get("host_mem")),
            len(self._rows) + len(self._messages),
            self._diverged,
        )

    def finish(self, exit_code: int | None = None) -> LogReading:
        self.feed(b"\n")

        def column(key: str) -> Any:
            return np.array([row.get(key, math.nan) for row in self._rows.values()])

        name = next((key for key in ("val_bpb", "bpb") if key in self._latest), "loss")
        memory = "vram" if "vram" in self._latest else "host_mem"
        keys = ("step", "tokens", "dt", "tps", "samples_per_s", "loss", name, memory)
        series = StepSeries(*map(column, keys))
        found: dict[str, Any] = {"status": "ok", "steps": len(series), "facts": {}}
        rates = series.tokens_per_s[np.isfinite(series.tokens_per_s)]
        if len(rates):
            warmup = self._options.warmup_steps
            rates = rates[warmup if len(rates) > warmup else len(rates) // 2 :]
            found["tokens_per_s"] = float(np.median(rates))
            found["sustained_tokens_per_s"] = float(1 / np.mean(1 / rates))
            found["throughput_scope"] = "job"
        found["last_step"] = max(self._rows, default=None)
        if memory in self._latest:
            found["peak_memory_mib"] = float(np.nanmax(series.memory_mib))
            found["peak_memory_kind"] = "allocated" if memory == "vram" else "host"
        known = np.isfinite(series.quality)
        if known.any():
            tokens = series.tokens[known]
            found["quality_curve"] = QualityCurve(
                name=name,
                held_out=name == "val_bpb",
                steps=series.step[known].astype(int).tolist(),
                values=series.quality[known].tolist(),
                tokens=tokens.tolist() if np.isfinite(tokens).all() else None,
            )
        step = self._options.quality_step
        if name in self._rows.get(step, {}):
            found["quality"] = Quality(name=name, value=self._rows[step][name], step=step)
        found["cases"] = [message.case for message in self._messages if message.case]
        if self._diverged:
            found.update(status="diverged", reason="the loss became NaN")
        elif exit_code:
            found.update(status="crashed", reason=f"exit code {exit_code}", last_lines=self._lines)
        elif not self._rows and not found["cases"]:
            found.update(status="no_metrics", reason="no step lines", last_lines=self._lines)
        for message in self._messages:
            found["facts"].update(message.facts or {})
            if message.unavailable:
                found.update(status="unavailable", reason=message.unavailable)
            if message.error:
                found.update(status="crashed", reason=message.error)
        return LogReading(Summary(**found), series)


def read_log(path: Path, options: LogOptions = LogOptions()) -> LogReading:  # noqa: B008
    reader = LogReader(options)
    reader.feed(path.read_bytes())
    return reader.finish()
