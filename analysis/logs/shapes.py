"""Groups lines that differ only in their digits, so that each group is interpreted once.

A line's shape has 0 for every digit, and at most four in a row: `step=12 loss=3.141592` has the
shape `step=00 loss=0.0000`. A long log has few shapes, so regular expressions run rarely, and
the numbers are then converted a column at a time.
"""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]

_MAX_NUMBER_BYTES = 40


class Block:
    """Whole lines, each with the index of its shape. With `exact`, a line is its own shape."""

    def __init__(self, lines: bytes, exact: bool = False) -> None:
        self._lines = lines
        self._bytes = np.frombuffer(lines + bytes(_MAX_NUMBER_BYTES), np.uint8)
        text = self._bytes[: len(lines)]
        shaped, self._offsets = (text, np.arange(len(text))) if exact else _shaped(text)
        ends = np.flatnonzero(shaped == ord("\n"))
        self._starts = np.concatenate(([0], ends + 1))
        shapes = shaped.tobytes().split(b"\n")[:-1]
        index = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
        self.shapes = list(index)
        self.shape_of_line = np.fromiter(map(index.__getitem__, shapes), np.intp, len(shapes))

    def line(self, index: int) -> bytes:
        start, end = self._offsets[[self._starts[index], self._starts[index + 1] - 1]]
        return self._lines[start:end]

    def numbers(self, lines: Indices, starts: Indices, ends: Indices) -> NDArray[np.float64]:
        """The number on each of these lines, between two positions in its shape."""
        base = self._starts[lines]
        first = self._offsets[base + starts]
        widths = self._offsets[base + ends] - first
        width = int(np.clip(widths.max(), 1, _MAX_NUMBER_BYTES))
        cells = np.lib.stride_tricks.sliding_window_view(self._bytes, width)[first]
        cells *= np.arange(width) < widths[:, None]
        texts = cells.view(f"S{width}").ravel().tolist()
        try:
            values = np.fromiter(map(float, texts), np.float64, len(texts))
        except ValueError:
            values = np.fromiter(map(_number, texts), np.float64, len(texts))
        values[widths > _MAX_NUMBER_BYTES] = np.inf
        return values


def _shaped(text: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Indices]:
    """The shapes of all lines, and where each of their bytes lies in the text."""
    is_digit = text - np.uint8(ord("0")) < 10
    is_in_name = ((text | 32) - np.uint8(ord("a")) < 26) | (text == ord("_"))
    # Up to two digits after a letter belong to a name, as in `top5` and `eval_set_12_loss`.
    for _ in range(2):
        is_in_name[1:] |= is_in_name[:-1] & is_digit[1:]
    is_masked = is_digit & ~is_in_name
    is_surplus = is_masked.copy()
    for shift in range(1, 5):
        is_surplus[shift:] &= is_masked[:-shift]
    offsets = np.flatnonzero(~is_surplus)
    return (text - is_masked * (text - np.uint8(ord("0"))))[offsets], offsets


def _number(text: bytes) -> float:
    """Also reads `12,345` and the duration `1:02:03`. Infinity stands for anything else."""
    total = 0.0
    try:
        for part in text.replace(b",", b"").split(b":"):
            total = total * 60 + float(part)
    except ValueError:
        return np.inf
    return total
