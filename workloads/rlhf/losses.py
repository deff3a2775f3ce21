"""Policy losses over (..., L) log-probabilities. None of them waits for the device.

`log_ratio` is log π − log π_old, `advantages` broadcasts against it, `mask` is False at padding.
"""

import math
from typing import Literal

import torch
from torch import Tensor

CLIP = 0.2
SECOND_MOMENT_BUDGET = 0.04
MAX_RATIO = 2.0


def ppo_loss(
    log_ratio: Tensor, advantages: Tensor, mask: Tensor | None = None, clip: float = CLIP
) -> Tensor:
    """The mean clipped surrogate (Schulman et al., 2017)."""
    valid = _valid(log_ratio, mask)
    return _mean(_clipped_surrogate(log_ratio, advantages, valid, clip), valid)


def ratio_masked_ppo_loss(
    log_ratio: Tensor, advantages: Tensor, mask: Tensor | None = None, clip: float = CLIP
) -> Tensor:
    """PPO over the tokens whose ratio is below 2. AsyncTensorRLHF calls this M2PO."""
    kept = _valid(log_ratio, mask) & (log_ratio.detach().exp() < MAX_RATIO)
    return ppo_loss(log_ratio, advantages, kept, clip)


def m2po_loss(
    log_ratio: Tensor,
    advantages: Tensor,
    mask: Tensor | None = None,
    budget: float = SECOND_MOMENT_BUDGET,
) -> Tensor:
    """M2PO as its paper defines it (Zheng et al., 2025): masked, unclipped, over all tokens."""
    valid = _valid(log_ratio, mask)
    with torch.no_grad():
        constrained = valid & (advantages * log_ratio > 0)
        moments, order = log_ratio.square().where(constrained, torch.inf).flatten().sort()
        counts = torch.arange(1, len(moments) + 1, device=moments.device)
        # Sorted prefix means only rise, so those within the budget are the longest such prefix.
        # The slack keeps a mean that equals the budget but for rounding.
        fits = moments.cumsum(0) <= counts * (budget * (1 + 1e-6))
        fits = torch.empty_like(fits).scatter_(0, order, fits).view(constrained.shape)
        kept = valid & (fits | ~constrained)
    return -_mean(_ratio(log_ratio, kept) * advantages.where(kept, 0), valid)


def group_advantages(
    rewards: Tensor, deviation: Literal["population", "sample"] = "population"
) -> Tensor:
    """(prompts, G) rewards, standardised within each prompt. TRL uses the sample deviation."""
    correction, epsilon = (0, 1e-8) if deviation == "population" else (1, 1e-4)
    # Measured from the first reward, equal rewards are exactly zero however their mean rounds.
    shifted = rewards - rewards[..., :1]
    centred = shifted - shifted.mean(-1, keepdim=True)
    variance = centred.square().sum(-1, keepdim=True) / max(rewards.shape[-1] - correction, 1)
    return centred / (variance.sqrt() + epsilon)


def grpo_loss(
    log_ratio: Tensor,
    rewards: Tensor,
    mask: Tensor | None = None,
    clip: float = CLIP,
    *,
    deviation: Literal["population", "sample"] = "population",
    average: Literal["tokens", "responses"] = "tokens",
    reference_log_ratio: Tensor | None = None,
    kl_beta: float = 0.0,
) -> Tensor:
    """GRPO over (prompts, G, L). `reference_log_ratio` is log π_ref − log π.

    DeepSeekMath averages within each response first.
    """
    valid = _valid(log_ratio, mask)
    advantages = group_advantages(rewards, deviation)[..., None]
    losses = _clipped_surrogate(log_ratio, advantages, valid, clip)
    if reference_log_ratio is not None and kl_beta:
        gap = reference_log_ratio.where(valid, 0)
        losses = losses + kl_beta * (gap.expm1() - gap)
    if average == "responses":
        lengths = valid.sum(-1)
        return _mean(losses.sum(-1) / lengths.clamp(min=1), lengths > 0)
    return _mean(losses, valid)


def _clipped_surrogate(log_ratio: Tensor, advantages: Tensor, valid: Tensor, clip: float) -> Tensor:
    """−min(ρA, clip(ρ)A), and 0 where not valid."""
    advantages = advantages.where(valid, 0)
    # Clipping before exp gives the same value, and a ratio that would overflow no NaN gradient.
    clipped = torch.where(
        advantages >= 0,
        log_ratio.clamp(max=math.log1p(clip)),
        log_ratio.clamp(min=math.log1p(-clip)),
    )
    return -_ratio(clipped, valid) * advantages


def _ratio(log_ratio: Tensor, kept: Tensor) -> Tensor:
    # Masking after exp would turn an infinity at a masked token into a NaN gradient.
    return log_ratio.where(kept, 0).exp()


def _valid(log_ratio: Tensor, mask: Tensor | None) -> Tensor:
    return torch.ones_like(log_ratio, dtype=torch.bool) if mask is None else mask.bool()


def _mean(losses: Tensor, counted: Tensor) -> Tensor:
    return losses.sum() / counted.sum().clamp(min=1)
