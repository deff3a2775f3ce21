"""Short labels that tell comparisons and their rows apart."""

from collections.abc import Sequence

from knobsweep.analysis.verdict.comparison import Comparison
from knobsweep.analysis.verdict.fields import Venue
from knobsweep.analysis.verdict.rows import Row

DATA_HASH_LENGTH = 12


def title(comparison: Comparison) -> str:
    venue = comparison.venue
    parts = [venue.workload] + ([f"model {venue.model}"] if venue.model != "none" else [])
    if comparison.predicted:
        return f"Predicted, not measured: {', '.join(parts)} on {venue.hardware}"
    if venue.hardware != "auto":
        parts.append(f"hardware {venue.hardware}")
    return ", ".join(parts) + (f" on {venue.device}" if venue.device else "")


def titles(comparisons: Sequence[Comparison]) -> list[str]:
    """With the data, where that is what sets two apart."""
    plain = [title(comparison) for comparison in comparisons]
    if len(set(plain)) == len(plain):
        return plain
    return [
        f"{text}, data {one.venue.data[:DATA_HASH_LENGTH]}" if one.venue.data else text
        for text, one in zip(plain, comparisons, strict=True)
    ]


def venue_labels(venues: Sequence[Venue]) -> dict[Venue, str]:
    """Of each venue, just the parts that are needed to tell it from the others."""
    distinct = set(venues)
    needed: list[int] = []

    def kinds(parts: list[int]) -> int:
        return len({tuple(venue[part] for part in parts) for venue in distinct})

    for part in range(len(Venue._fields)):
        if kinds([*needed, part]) > kinds(needed):
            needed.append(part)
    return {
        venue: " ".join(str(_shown(venue)[part]) for part in needed if venue[part])
        for venue in distinct
    }


def labelled_rows(comparisons: Sequence[Comparison]) -> list[tuple[str, Row]]:
    """Every row under a label of its own, such as `a100 b16`."""
    places = venue_labels([comparison.venue for comparison in comparisons])
    rows = [(places[one.venue], row) for one in comparisons for row in one.configurations]
    has_one_name = len({row.name for _, row in rows}) == 1
    return [
        (place if place and has_one_name else f"{place} {row.name}".strip(), row)
        for place, row in rows
    ]


def _shown(venue: Venue) -> Venue:
    return venue._replace(data=f"data {(venue.data or '')[:DATA_HASH_LENGTH]}")
