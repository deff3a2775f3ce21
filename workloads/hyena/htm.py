"""A hierarchical temporal memory over bytes, simplified from Hawkins and Ahmad (2016).

It has no gradients and never feeds the logits, so how often it runs changes only the speed.
"""

import torch
from torch import Tensor
from torch.nn import functional

from knobsweep.workloads.lm.settings import BYTE_VALUES

BITS, ACTIVE_BITS = 256, 8
COLUMNS, FIRING_COLUMNS = 256, 8
CELLS_PER_COLUMN = 4
CELLS = COLUMNS * CELLS_PER_COLUMN
CONNECTED = 0.5
CELLS_TO_PREDICT = 4
COLUMN_GAIN, COLUMN_LOSS = 0.05, 0.008
CELL_GAIN, CELL_LOSS = 0.1, 0.02


class TemporalMemory:
    def __init__(self, device: torch.device, seed: int) -> None:
        random = torch.Generator().manual_seed(seed)
        self.codes = _top(torch.rand(BYTE_VALUES, BITS, generator=random), ACTIVE_BITS).to(device)
        # Permanences, from input to receiver.
        self.bit_to_column = torch.rand(BITS, COLUMNS, generator=random).to(device)
        self.cell_to_cell = torch.zeros(CELLS, CELLS, device=device)

    def observe(self, tokens: Tensor) -> Tensor:
        """Learn from (rows, length) bytes. Gives the share of firing columns not predicted."""
        rows, length = tokens.shape
        firing_by_byte = self._fire()
        firing = firing_by_byte[tokens.T, :, None]  # (length, rows, columns, 1)

        connected = (self.cell_to_cell >= CONNECTED).float()
        # active[t] holds the cells that were active before position t.
        active = firing.new_zeros(length + 1, rows, COLUMNS, CELLS_PER_COLUMN)
        unpredicted = []
        for t in range(length):
            support = (active[t].flatten(1) @ connected).view_as(active[t])
            predicted = support >= CELLS_TO_PREDICT
            unpredicted.append(~predicted.any(-1, keepdim=True))
            torch.mul(firing[t], predicted | unpredicted[-1], out=active[t + 1])

        strength = (active[:-1].flatten(2) @ self.cell_to_cell).view_as(active[1:])
        winners = torch.zeros_like(strength).scatter_(-1, strength.argmax(-1, keepdim=True), firing)
        winners = winners.flatten(2)
        # Nothing comes before the first position, so its winners learn nothing.
        before, after = winners[:-1].flatten(0, 1), winners[1:].flatten(0, 1)
        _adapt(self.cell_to_cell, before, after / rows, CELL_GAIN, CELL_LOSS)
        counts = functional.one_hot(tokens.flatten(), BYTE_VALUES).sum(0)
        firings = firing_by_byte * counts[:, None] / rows
        _adapt(self.bit_to_column, self.codes, firings, COLUMN_GAIN, COLUMN_LOSS)
        return (firing * torch.stack(unpredicted)).sum() / (rows * length * FIRING_COLUMNS)

    def _fire(self) -> Tensor:
        """Which columns each byte fires. Of equals, the first wins."""
        overlap = self.codes @ (self.bit_to_column >= CONNECTED).float()
        return _top(
            overlap - torch.arange(COLUMNS, device=overlap.device) / COLUMNS, FIRING_COLUMNS
        )


def _top(scores: Tensor, count: int) -> Tensor:
    return torch.zeros_like(scores).scatter_(-1, scores.topk(count).indices, 1.0)


def _adapt(
    permanences: Tensor, inputs: Tensor, receivers: Tensor, gain: float, loss: float
) -> None:
    """In each event, the receivers gain from the active inputs and lose from all the others."""
    permanences.addmm_(inputs.T, receivers, alpha=gain + loss)
    permanences.sub_(receivers.sum(0), alpha=loss).clamp_(0, 1)
