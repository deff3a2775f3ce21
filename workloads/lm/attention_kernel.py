"""Causal attention within a window, by the kernel that `knobs.attention` names."""

import contextlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from knobsweep.base.errors import Unavailable
from knobsweep.workloads.device import is_out_of_memory
from knobsweep.workloads.lm.settings import AttentionBackend

# Below this, a second call of the kernel costs more than the work that it skips.
MIN_SPLIT_WINDOW = 64

_SDPA_BACKENDS = {
    "math": SDPBackend.MATH,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


class AttentionKernel:
    """Shared by all layers. Query i sees keys i − window + 1 to i."""

    def __init__(
        self, backend: AttentionBackend, seq_len: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._backend = backend
        self._seq_len = seq_len
        self._device = device
        self._dtype = dtype
        self._flex: Callable[..., Any] | None = None
        # One for each window that is shorter than the sequence.
        self.masks: dict[int, Any] = {}

    def prepare(self, windows: set[int], head_size: int) -> None:
        """Build the masks and try the kernel, so that neither happens inside a timed step."""
        short = {window for window in windows if window < self._seq_len}
        if self._backend == "flex" or (
            self._backend == "auto" and short and self._has_flex(head_size)
        ):
            self._flex = torch.compile(flex_attention.flex_attention)
        for window in windows if self._backend == "flex" else short:
            self.masks[window] = self._block_mask(window) if self._flex else self._mask(window)
        if self._backend not in ("auto", "sdpa"):
            for window in windows:
                self._try(window, head_size)

    @property
    def description(self) -> str:
        if self._backend != "auto":
            return self._backend
        return "sdpa, flex in windows" if self._flex else "sdpa"

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
        """All are (batch, heads, seq_len, head_size)."""
        mask = self.masks.get(window)
        if self._flex and mask is not None:
            attended: Tensor = self._flex(q, k, v, block_mask=mask)
            return attended
        backend = _SDPA_BACKENDS.get(self._backend)
        with contextlib.nullcontext() if backend is None else sdpa_kernel(backend):
            if mask is None:
                return scaled_dot_product_attention(q, k, v, is_causal=True)
            if window < MIN_SPLIT_WINDOW:
                return scaled_dot_product_attention(q, k, v, mask)
            # The first `window` queries need no mask, so the kernel skips what they cannot see.
            early_q, late_q = torch.split(q, [window, self._seq_len - window], 2)
            early = scaled_dot_product_attention(
                early_q, k[:, :, :window], v[:, :, :window], is_causal=True
            )
            late = scaled_dot_product_attention(late_q, k, v, mask[window:])
            return torch.cat([early, late], 2)

    def _has_flex(self, head_size: int) -> bool:
        return (
            self._device.type == "cuda"
            and torch.cuda.get_device_capability(self._device) >= (8, 0)
            and head_size in (16, 32, 64, 128)
            and importlib.util.find_spec("triton") is not None
        )

    def _mask(self, window: int) -> Tensor:
        positions = torch.arange(self._seq_len, device=self._device)
        visible = is_visible(positions[:, None], positions, window)
        return torch.where(visible, 0.0, -torch.inf).to(self._dtype)

    def _block_mask(self, window: int) -> flex_attention.BlockMask:
        return flex_attention.create_block_mask(
            lambda _row, _head, query, key: is_visible(query, key, window),
            None,
            None,
            self._seq_len,
            self._seq_len,
            device=self._device,
        )

    def _try(self, window: int, head_size: int) -> None:
        shape = (1, 1, self._seq_len, head_size)
        x = torch.ones(shape, device=self._device, dtype=self._dtype, requires_grad=True)
        try:
            torch.autograd.grad(self(x, x, x, window).sum(), x)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            remedy = " or knobs.window_pattern=L" if window < self._seq_len else ""
            cause = str(error).partition("\n")[0]
            raise Unavailable(
                f"attention={self._backend} cannot run a window of {window} in {self._dtype} "
                f"here ({cause}). Try knobs.attention=auto{remedy}."
            ) from None


def is_visible(query: Tensor, key: Tensor, window: int) -> Tensor:
    return (key <= query) & (key > query - window)
