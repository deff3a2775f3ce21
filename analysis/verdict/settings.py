"""How one configuration's resolved config differs from another's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from knobsweep.analysis.records import Configuration

UNSET = "unset"
# These steer the sweep and the verdict, not what a trial does.
_STEERING_KEYS = {
    *("baseline", "repeats", "max_repeats", "seed", "verdict", "screen", "dry_run", "detach"),
    *("timeout_s", "stall_s", "retries", "max_log_mib", "log_copy"),
}

Settings = dict[str, str]


@dataclass(frozen=True)
class Change:
    """One key with two values."""

    key: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.key.removeprefix('knobs.')} {self.before} → {self.after}"


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config under dotted keys."""
    flat = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def trial_settings(configuration: Configuration) -> dict[str, Any]:
    """Every key that may bear on what a trial does."""
    config = configuration.config
    return flatten({key: value for key, value in config.items() if key not in _STEERING_KEYS})


def overridden(configuration: Configuration) -> Settings:
    """The overrides as a map from key to value."""
    pairs = (override.partition("=") for override in configuration.overrides)
    return {key.lstrip("+~"): value for key, _, value in pairs}


def varying(maps: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all the maps."""
    keys = dict.fromkeys(key for one in maps for key in one)
    first = maps[0] if maps else {}
    return [
        key for key in keys if any(one.get(key, UNSET) != first.get(key, UNSET) for one in maps)
    ]


def swept_settings(configurations: Sequence[Configuration]) -> list[Settings]:
    """For each configuration, the keys that tell it from the others, with values as text."""
    flat = [trial_settings(configuration) for configuration in configurations]
    columns = {key: [_text(one.get(key, UNSET)) for one in flat] for key in varying(flat)}
    typed = {key for configuration in configurations for key in overridden(configuration)}
    chosen = [key for key in columns if key.startswith("knobs.") or key in typed]

    def echoes_a_choice(key: str) -> bool:
        # `command: [train, "--lr=${knobs.lr}"]` changes with the knob, but is no second knob.
        return key not in chosen and any(
            all(part in whole for part, whole in zip(columns[other], columns[key], strict=True))
            for other in chosen
        )

    keys = [key for key in columns if not echoes_a_choice(key)]
    return [{key: columns[key][index] for key in keys} for index in range(len(flat))]


def changes(before: Settings, after: Settings) -> list[Change]:
    return [Change(key, before[key], value) for key, value in after.items() if before[key] != value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
