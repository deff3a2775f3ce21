"""What each loss does to the policy's gradient as the sampling policy falls behind.

The policy is a table of logits, small enough that its true gradient can be summed exactly.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor

from knobsweep.base.protocol import Case
from knobsweep.workloads.bench import Bench
from knobsweep.workloads.rlhf.hot_path import LOSS_LABELS
from knobsweep.workloads.rlhf.losses import m2po_loss, ppo_loss, ratio_masked_ppo_loss
from knobsweep.workloads.rlhf.rollouts import sample_stale
from knobsweep.workloads.rlhf.settings import RlhfSettings

STALENESSES = (0, 1, 2, 3, 5, 8)
BATCH_SHAPE = (32, 64)
CONTEXTS = 16
ALPHABET = 32
QUICK_BATCHES = 200
FULL_BATCHES = 1000

Loss = Callable[[Tensor, Tensor], Tensor]


class GradientStatistics(NamedTuple):
    # The mean norm of one batch's gradient.
    norm: float
    # Σᵢ Var(gᵢ) over batches.
    variance: float
    # ‖E g − true gradient‖ / ‖true gradient‖.
    bias: float
    # Of the tokens, those that clipping or masking left without a gradient.
    masked_share: float


_NOISE = "as a share of the true gradient; about 1% is sampling noise"
_CURVE = Case(name="", metric="", x_name="staleness")
# For each statistic: its heading, its case, and the factor to the case's unit.
_CASES = {
    "norm": ("Gradient norm", replace(_CURVE, metric="norm"), 1),
    "variance": ("Gradient variance", replace(_CURVE, metric="variance", better="lower"), 1),
    "bias": (
        "Gradient bias",
        replace(_CURVE, metric="bias", unit="%", better="lower", note=_NOISE),
        100,
    ),
    "masked_share": ("Tokens without a gradient", replace(_CURVE, metric="masked", unit="%"), 100),
}


class TablePolicy:
    """Logits and an advantage for each context and token. Contexts are equally likely."""

    def __init__(self, device: torch.device) -> None:
        self.logits = torch.randn(CONTEXTS, ALPHABET).to(device).requires_grad_()
        rewards = torch.randn(CONTEXTS, ALPHABET).to(device)
        expected = (self.logits.softmax(-1) * rewards).sum(-1, keepdim=True)
        self.advantages = rewards - expected.detach()
        (self.true_gradient,) = torch.autograd.grad(-expected.mean(), self.logits)


def gradient_statistics(
    policy: TablePolicy, losses: Mapping[str, Loss], staleness: float, batches: int
) -> dict[str, GradientStatistics]:
    """Every loss sees the same batches."""
    gradients: dict[str, list[Tensor]] = {name: [] for name in losses}
    masked: dict[str, list[Tensor]] = {name: [] for name in losses}
    for _ in range(batches):
        contexts = torch.randint(CONTEXTS, BATCH_SHAPE, device=policy.logits.device)
        tokens, old_log_probs = sample_stale(policy.logits.detach()[contexts], staleness)
        for name, loss in losses.items():
            log_probs = policy.logits.log_softmax(-1)[contexts, tokens]
            value = loss(log_probs - old_log_probs, policy.advantages[contexts, tokens])
            gradient, by_token = torch.autograd.grad(value, (policy.logits, log_probs))
            gradients[name].append(gradient.flatten())
            masked[name].append((by_token == 0).float().mean())

    truth = policy.true_gradient.flatten()
    statistics = {}
    for name in losses:
        samples = torch.stack(gradients[name])
        variance = samples.var(0).sum()
        # The mean of finitely many batches is off by variance / batches even without any bias.
        squared_bias = (samples.mean(0) - truth).square().sum() - variance / batches
        statistics[name] = GradientStatistics(
            norm=float(samples.norm(dim=1).mean()),
            variance=float(variance),
            bias=float(squared_bias.clamp(min=0).sqrt() / truth.square().sum().sqrt()),
            masked_share=float(torch.stack(masked[name]).mean()),
        )
    return statistics


def measure_staleness(bench: Bench, settings: RlhfSettings) -> None:
    knobs = settings.knobs
    losses: dict[str, Loss] = {
        LOSS_LABELS["ppo"]: partial(ppo_loss, clip=knobs.clip),
        LOSS_LABELS["m2po"]: partial(m2po_loss, budget=knobs.m2po_budget),
        LOSS_LABELS["ratio_masked"]: partial(ratio_masked_ppo_loss, clip=knobs.clip),
    }
    policy = TablePolicy(bench.device)
    batches = QUICK_BATCHES if settings.quick else FULL_BATCHES
    found = {lag: gradient_statistics(policy, losses, lag, batches) for lag in STALENESSES}
    for field, (heading, case, scale) in _CASES.items():
        section = f"{heading} under synthetic staleness"
        for staleness, by_loss in found.items():
            for name, statistics in by_loss.items():
                point = replace(case, section=section, name=name, x=staleness)
                bench.report(point, scale * getattr(statistics, field))
