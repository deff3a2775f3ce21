"""A summary as text."""

from knobsweep.analysis.summary import Summary


def benchmark_line(name: str, summary: Summary, quality_step: int) -> str:
    """The one line about a trial that scripts grep."""
    quality = summary.quality
    bpb = quality.value if quality and quality.name.endswith("bpb") else None
    vram_mib = None if summary.peak_memory_kind == "host" else summary.peak_memory_mib
    return (
        f"BENCHMARK config={name} tps_steady={_or_unknown(summary.tokens_per_s, '{:.0f}')} "
        f"bpb_at_{quality_step}={_or_unknown(bpb, '{:.4f}')} "
        f"vram_peak={_or_unknown(vram_mib, '{:.0f}MiB')} steps={summary.steps}"
    )


def _or_unknown(value: float | None, template: str) -> str:
    return "n/a" if value is None else template.format(value)
