"""Groups lines that differ only in their digits, so that each group is interpreted once.

A line's shape has 0 for every digit, and at most four in a row: `step=12 loss=3.141592` has the
shape `step=00 loss=0.0000`. A long log has few shapes, so regular expressions run rarely, and
the numbers are then converted a column at a time.
"""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]

_MAX_NUMBER_BYTES = 40
_TIME_DIGITS = np.array([0, 1, 3, 4, 6, 7, 9, 10, 11])
_TIME_DIGIT_S = np.array([36_000, 3_600, 600, 60, 10, 1, 0.1, 0.01, 0.001])
_DURATION_PART = re.compile(rb"([\d.]+) ?([dhms])(?:ays?, )?")
_NOT_FINITE = re.compile(rb"(?i)[-+]?(?:nan|inf)")
_PART_S = {b"d": 86_400, b"h": 3_600, b"m": 60, b"s": 1}


class ShapedLines:
    """Whole lines, each with the index of its shape. With `exact`, a line is its own shape."""

    def __init__(self, lines: bytes, exact: bool) -> None:
        self._lines = lines
        self._bytes = np.frombuffer(lines + bytes(_MAX_NUMBER_BYTES), np.uint8)
        text = self._bytes[: len(lines)]
        shaped, self._offsets = (text, None) if exact else _shaped(text)
        ends = np.flatnonzero(shaped == ord("\n"))
        self._starts = np.concatenate(([0], ends + 1))
        shapes = shaped.tobytes().split(b"\n")[:-1]
        index: dict[bytes, int] = defaultdict(itertools.count().__next__)
        self.shape_of_line = np.fromiter(map(index.__getitem__, shapes), np.intp, len(shapes))
        self.shapes = list(index)

    def line(self, index: int) -> bytes:
        start, end = self._in_text(self._starts[index : index + 2] - [0, 1])
        return self._lines[start:end]

    def not_finite(self) -> Iterator[tuple[int, int]]:
        """Yield the shape and the position of everything that may be NaN or infinity."""
        for index, shape in enumerate(self.shapes):
            yield from ((index, found.start()) for found in _NOT_FINITE.finditer(shape))

    def numbers(self, lines: Indices, starts: Indices, ends: Indices) -> NDArray[np.float64]:
        """The number on each of these lines, between two positions in its shape."""
        base = self._starts[lines]
        first = self._in_text(base + starts)
        widths = self._in_text(base + ends) - first
        width = int(np.clip(widths.max(), 1, _MAX_NUMBER_BYTES))
        places = np.arange(width)[:, None]
        cells = self._bytes.take(first + places) * (places < widths)
        values, is_plain = _decimals(cells)
        if not is_plain.all():
            texts = np.ascontiguousarray(cells.T[~is_plain]).view(f"S{width}").ravel().tolist()
            values[~is_plain] = _numbers(texts)
        values[widths > _MAX_NUMBER_BYTES] = np.inf
        return values

    def times_of_day(self, lines: Indices, starts: Indices, ends: Indices) -> NDArray[np.float64]:
        """The same for `03:04:05,678`, as seconds since midnight."""
        first = self._in_text(self._starts[lines] + starts)
        digits = self._bytes.take(first + _TIME_DIGITS[:, None]) - np.uint8(ord("0"))
        seconds: NDArray[np.float64] = np.einsum(
            "d,dl", _TIME_DIGIT_S, digits * (_TIME_DIGITS[:, None] < ends - starts)
        )
        return seconds

    def _in_text(self, positions: Indices) -> Indices:
        return positions if self._offsets is None else self._offsets.take(positions)


@functools.lru_cache(maxsize=1)
def shaped_lines(lines: bytes, *, exact: bool) -> ShapedLines:
    """Shape a block once for the detection of formats and for each format that reads it."""
    return ShapedLines(lines, exact)


def _shaped(text: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Indices | None]:
    """The shapes of all lines, and where each of their bytes lies in the text, if any has moved."""
    digits = text - np.uint8(ord("0"))
    is_digit = digits < 10
    is_in_name = ((text | 32) - np.uint8(ord("a")) < 26) | (text == ord("_"))
    is_in_name |= text == ord("@")
    is_in_name[1:] |= is_in_name[:-1] & (text[1:] == ord("-"))
    # Up to two digits after these belong to a name, as in `set_12_loss`, `Acc@1` and `BLEU-4`.
    for _ in range(2):
        is_in_name[1:] |= is_in_name[:-1] & is_digit[1:]
    is_masked = is_digit & ~is_in_name
    is_surplus = is_masked.copy()
    is_surplus[:4] = False
    for shift in range(1, 5):
        is_surplus[shift:] &= is_masked[:-shift]
    shaped = text - is_masked.view(np.uint8) * digits
    if not is_surplus.any():
        return shaped, None
    offsets = np.flatnonzero(~is_surplus)
    return shaped.take(offsets), offsets


def _decimals(cells: NDArray[np.uint8]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Convert each column of bytes, such as `12,345.67` or `1:02`. Say which were that plain."""
    digits = cells - np.uint8(ord("0"))
    is_digit, is_point = digits < 10, cells == ord(".")
    whole, divisor = np.zeros(cells.shape[1]), np.ones(cells.shape[1])
    is_fraction = np.zeros(cells.shape[1], bool)
    shifts, is_colon = is_digit * np.uint8(9) + 1, cells == ord(":")
    # In `12:34` the digit after the colon counts to 6. A time has just two digits there.
    shifts[1:] -= (is_colon[:-1] & is_digit[1:]) * np.uint8(4)
    is_colon[:-2] &= is_digit[1:-1] & is_digit[2:]
    is_colon[:-3] &= ~is_digit[3:]
    is_colon[-2:] = False
    has_point = is_point.any()
    for digit, shift, point in zip(digits * is_digit, shifts, is_point, strict=True):
        whole *= shift
        whole += digit
        if has_point:
            is_fraction |= point
            np.multiply(divisor, shift, out=divisor, where=is_fraction)
    is_plain = (is_digit | is_point | is_colon | (cells == ord(",")) | (cells == 0)).all(axis=0)
    is_plain &= is_digit.any(axis=0) & (is_point.sum(axis=0, dtype=np.uint8) < 2)
    # Below 1e15 both are exact, so that their quotient is what `float` gives.
    return whole / divisor, is_plain & (whole < 1e15) & (divisor < 1e15)


def _numbers(texts: list[bytes]) -> NDArray[np.float64]:
    """A printed NaN becomes infinity, and unreadable text NaN."""
    try:
        values = np.fromiter(map(float, texts), float, len(texts))
    except ValueError:
        return np.array([number_in(text) for text in texts])
    return np.where(np.isfinite(values), values, np.inf)


def number_in(text: bytes) -> float:
    try:
        value = float(text.replace(b",", b""))
    except ValueError:
        return _duration_s(text)
    return value if math.isfinite(value) else np.inf


def _duration_s(text: bytes) -> float:
    """Read `1h 2m 3s` or `2 days, 1:02:03`."""
    parts = _DURATION_PART.findall(text)
    rest = _DURATION_PART.sub(b"", text).strip() or (b"0" if parts else b"")
    try:
        rest_s = functools.reduce(lambda total, one: total * 60 + one, map(float, rest.split(b":")))
        return rest_s + sum(float(count) * _PART_S[unit] for count, unit in parts)
    except ValueError:
        return np.nan
