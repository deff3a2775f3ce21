"""Builds the plan of a sweep, and refuses one that makes no sense before anything starts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from knobsweep.base.duration import parse_duration
from knobsweep.base.errors import UserError, suggest
from knobsweep.base.protocol import DeviceType
from knobsweep.base.sweep.baseline import baseline_index, is_named
from knobsweep.base.sweep.records import Budget, Configuration, Plan, now
from knobsweep.base.sweep.settings import DRAWING_SEARCHES, SweepSettings, require_within_limit
from knobsweep.base.sweep.space import TYPED_WORD, Axis, Choice
from knobsweep.base.wording import short_name
from knobsweep.launcher.compose.axes import COMBINATION_KEY
from knobsweep.launcher.compose.grid import Cell, Grid
from knobsweep.launcher.compose.point import Point
from knobsweep.launcher.compose.schema import Config
from knobsweep.launcher.plan.configuration import Freezer
from knobsweep.launcher.plan.naming import folder_name, name_in_search
from knobsweep.launcher.plan.secrets import guess_warnings
from knobsweep.launcher.plan.warnings import Frozen, plan_warnings

# Of each key, this many values are tried out before a search starts.
_VALUES_CHECKED = 12


@dataclass(frozen=True)
class Proposal:
    """A plan that is not stored yet."""

    plan: Plan
    settings: SweepSettings
    # Where the user wants the sweep, if anywhere.
    folder: str | None
    # Variables that the plan leaves out. The driver's environment must have them.
    secrets: dict[str, str]
    # How many configurations there are, to run or to choose from.
    size: int


def propose(grid: Grid, argv: list[str], local_device: Callable[[], DeviceType]) -> Proposal:
    """Plan a sweep. `local_device` says what `device: auto` means where it runs."""
    freezer = Freezer(local_device)
    first = grid.point(grid.choices_at(grid.first_cell({})))
    settings = first.config
    _refuse_conflicting_keys(settings, grid.multirun)
    if settings.search != "auto":
        refuse_intervals(grid.axes)
    is_drawn = settings.search in DRAWING_SEARCHES
    if is_drawn:
        grid, frozen = _sample_of_space(grid, freezer, settings.baseline)
    else:
        rounds = _repeats(settings, grid.multirun, settings.workload.predicted)
        require_within_limit(grid.size * (settings.max_repeats if rounds == "auto" else rounds))
        frozen = freeze_all(grid, grid, freezer)
    configurations = _with_baselines([each for _, each in frozen], settings.baseline)
    space, secrets = grid.space(), grid.composer.secrets
    warnings = [*grid.warnings, *freezer.warnings, *plan_warnings(frozen, freezer.idle_knobs)]
    warnings += guess_warnings(secrets.values)
    flag = f"{TYPED_WORD}="
    plan = Plan(
        created_at=now(),
        argv=[secrets.shown(word) for word in argv if not word.startswith(flag)],
        app_command=[secrets.shown(x.removeprefix(flag)) for x in argv if x.startswith(flag)],
        repeats=_repeats(settings, grid.multirun, all(c.predicted for c in configurations)),
        max_repeats=settings.max_repeats,
        seed=settings.seed,
        seeds=settings.seeds,
        search=settings.search,
        budget=Budget(
            seconds=None if settings.budget is None else parse_duration(settings.budget, "budget"),
            trials=settings.max_trials,
        ),
        max_disk_gb=settings.max_disk_gb,
        space=msgspec.structs.replace(space, size=grid.size, templates=freezer.templates),
        configurations=configurations,
        warnings=list(dict.fromkeys(warnings)),
    )
    if is_drawn:
        # The rest of the sample has served to check the knobs. The search chooses for itself.
        if not configurations[0].is_baseline:
            raise UserError("A search needs its baseline named by its values: baseline=KEY=VALUE.")
        cell = list(_baseline_cell(grid, settings.baseline))
        name = name_in_search(configurations[0].name, configurations[0].name, plan.search)
        baseline = msgspec.structs.replace(configurations[0], cell=cell, name=name)
        baseline = msgspec.structs.replace(baseline, id=folder_name(0, name))
        plan = msgspec.structs.replace(plan, configurations=[baseline])
    return Proposal(plan, settings, first.folder, secrets.values, grid.size)


def refuse_intervals(axes: Iterable[Axis]) -> None:
    if interval := next((axis for axis in axes if axis.is_interval), None):
        raise UserError(
            f"'{interval.line}' has no end of values. List them, use range(start,stop,step), or "
            "start a search with search=auto."
        )


def identify(
    configurations: list[Configuration], earlier: Sequence[Configuration] = ()
) -> list[Configuration]:
    """Give each an id after those of `earlier`, and the variables that it must not inherit."""
    # What one configuration sets must not reach another from the user's shell.
    variables = {name for each in configurations for name in each.launch.env}
    variables.update(*([*each.launch.env, *each.launch.unset_env] for each in earlier))
    variables -= {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}
    identified = []
    for index, each in enumerate(configurations, start=len(earlier)):
        unset_env = sorted(variables.union(each.launch.unset_env) - set(each.launch.env))
        launch = msgspec.structs.replace(each.launch, unset_env=unset_env)
        identified.append(
            msgspec.structs.replace(each, id=folder_name(index, each.name), launch=launch)
        )
    return identified


def freeze_choices(
    grid: Grid, choices: list[Choice], freezer: Freezer
) -> tuple[Point, Configuration]:
    point = grid.point(choices)
    if _takes_gpu_model(point, freezer):
        point = grid.point(grid.on_gpu(choices))
    return point, freezer.freeze(point)


def as_run(grid: Grid, freezer: Freezer, choices: list[Choice]) -> list[Choice]:
    """Return the choices with those that the device decides."""
    return grid.on_gpu(choices) if _takes_gpu_model(grid.point(choices), freezer) else choices


def _takes_gpu_model(point: Point, freezer: Freezer) -> bool:
    return bool(point.config.workload.gpu_models) and freezer.device_of(point.config) == "cuda"


def _sample_of_space(grid: Grid, freezer: Freezer, wanted: str | None) -> tuple[Grid, Frozen]:
    """Freeze the baseline, and a point for each value, so that a mistake is refused at once.

    The grid comes back without the options that a pattern matched in vain.
    """
    for axis in grid.axes:
        if len(axis.choices) > 1 and axis.key in ("hardware", "model", "workload"):
            raise UserError(f"A search is for one {axis.key}. Give it one value.")
    cells = [_baseline_cell(grid, wanted)]
    for index, length in enumerate(grid.shape):
        places = range(length) if grid.axes[index].is_glob else _spread_over(length)
        cells += filter(None, (grid.first_cell({index: place}) for place in places))
    frozen = freeze_all(grid, map(grid.choices_at, dict.fromkeys(cells)), freezer)
    usable = {line for point, _ in frozen for line in point.overrides}
    axes = [
        msgspec.structs.replace(axis, choices=[c for c in axis.choices if c.line in usable])
        if axis.is_glob
        else axis
        for axis in grid.axes
    ]
    narrowed = grid.with_axes(axes) if axes != grid.axes else grid
    narrowed.warnings = grid.warnings
    return narrowed, frozen


def _baseline_cell(grid: Grid, wanted: str | None) -> Cell:
    """Find the baseline of a grid that is too large to list, as `baseline_index` would."""
    fixed = {}
    for part in wanted.split(",") if wanted else ["knobs=baseline"]:
        for index, axis in enumerate(grid.axes):
            keys = (axis.key, axis.key.removeprefix("knobs."), axis.key.rpartition(".")[2])
            for place, choice in enumerate(axis.choices):
                texts = (choice.text, str(choice.value))
                spellings = [f"{key}={text}" for key in keys for text in texts]
                is_bare = axis.key in ("knobs", COMBINATION_KEY) and part in texts
                if len(axis.choices) > 1 and (is_bare or part.lstrip("+") in spellings):
                    fixed[index] = place
    cell = grid.first_cell(fixed) or (None if wanted else grid.first_cell({}))
    if cell is None:
        raise UserError(f"baseline={wanted} is not in this sweep: `where` leaves it out.")
    return cell


def _spread_over(length: int) -> list[int]:
    return [round(step * (length - 1) / (_VALUES_CHECKED - 1)) for step in range(_VALUES_CHECKED)]


def _repeats(config: Config, multirun: bool, is_predicted: bool) -> int | Literal["auto"]:
    return config.repeats or len(config.seeds) or (3 if multirun and not is_predicted else 1)


def freeze_all(grid: Grid, points: Iterable[list[Choice]], freezer: Freezer) -> Frozen:
    """Freeze the points, without those that a pattern matched and that cannot be used."""
    frozen: Frozen = []
    left_out: dict[str, UserError | None] = {}
    for choices in points:
        globbed = grid.globbed_built_ins(choices)
        try:
            if any(_is_for_another_workload(grid, choices, choice.key) for choice in globbed):
                left_out |= dict.fromkeys(choice.line for choice in globbed)
                continue
            frozen.append(freeze_choices(grid, choices, freezer))
        except UserError as error:
            if not globbed:
                raise
            left_out |= dict.fromkeys((choice.line for choice in globbed), error)
    if not frozen:
        causes = filter(None, left_out.values())
        raise next(causes, UserError("The pattern matches no option that this workload can use."))
    if unused := sorted(set(left_out) - {line for point, _ in frozen for line in point.overrides}):
        freezer.warnings.append(f"Left out, as not meant for this workload: {', '.join(unused)}.")
    return frozen


def _is_for_another_workload(grid: Grid, choices: list[Choice], group: str) -> bool:
    """Whether a built-in option that `glob` matched sets nothing that this workload takes."""
    point = grid.point(choices)
    workload = point.config.workload
    if point.options.get(group) == "none":
        return True
    if group != "knobs" or workload.check or set(point.config.knobs) <= set(workload.knobs):
        return False
    return grid.has_users_options(group)


def _refuse_conflicting_keys(first: Config, multirun: bool) -> None:
    if first.search in DRAWING_SEARCHES:
        search = f"search={first.search}"
        if first.budget is None and first.max_trials is None:
            raise UserError(f"{search} needs a limit. Add budget=2h or max_trials=60.")
        if not multirun or first.workload.predicted:
            raise UserError(f"{search} chooses among measured runs. Add -m and the knobs to sweep.")
    if first.log_copy and (multirun or first.repeats not in (None, 1)):
        raise UserError("log_copy holds the log of one trial. Drop it, or -m and repeats.")


def _with_baselines(configurations: list[Configuration], wanted: str | None) -> list[Configuration]:
    groups: dict[tuple[str, str, str], list[Configuration]] = {}
    for each in configurations:
        groups.setdefault(each.group, []).append(each)
    baselines = {}
    for group, members in groups.items():
        baselines[group] = baseline = members[baseline_index(members, wanted)]
        if wanted is not None and not is_named(baseline, wanted):
            names = [each.name for each in members[:30]]
            raise UserError(f"baseline={wanted} is not in this sweep. {suggest(wanted, names)}")
    return identify(
        [
            msgspec.structs.replace(
                each,
                name=short_name(each.name, baselines[each.group].name),
                is_baseline=each is baselines[each.group],
            )
            for each in configurations
        ]
    )
