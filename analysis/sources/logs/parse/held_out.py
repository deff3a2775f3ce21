"""Decides which of a line's values were measured on held-out data."""

import re

from knobsweep.analysis.sources.events import HELD_OUT
from knobsweep.analysis.sources.logs.formats import fields
from knobsweep.analysis.sources.logs.parse.pairs import Pair

# Words that make a later value on the line one from an earlier step.
_EARLIER_VALUE = re.compile(
    r"(?i)(?<!new )\b(?:best|lowest|previous|loaded|resum\w+|restor\w+)(?:\b|_(?:step|iter|epoch))"
)
_TRAINING_ONLY = {*fields.SPEEDS, *fields.MEANS, *fields.SETTINGS, "time"}
# Trainers rarely compute these on their training data.
_SCORES = {"map", "miou", "bleu"}


def as_validation(pairs: list[Pair]) -> list[Pair]:
    pairs = [
        pair._replace(field=fields.AS_HELD_OUT.get(pair.field, pair.field))
        for pair in sorted(pairs, key=lambda pair: pair.field in fields.AS_HELD_OUT)
        if pair.field not in _TRAINING_ONLY and not pair.field.startswith("bar_")
    ]
    return pairs if any(pair.field in HELD_OUT for pair in pairs) else []


def is_scored(line: str, pairs: list[Pair]) -> bool:
    """Whether a score stands with no position and no speed, so that its whole line is held out."""
    found = {pair.field for pair in pairs}
    of_training = {*fields.POSITIONS, *fields.SPEEDS, "bar_step"}
    return bool(found & _SCORES) and not found & of_training and "train" not in line.lower()


def with_held_out_settled(line: str, pairs: list[Pair]) -> list[Pair]:
    """Take mAP, mIoU and BLEU as held out, except beside a step's loss. Drop earlier values."""
    found = {pair.field for pair in pairs}
    if not (found & {*fields.STEPS, "bar_step"} and "loss" in found):
        pairs = [
            pair._replace(field=f"val_{pair.field}") if pair.field in _SCORES else pair
            for pair in pairs
        ]
    if line and not found & fields.STEPS and "train" not in line.lower():
        pairs = _without_unclear_loss(pairs)
    past = None if found & fields.STEPS else _EARLIER_VALUE.search(line)
    if not past:
        return pairs
    recalled = {*HELD_OUT, "epoch"}
    return [pair for pair in pairs if pair.start < past.start() or pair.field not in recalled]


def _without_unclear_loss(pairs: list[Pair]) -> list[Pair]:
    """In `Valid acc: 0.5 | loss: 1.3`, the first word may hold for the loss too."""
    starts = [pair.start for pair in pairs if pair.field in HELD_OUT and " " in pair.key]
    return [
        pair
        for pair in pairs
        if pair.key.lower() != "loss"
        or pair.field != "loss"
        or not starts
        or pair.start < starts[0]
    ]
