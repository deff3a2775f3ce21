"""Three ways to the same causal convolution of each channel with its own long filter."""

from typing import Protocol

import torch
from torch import Tensor

from knobsweep.base.errors import Unavailable
from knobsweep.workloads.device import is_out_of_memory
from knobsweep.workloads.hyena.monarch import MonarchDft
from knobsweep.workloads.hyena.settings import (
    FLASH_MIN_SIZE,
    FLASH_REMEDY,
    ConvolutionName,
    padded_size,
)

# bf16 keeps 8 bits through several stages; a broken build is wrong altogether.
FLASH_TOLERANCE = 0.05


class Convolution(Protocol):
    name: ConvolutionName

    def prepare(self, taps: Tensor) -> Tensor:
        """All that depends on the fp32 (channels, length) filter alone. The caches keep this."""

    def __call__(self, signal: Tensor, prepared: Tensor) -> Tensor:
        """(batch, channels, length), in and out."""


class FftConvolution:
    name: ConvolutionName = "fft"

    def prepare(self, taps: Tensor) -> Tensor:
        spectrum: Tensor = torch.fft.rfft(taps, n=2 * taps.shape[-1])
        return spectrum

    def __call__(self, signal: Tensor, prepared: Tensor) -> Tensor:
        length = signal.shape[-1]
        padded: Tensor = torch.fft.irfft(self.prepare(signal.float()) * prepared, n=2 * length)
        return padded[..., :length]


class MonarchConvolution:
    name: ConvolutionName = "monarch"

    def __init__(self, max_length: int, device: torch.device) -> None:
        self._dft = MonarchDft(padded_size(max_length), device)

    def prepare(self, taps: Tensor) -> Tensor:
        return self._dft.forward(taps)

    def __call__(self, signal: Tensor, prepared: Tensor) -> Tensor:
        spectrum = self._dft.forward(signal.float()) * prepared
        return self._dft.inverse(spectrum)[..., : signal.shape[-1]]


class FlashConvolution:
    """HazyResearch's CUDA kernel, in bf16. It transforms the filter itself, on every call."""

    name: ConvolutionName = "flash"

    def __init__(self, max_length: int, device: torch.device) -> None:
        size = max(FLASH_MIN_SIZE, padded_size(max_length))
        try:
            from flashfftconv import FlashFFTConv

            # Kept out of the model's modules: after `eval()` it would save nothing for backward.
            self._kernel = FlashFFTConv(size, dtype=torch.bfloat16).to(device)
            error = self._error_against_fft(max_length, device)
        except (ImportError, RuntimeError) as failure:
            if is_out_of_memory(failure):
                raise
            cause = str(failure).partition("\n")[0]
            raise Unavailable(f"FlashFFTConv does not run here: {cause}. {FLASH_REMEDY}") from None
        if not error < FLASH_TOLERANCE:
            raise Unavailable(f"FlashFFTConv is off by {error:.0%} on this GPU. {FLASH_REMEDY}")

    def prepare(self, taps: Tensor) -> Tensor:
        return taps.contiguous()

    def __call__(self, signal: Tensor, prepared: Tensor) -> Tensor:
        convolved: Tensor = self._kernel(signal.to(torch.bfloat16).contiguous(), prepared)
        return convolved

    def _error_against_fft(self, length: int, device: torch.device) -> float:
        signal, taps = torch.randn(2, 16, length).to(device), torch.randn(16, length).to(device)
        reference = FftConvolution()
        expected = reference(signal, reference.prepare(taps))
        return float(
            torch.dist(self(signal, taps).float(), expected) / expected.square().sum().sqrt()
        )


def make_convolution(name: ConvolutionName, max_length: int, device: torch.device) -> Convolution:
    if name == "fft":
        return FftConvolution()
    if name == "monarch":
        return MonarchConvolution(max_length, device)
    return FlashConvolution(max_length, device)
