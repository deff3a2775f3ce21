"""Runs the workloads that are made of parts, at sizes that take no time."""

import msgspec

from knobsweep.base.protocol import MESSAGE_PREFIX, Message, TrialSpec

TINY_MODEL = {
    "d_model": 16,
    "n_head": 2,
    "d_ff": 24,
    "n_prelude": 1,
    "experts": 8,
    "width": 12,
    "top_k": 2,
    "context_end": 32,
}
TINY_KNOBS = {"resident": 4, "chunk": 16, "passes": 2}


def machine_spec(folder, model=None, knobs=None, device="cpu", **workload):
    return TrialSpec(
        workload={"quick": True, **workload},
        model=TINY_MODEL | (model or {}),
        knobs=TINY_KNOBS | (knobs or {}),
        device=device,
        time_budget_s=0.01,
        trial_dir=str(folder),
    )


def only(parts, *kept):
    """What to skip so that only `kept` run."""
    return [part for part in parts if part not in kept]


def messages_in(output):
    lines = [line for line in output.splitlines() if line.startswith(MESSAGE_PREFIX)]
    return [msgspec.json.decode(line[len(MESSAGE_PREFIX) :], type=Message) for line in lines]


def cases_in(output):
    """By name, metric and x, which must identify them."""
    cases = [message.case for message in messages_in(output) if message.case]
    by_key = {(case.name, case.metric, case.x): case for case in cases}
    assert len(by_key) == len(cases)
    return by_key


def headlines(cases):
    return [case.name for case in cases.values() if case.role == "headline"]
