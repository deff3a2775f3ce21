"""Finds the format that fits a log, without waiting for the log to end."""

import functools
import re

from knobsweep.analysis.logs.fields import SPEEDS
from knobsweep.analysis.logs.format import GENERIC, Format, built_in_formats
from knobsweep.analysis.logs.shapes import Block
from knobsweep.analysis.logs.track import Track

# A trainer must give itself away this early, since the text up to there is kept to be read again.
HEAD_BYTES = 8_000_000
_SIGNATURE_BYTES = 2_000
_TIMING = {*SPEEDS, "elapsed", "mean_step_time", "mean_tokens_per_s"}


class Tracks:
    """The chosen format's track, or else the generic one and one for each trainer seen."""

    def __init__(self, chosen: Format | None, step_to_keep: int, keep_all_runs: bool) -> None:
        self._new_track = functools.partial(
            Track, step_to_keep=step_to_keep, keep_all_runs=keep_all_runs
        )
        first = chosen or built_in_formats()[GENERIC]
        self.by_name = {first.name: self._new_track(first)}
        self._head: list[bytes] = []
        self._room_bytes = 0 if chosen else HEAD_BYTES

    def feed(self, lines: bytes, is_last: bool = False) -> None:
        if self._room_bytes > 0:
            self._detect(lines[: lines.rfind(b"\n", 0, self._room_bytes) + 1])
            self._room_bytes -= len(lines)
            self._head.append(lines)
        for track in self.by_name.values():
            track.feed(lines, is_last)

    def best(self) -> Track:
        """Timed steps beat untimed ones, and many records beat a stray few."""
        tracks = self.by_name.values()
        most_records = max(track.runs.records * track.has_step_numbers for track in tracks)

        def merit(track: Track) -> tuple[bool, bool, bool, int, str]:
            runs = track.runs
            has_speed = not runs.last.latest.keys().isdisjoint(_TIMING)
            # The generic format finds something in any trainer's log, so it must show more.
            is_generic = track.format.name == GENERIC
            counted = runs.records if track.has_step_numbers or not is_generic else 0
            is_common = counted * 2 >= most_records
            is_credible = is_common or not is_generic
            is_timed = has_speed and is_credible and runs.records > 1 and track.has_step_numbers
            return is_timed, is_common, runs.records > 0, track.format.priority, track.format.name

        return max(tracks, key=merit)

    def _detect(self, lines: bytes) -> None:
        for shape in Block(lines).shapes:
            for name in _formats_shown_by(shape[:_SIGNATURE_BYTES]):
                if name not in self.by_name:
                    track = self.by_name[name] = self._new_track(built_in_formats()[name])
                    for earlier in self._head:
                        track.feed(earlier)


@functools.lru_cache(maxsize=4096)
def _formats_shown_by(shape: bytes) -> tuple[str, ...]:
    return tuple(name for name, signature in _signatures().items() if signature.search(shape))


@functools.cache
def _signatures() -> dict[str, re.Pattern[bytes]]:
    formats = built_in_formats().values()
    return {
        format_.name: re.compile(format_.detect.encode()) for format_ in formats if format_.detect
    }
