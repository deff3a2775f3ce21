"""The DFT as matrix products: the Monarch decomposition behind FlashFFTConv, in plain PyTorch."""

import math

import torch
from torch import Tensor

MAX_FACTOR = 32


class MonarchDft:
    """For a size that is a power of two.

    A signal of size P·Q is reshaped to P×Q, transformed down its columns, twiddled, and
    transformed along its rows, by the same method if they are still long. The transposition that
    would sort the frequencies is left out: a product of spectra does not need it, and `inverse`
    takes them as they lie.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        bits = size.bit_length() - 1
        stages = max(2, math.ceil(bits / math.log2(MAX_FACTOR)))
        factors = [2 ** ((bits + stage) // stages) for stage in range(stages)]
        self.size = size
        # For each stage but the last, F_P and the P×Q twiddles.
        self._stages = []
        for p in factors[:-1]:
            roots = _roots(p, p, p, device), _roots(p, size // p, size, device)
            self._stages.append(roots)
            size //= p
        self._last = _roots(size, size, size, device)

    def forward(self, signal: Tensor) -> Tensor:
        """Real (..., length), padded with zeros, to complex (..., size)."""
        x = torch.nn.functional.pad(signal, (0, self.size - signal.shape[-1])).to(torch.complex64)
        for dft, twiddles in self._stages:
            x = _down_columns(dft, x.reshape(-1, *twiddles.shape)) * twiddles
        return (x @ self._last).reshape(*signal.shape[:-1], self.size)

    def inverse(self, spectrum: Tensor) -> Tensor:
        """Complex (..., size) to real (..., size)."""
        x = spectrum.reshape(-1, len(self._last)) @ self._last.conj()
        for dft, twiddles in reversed(self._stages):
            x = _down_columns(dft.conj(), x.reshape(-1, *twiddles.shape) * twiddles.conj())
        return x.reshape(spectrum.shape).real / self.size


def _down_columns(dft: Tensor, x: Tensor) -> Tensor:
    # F·X, written so that the whole batch is one product. F is symmetric.
    return (x.mT.contiguous() @ dft).mT


def _roots(rows: int, columns: int, size: int, device: torch.device) -> Tensor:
    """exp(−2πi·row·column/size)"""
    turns = torch.outer(torch.arange(rows), torch.arange(columns)).double() / size
    return torch.exp(-2j * math.pi * turns).to(torch.complex64).to(device)
