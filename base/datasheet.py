"""What a device can do on paper: the `hardware.datasheet` keys."""

from knobsweep.base.typed import PositiveFloat, Settings


class Datasheet(Settings, frozen=True):
    """Figures for one device. Unknown is None."""

    memory_gb: PositiveFloat | None = None
    memory_bandwidth_gbytes_s: PositiveFloat | None = None
    # Dense rates by precision: fp32, tf32, fp16, bf16, fp8.
    peak_tflops: dict[str, PositiveFloat] = {}
