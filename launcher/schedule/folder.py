"""Creates the folder of a new sweep and freezes its plan there."""

import itertools
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from knobsweep import __version__
from knobsweep.base.errors import UserError
from knobsweep.base.sweep import paths
from knobsweep.base.sweep.records import Plan
from knobsweep.base.sweep.store import write_record
from knobsweep.base.user_path import user_path
from knobsweep.base.wording import resume_command
from knobsweep.launcher.project.freezing import freeze_new


class FolderTaken(UserError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"{folder} already holds a sweep, and nothing is overwritten. Choose another folder, "
            f"or go on with `{resume_command(folder)}`."
        )


def claim_folder(requested: str | None) -> Path:
    """Create the folder for a new sweep. The default is Hydra's: multirun/DATE/TIME."""
    try:
        if requested is not None:
            folder = user_path(requested)
            folder.mkdir(parents=True, exist_ok=True)
            return folder
        stamp = datetime.now().strftime("multirun/%Y-%m-%d/%H-%M-%S")
        for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
            folder = Path(stamp + suffix)
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise UserError(
            f"Cannot create {error.filename}: {error.strerror}. Choose another folder with "
            "hydra.sweep.dir=PATH."
        ) from None
    return folder


def begin_sweep(sweep_dir: Path, plan: Plan) -> list[str]:
    """Freeze the project, and store the plan. Return what the user should be warned of."""
    _require_free(sweep_dir)
    code, warnings = freeze_new(sweep_dir, plan)
    folders = {each.launch.cwd for each in plan.configurations if each.launch.command}
    codes = dict.fromkeys(sorted(folders), f"knobsweep:{__version__}\nproject:{code}")
    store_plan(sweep_dir, replace(plan, code=codes, warnings=plan.warnings + warnings))
    return warnings


def store_plan(sweep_dir: Path, plan: Plan) -> None:
    """The plan is written last, so a folder that has one is complete."""
    _require_free(sweep_dir)
    for stale in sweep_dir.glob(f"{paths.ROUNDS_DIR}/[0-9]*.json"):
        stale.unlink()
    write_record(sweep_dir / paths.PLAN_FILE, replace(plan, home=str(Path.home())))


def _require_free(sweep_dir: Path) -> None:
    ours = (paths.PLAN_FILE, paths.TRIALS_DIR, *paths.MATRIX_FILES)
    if any((sweep_dir / name).exists() for name in ours):
        raise FolderTaken(sweep_dir)
