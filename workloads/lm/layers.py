"""The small parts of the model: normalisation, rotary encoding and the MLP."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

NORM_EPSILON = 1e-6
ROTARY_BASE = 10_000


def rms_norm(x: Tensor) -> Tensor:
    """Over the last dimension, without parameters."""
    return functional.rms_norm(x, x.shape[-1:], eps=NORM_EPSILON)


class Rotary(nn.Module):
    """Rotary encoding with split halves, for (batch, length, heads, head_size)."""

    cos: Tensor
    sin: Tensor

    def __init__(self, head_size: int, max_length: int) -> None:
        super().__init__()
        frequencies = ROTARY_BASE ** -(torch.arange(0, head_size, 2) / head_size)
        angles = torch.outer(torch.arange(max_length), frequencies)[:, None]
        self.register_buffer("cos", angles.cos().repeat(1, 1, 2), persistent=False)
        self.register_buffer("sin", torch.cat([angles.sin(), -angles.sin()], -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        first, second = x.chunk(2, -1)
        return torch.addcmul(
            x * self.cos[:length], torch.cat([second, first], -1), self.sin[:length]
        )


def input_matrix(*shape: int) -> nn.Parameter:
    """Uniform, so that inputs of unit variance give outputs of unit variance."""
    bound = math.sqrt(3 / shape[-1])
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


class Mlp(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.up = input_matrix(4 * d, d)
        self.down = zeros(d, 4 * d)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(functional.linear(x, self.up).relu().square(), self.down)
