"""Synthetic inputs: responses with planted matches, and tokens sampled from a stale policy."""

from typing import NamedTuple

import torch
from torch import Tensor

from knobsweep.workloads.rlhf.settings import Sizes

# The deviation of log π − log π_old that one version of staleness adds.
DRIFT_PER_VERSION = 0.15


class Responses(NamedTuple):
    tokens: Tensor  # (B, L)
    patterns: list[list[int]]
    # What was planted, so that a reward is checked against neither implementation.
    rewards: Tensor  # (B,)
    # True up to and including the EOS.
    mask: Tensor  # (B, L)


def planted_responses(batch: int, sizes: Sizes) -> Responses:
    """Half the rows match, since random patterns never would. Most patterns lie next to the EOS."""
    length, width = sizes.length, sizes.pattern_length
    # Patterns use a token that filler does not, so nothing matches by chance.
    marker = (sizes.eos_id + 1) % sizes.vocabulary
    filler = (marker + 1 + torch.randint(sizes.vocabulary - 2, (batch, length + width))) % (
        sizes.vocabulary
    )
    tokens, patterns = filler[:, :length].clone(), filler[:, length:].clone()
    patterns[:, 0] = marker
    rewards = torch.zeros(batch)
    ends = torch.randint(max(length // 2, width), length, (batch,))
    for row, placing in enumerate((torch.randperm(batch) % 6).tolist()):
        eos = int(ends[row]) if placing else length
        start = (
            length - width,  # at the very end of a response that has no EOS
            int(torch.randint(eos - width + 1, ())),  # anywhere before the EOS
            eos - width,  # just before it
            eos - width + 1,  # cut by it
            eos + 1,  # just after it
            length,  # nowhere
        )[placing]
        tokens[row, start : start + width] = patterns[row, : length - start]
        tokens[row, eos : eos + 1] = sizes.eos_id
        rewards[row] = placing < 3
        ends[row] = eos
    return Responses(tokens, patterns.tolist(), rewards, torch.arange(length) <= ends[:, None])


def sample_stale(logits: Tensor, staleness: float) -> tuple[Tensor, Tensor]:
    """Tokens, and their log π_old, from a policy whose logits are these plus Gaussian noise.

    The old policy is a true distribution and the tokens are its own, so importance weights are
    unbiased, and any bias is the loss's. Independent Gaussian "log-probabilities" are neither.
    """
    noise = torch.randn_like(logits) * (DRIFT_PER_VERSION * staleness)
    old_log_probs = (logits.detach() + noise).log_softmax(-1)
    tokens = torch.multinomial(old_log_probs.exp().flatten(0, -2), 1).view(*logits.shape[:-1], 1)
    return tokens.squeeze(-1), old_log_probs.gather(-1, tokens).squeeze(-1)
