"""Errors that name the key at fault, in the spelling of whichever input it came from."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from knobsweep.base.errors import UserError

_KEY = re.compile(r"\b(?:knobs|model|hardware)(?:\.\w+)+")


class ImpossibleLayout(UserError):
    """Each value is legal, but this model cannot run that way on this hardware."""


def require_divides(key: str, parts: int, whole_key: str, whole: int) -> None:
    if whole % parts:
        raise ImpossibleLayout(
            f"{key} ({parts}) does not divide {whole_key} ({whole}). Choose a divisor."
        )


def require_at_most(key: str, value: int, limit_key: str, limit: int) -> None:
    if value > limit:
        raise ImpossibleLayout(f"{key} ({value}) exceeds {limit_key} ({limit}). Lower it.")


@contextmanager
def keys_spelt_as(spellings: Mapping[str, str]) -> Iterator[None]:
    """Respell the keys in an error, such as `knobs.pp` as `scheduling_param.lp`."""
    try:
        yield
    except UserError as error:
        message = _KEY.sub(lambda key: spellings.get(key[0], key[0]), str(error))
        raise type(error)(message) from None
