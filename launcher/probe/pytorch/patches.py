"""Every change that the probe makes to torch. Each wraps one function, and passes all calls on.

Hooks would be the public way, but global ones break compiled graphs, and those on a module are
pickled with it. A wrapper that Dynamo skips leaves no trace in either.
"""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils.data import dataloader

from ..imports import ImportWatcher
from ..journal import Journal
from .facts import TORCH_VERSION
from .knobs import Autocast, make_knobs
from .orders import Orders
from .survey import Survey
from .tap import FAILED, Tap

Function = Callable[..., Any]

# The code of each wrapper.
_WRAPPERS: set[object] = set()
# Sets what Dynamo runs for each new frame, and returns what it ran before.
_set_eval_frame: Function = torch._C._dynamo.eval_frame.set_eval_frame


class _Probe:
    """What the wrappers share."""

    journal: Journal
    tap: Tap
    is_off = False


def _is_tracing() -> bool:
    """Stands in for the function that Dynamo reads as true while it traces."""
    return False


def install(journal: Journal, imports: ImportWatcher) -> None:
    global _is_tracing
    _is_tracing = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", _is_tracing)
    orders = Orders.from_environment()
    survey = Survey(journal, make_knobs(orders.knobs))
    _Probe.journal, _Probe.tap = journal, Tap(journal, survey)

    def after_fork() -> None:
        # A loader's worker trains nothing. Any other child may be the trainer.
        _Probe.is_off |= _Probe.tap.is_loading_data
        optimizers = list(_Probe.tap.recorder.optimizers.values())
        _Probe.tap = Tap(journal, survey)
        for optimizer in optimizers:
            _Probe.tap.add_optimizer(optimizer)

    os.register_at_fork(after_in_child=after_fork)
    _watch_exit()
    imports.after("torch._dynamo", _hide_from_dynamo)
    imports.after("safetensors.torch", _watch_safetensors)

    _watch_modules(survey)
    begin_backward = _watch_again if TORCH_VERSION < (2, 2) else Tap.begin_backward
    _watch(torch.autograd, "backward", begin_backward, Tap.end_backward)
    _watch(torch.nn.Module, "zero_grad", Tap.begin_clearing, Tap.end_update)
    _watch(torch, "save", Tap.begin_saving, Tap.end_phase)
    _watch(dataloader.DataLoader, "__iter__", Tap.begin_loading, Tap.end_iterator)
    _watch(dataloader._BaseDataLoaderIter, "__next__", Tap.begin_loading, Tap.end_batch)
    _after_init(torch.optim.Optimizer, _watch_optimizer)
    _after_init(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), _watch_scaler)
    _after_init(torch.distributions.Distribution, Tap.see_distribution)
    for knob in survey.knobs.values():
        knob.at_import()
    if orders.seed is not None:
        from .seeding import reseed

        reseed(orders.seed, imports)


def _safely(action: Function, *args: Any) -> Any:
    """Call a method of the tap, unseen by Dynamo, and let no error of ours out."""
    if _Probe.is_off:
        return None
    compiler = _set_eval_frame(None)
    try:
        _Probe.tap.is_in_compiled_code = compiler is not None
        return action(_Probe.tap, *args)
    except Exception as error:
        _Probe.journal.step_aside(f"it failed in {action.__name__} ({error!r})")
        return None
    finally:
        if _Probe.journal.has_stepped_aside:
            _Probe.is_off = _Probe.tap.ignores_modules = True
        _set_eval_frame(compiler)


def _put(owner: Any, name: str, wrapper: Any) -> None:
    if inspect.ismodule(owner):
        # Where pickle looks for it.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    setattr(owner, name, wrapper)
    _WRAPPERS.add(wrapper.__code__)


def _watch(owner: Any, name: str, begin: Function, end: Function) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing() or (token := _safely(begin, args, kwargs)) is None:
            return original(*args, **kwargs)
        result = FAILED
        try:
            result = original(*args, **kwargs)
        finally:
            _safely(end, token, result)
        if _Probe.tap.must_stop and not _Probe.is_off:
            _Probe.is_off = True
            # KeyboardInterrupt makes Lightning exit with 1, and many trainers catch it and go on.
            raise SystemExit(0)
        return result

    # Whoever takes one wrapper off, as old versions of Dynamo do, gets what they would without us.
    watched.__wrapped__ = getattr(original, "__wrapped__", original)
    _put(owner, name, watched)


def _watch_modules(survey: Survey) -> None:
    """As `_watch`, with a short way through for the layers inside a model."""
    original = outermost = torch.nn.Module.__call__
    if isinstance(autocast := survey.knobs.get("autocast"), Autocast) and autocast.value:
        outermost = functools.partial(autocast.run, original)

    @functools.wraps(original)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing() or _Probe.tap.ignores_modules:
            return original(self, *args, **kwargs)
        if (token := _safely(Tap.begin_forward, self, args, kwargs)) is None:
            return original(self, *args, **kwargs)
        output = FAILED
        try:
            output = outermost(self, *args, **kwargs)
        finally:
            _safely(Tap.end_forward, token, output)
        return output

    _put(torch.nn.Module, "__call__", call)


def _watch_exit() -> None:
    """A child of multiprocessing ends with `os._exit`, which runs no exit handler."""
    original = os._exit

    def _exit(status: int) -> NoReturn:
        _safely(Tap.finish)
        original(status)

    atexit.register(_safely, Tap.finish)
    _put(os, "_exit", _exit)


def _after_init(kind: Any, action: Function) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not _is_tracing():
            _safely(action, self)

    _put(kind, "__init__", init)


def _watch_once(kind: Any, name: str, begin: Function, end: Function) -> None:
    if getattr(getattr(kind, name), "__code__", None) not in _WRAPPERS:
        _watch(kind, name, begin, end)


def _watch_optimizer(tap: Tap, optimizer: Any) -> None:
    tap.add_optimizer(optimizer)
    _watch_once(type(optimizer), "step", Tap.begin_update, Tap.end_update)


def _watch_again(tap: Tap, *call: Any) -> Any:
    """In torch 2.0 and 2.1, Dynamo unwraps every optimizer's `step` when it first runs."""
    for optimizer in tap.recorder.optimizers.values():
        _watch_once(type(optimizer), "step", Tap.begin_update, Tap.end_update)
    return tap.begin_backward(*call)


def _watch_scaler(_tap: Tap, scaler: Any) -> None:
    _watch_once(type(scaler), "scale", Tap.begin_scaling, Tap.end_scaling)
    _watch_once(type(scaler), "step", Tap.begin_scaled_update, Tap.end_update)


def _watch_safetensors() -> None:
    _watch(sys.modules["safetensors.torch"], "save_file", Tap.begin_saving, Tap.end_phase)


def _hide_from_dynamo() -> None:
    """After a graph break, Dynamo would compile our frames. It still compiles those they call."""
    global _is_tracing
    dynamo = sys.modules["torch._dynamo"]
    if _is_tracing.__module__ == __name__:
        _is_tracing = dynamo.is_compiling
    for code in (*_WRAPPERS, _safely.__code__, _Probe.tap.gradient_hook(None).__code__):
        dynamo.eval_frame.skip_code(code)
