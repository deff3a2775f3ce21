"""Hyena's long filter, which a small network makes from positions, and its two caches."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from knobsweep.workloads.hyena.convolution import Convolution

HIDDEN_WIDTH = 64
# The slowest and the fastest channel fall to 1% at these shares of the longest sequence.
SLOWEST_DECAY, FASTEST_DECAY = 1.5, 0.3


class Filter(nn.Module):
    """Gives the filter in the form that the convolution takes."""

    features: Tensor
    decay: Tensor

    def __init__(
        self, d: int, max_length: int, frequencies: int, convolution: Convolution, cached: bool
    ) -> None:
        super().__init__()
        positions = torch.arange(max_length)
        t = positions / (max_length - 1)
        cycles = torch.linspace(1e-4, frequencies - 1, frequencies)
        angles = 2 * math.pi * torch.outer(positions / max_length, cycles)
        features = torch.cat([t[:, None], angles.cos(), -angles.sin()], 1)
        rates = math.log(100) * torch.linspace(1 / SLOWEST_DECAY, 1 / FASTEST_DECAY, d)
        self.register_buffer("features", features, persistent=False)
        self.register_buffer("decay", torch.exp(-torch.outer(rates, t)), persistent=False)
        inputs = (features.shape[1], HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.hidden = nn.ModuleList(nn.Linear(width, HIDDEN_WIDTH) for width in inputs)
        self.omega = nn.Parameter(torch.ones(HIDDEN_WIDTH))
        self.channels = nn.Linear(HIDDEN_WIDTH, d, bias=False)
        self.beta = nn.Parameter(torch.randn(d))
        self._convolution = convolution
        self._is_cached = cached
        self._cache: dict[int, Tensor] = {}
        self._cached_weights = torch.empty(0)
        self._shared: Tensor | None = None

    def taps(self, length: int) -> Tensor:
        """(d, length), in fp32. The skip term β·g is the same as β more on the first tap."""
        with torch.autocast(self.features.device.type, enabled=False):
            x = self.features[:length]
            for layer in self.hidden:
                x = torch.sin(self.omega * layer(x))
            taps: Tensor = self.channels(x).T * self.decay[:, :length]
            return taps + functional.pad(self.beta[:, None], (0, length - 1))

    def forward(self, length: int) -> Tensor:
        if self._shared is not None:
            return self._shared
        if not self._is_cached or torch.is_grad_enabled():
            return self._build(length)
        self._drop_stale_cache()
        if length not in self._cache:
            self._cache[length] = self._build(length)
        return self._cache[length]

    @contextmanager
    def built_once(self, length: int) -> Iterator[None]:
        """The train cache: micro-steps share a copy, whose summed gradient goes back once."""
        built = self._build(length)
        self._shared = built.detach().requires_grad_()
        try:
            yield
            assert self._shared.grad is not None, "the micro-steps have run backward"
            # As a scalar: handing `backward` a gradient imports sympy, whose 30 MiB would show in
            # the trial's peak as the price of this cache.
            torch.autograd.backward((built * self._shared.grad.conj()).real.sum())
        finally:
            self._shared = None

    def _build(self, length: int) -> Tensor:
        return self._convolution.prepare(self.taps(length))

    def _drop_stale_cache(self) -> None:
        # By value, because a fused optimizer changes weights and leaves their version counters.
        now, then = nn.utils.parameters_to_vector(self.parameters()), self._cached_weights
        if (now.device, now.dtype) != (then.device, then.dtype) or not torch.equal(now, then):
            self._cache.clear()
            self._cached_weights = now
