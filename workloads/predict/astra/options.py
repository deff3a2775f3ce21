"""The `workload.astra` keys."""

from typing import Literal

from knobsweep.base.typed import NonNegativeInt, PositiveFloat, PositiveInt, Settings

CacheMode = Literal["off", "read-only", "read-write"]
Algorithm = Literal["auto", "ring", "direct", "halvingDoubling", "doubleBinaryTree"]


class Algorithms(Settings, frozen=True):
    """auto picks the one that suits the topology."""

    all_reduce: Algorithm = "auto"
    all_gather: Algorithm = "auto"
    reduce_scatter: Algorithm = "auto"
    all_to_all: Algorithm = "auto"


class AstraOptions(Settings, frozen=True):
    # None: $KNOBSWEEP_ASTRA_SIM, else the usual name on the PATH.
    binary: str | None = None
    cache: CacheMode = "read-write"
    # None: knobsweep/astra in the user's cache folder.
    cache_dir: str | None = None
    # Where to leave the traces and configs of each run. None: they are not kept.
    files_dir: str | None = None
    # For one run.
    timeout_s: PositiveFloat = 300.0
    collectives: Algorithms = Algorithms()
    # The simulator's own settings, by its names. With few chunks, its switches do not pipeline.
    endpoint_delay: NonNegativeInt = 10
    active_chunks_per_dimension: PositiveInt = 32
    preferred_dataset_splits: PositiveInt = 32
