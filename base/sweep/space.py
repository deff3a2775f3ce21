"""What a sweep was composed from, kept so that more configurations can be made later."""

from typing import Any

import msgspec

# With this flag, a Hydra app hands on each word of the command that its user typed.
TYPED_WORD = "--app-word"


class Choice(msgspec.Struct, frozen=True):
    """One key with one value."""

    key: str
    value: Any
    # As it would be typed.
    line: str

    @property
    def text(self) -> str:
        return self.line.partition("=")[2]


class Axis(msgspec.Struct, frozen=True, omit_defaults=True):
    """One override: a key, and each value that it takes."""

    key: str
    choices: list[Choice]
    line: str
    is_sweep: bool = False
    is_comma_list: bool = False
    is_glob: bool = False
    # Its choices then stand for all the numbers between the least and the greatest.
    is_interval: bool = False


class Composition(msgspec.Struct, frozen=True):
    """The config files, merged for one choice of group options. Nothing is resolved yet."""

    values: dict[str, Any]
    # The option chosen in each config group.
    options: dict[str, str]


class Client(msgspec.Struct, frozen=True, kw_only=True):
    """The user's machine, as a sweep sees it that runs on an SSH host on that user's behalf."""

    # The sweep's folder on the host, which the client mirrors.
    sweep_dir: str
    # The client's folders, each with its copy on the host.
    folders: dict[str, str]
    # The host's own interpreter, for a trainer that names none.
    trainer_python: str
    # The config keys that the client sees to itself, with the values that they have on the host.
    keys: dict[str, Any] = {}


class Space(msgspec.Struct, frozen=True, kw_only=True):
    """The overrides and the config files of a sweep, as they were at its start."""

    # The folder that relative paths start from.
    cwd: str
    # The interpreter of the user's own environment, if knobsweep was installed apart from it.
    users_python: str | None = None
    config_dir: str | None = None
    config_name: str = "config"
    axes: list[Axis]
    # By the overrides that choose group options, joined with line breaks.
    compositions: dict[str, Composition]
    # Whether each key names a config group.
    is_group: dict[str, bool]
    # The text of each of `workload.templates`, by its path.
    templates: dict[str, str] = {}
    # How many configurations `where` keeps.
    size: int | None = None
    # `read_plan` fills it in on the host, since each host that the sweep comes to has its own.
    client: Client | None = None
