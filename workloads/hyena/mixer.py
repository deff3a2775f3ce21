"""The order-2 Hyena operator (Poli et al., 2023), which takes the place of attention."""

from torch import Tensor, nn
from torch.nn import functional

from knobsweep.workloads.hyena.convolution import Convolution
from knobsweep.workloads.hyena.filter import Filter
from knobsweep.workloads.hyena.settings import HyenaShape
from knobsweep.workloads.lm.layers import input_matrix, zeros

SHORT_WIDTH = 3


class Hyena(nn.Module):
    def __init__(self, shape: HyenaShape, convolution: Convolution, filter_cache: bool) -> None:
        super().__init__()
        d = shape.d
        self.abv = input_matrix(3, d, d)
        self.short = input_matrix(3 * d, 1, SHORT_WIDTH)
        self.filter = Filter(d, shape.seq_len, shape.filter_frequencies, convolution, filter_cache)
        self.out = zeros(d, d)
        self.convolution = convolution

    def forward(self, x: Tensor, _tokens: Tensor) -> Tensor:
        """(batch, length, d), in and out."""
        abv = functional.linear(x, self.abv.flatten(0, 1)).mT  # (batch, 3d, length)
        abv = functional.pad(abv, (SHORT_WIDTH - 1, 0))
        a, b, v = functional.conv1d(abv, self.short, groups=len(self.short)).chunk(3, 1)
        y = self.convolution(b * v, self.filter(x.shape[1]))
        return functional.linear((a * y).mT, self.out)
