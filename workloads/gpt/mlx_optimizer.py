"""`lm.optimizer` in MLX.

MLX's own Muon adds the decay to the gradient and flattens a stack of matrices into one, so it
would train a different model.
"""

import math

import mlx.core as mx

from knobsweep.workloads.gpt.mlx_model import Weights
from knobsweep.workloads.lm import recipe
from knobsweep.workloads.lm.recipe import Group, Schedule


class MlxOptimizer:
    def __init__(self, weights: Weights, groups: dict[str, Group], muon_dtype: mx.Dtype) -> None:
        self._groups = groups
        self._muon_dtype = muon_dtype
        self._steps = 0
        self.means = {name: mx.zeros_like(weight) for name, weight in weights.items()}
        self.squares = {
            name: mx.zeros_like(weights[name])
            for name, group in groups.items()
            if group.method == "adamw"
        }

    def step(self, weights: Weights, gradients: Weights, schedule: Schedule) -> Weights:
        """The new weights. Like `means` and `squares`, they are yet to be evaluated."""
        self._steps += 1
        updated = {}
        for name, group in self._groups.items():
            if group.method == "muon":
                direction = self._muon(name, gradients[name], schedule.muon_momentum)
                direction = direction + schedule.muon_decay * weights[name]
            else:
                direction = self._adam(name, gradients[name], *group.betas)
            updated[name] = weights[name] - group.rate_at(schedule) * direction
        return updated

    def _adam(self, name: str, gradient: mx.array, beta1: float, beta2: float) -> mx.array:
        self.means[name] = beta1 * self.means[name] + (1 - beta1) * gradient
        self.squares[name] = beta2 * self.squares[name] + (1 - beta2) * mx.square(gradient)
        deviation = mx.sqrt(self.squares[name] / (1 - beta2**self._steps))
        return self.means[name] / (1 - beta1**self._steps) / (deviation + recipe.ADAM_EPSILON)

    def _muon(self, name: str, gradient: mx.array, momentum: float) -> mx.array:
        self.means[name] = momentum * self.means[name] + (1 - momentum) * gradient
        x = ((1 - momentum) * gradient + momentum * self.means[name]).astype(self._muon_dtype)
        rows, columns = x.shape[-2:]
        x = _transposed(x) if rows > columns else x
        norm = mx.linalg.norm(x, axis=[-2, -1], keepdims=True)
        x = x / mx.maximum(norm, recipe.NEWTON_SCHULZ_EPSILON)
        a, b, c = recipe.NEWTON_SCHULZ_COEFFICIENTS
        for _ in range(recipe.NEWTON_SCHULZ_STEPS):
            gram = x @ _transposed(x)
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        x = _transposed(x) if rows > columns else x
        return math.sqrt(max(1, rows / columns)) * x.astype(gradient.dtype)


def _transposed(x: mx.array) -> mx.array:
    return x.swapaxes(-1, -2)
