"""Moves a sweep to another host, or back to this machine."""

import os
import secrets
import sys
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from knobsweep.base.errors import UserError
from knobsweep.base.interpreter import users_python
from knobsweep.base.sweep.location.mirror import Mirror, read_mirror
from knobsweep.base.sweep.location.moves import Move, moved_plan
from knobsweep.base.sweep.paths import PROJECT_DIR
from knobsweep.base.sweep.records import Plan, now
from knobsweep.base.sweep.store import read_plan, read_sweep
from knobsweep.launcher.project.freezing import note_new_machine, project_of
from knobsweep.launcher.project.frozen.manifest import (
    is_within,
    manifest_path,
    read_manifest,
    stored_tree,
)
from knobsweep.launcher.project.kinds import is_text
from knobsweep.launcher.project.listing import ignored_among
from knobsweep.launcher.remote.agent.server import Agent
from knobsweep.launcher.remote.mirroring import pull, push, remove_mirror, write_mirror
from knobsweep.launcher.remote.project import Tell, copy_project, places_on_host, roots_of
from knobsweep.launcher.remote.session import Session, open_session
from knobsweep.launcher.schedule.activity import activity_of
from knobsweep.launcher.schedule.moving import (
    find_move,
    folders_of,
    homes,
    is_out_of_place,
    move_sweep,
)


def new_mirror(session: Session, copies: dict[str, str]) -> Mirror:
    """Return the record for a sweep that is about to come to this host."""
    folders = {there: here for here, there in copies.items()}
    return Mirror(
        ssh=session.ssh,
        name=f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}",
        copies=copies,
        way_back=Move(
            folders=homes(session.greeting.home, str(Path.home())) | folders,
            python=sys.executable,
            trainer_python=users_python() or sys.executable,
        ),
        copied_at=now(),
        awaits_files=True,
    )


def hand_over(session: Session, sweep_dir: Path, revisions: Collection[str], tell: Tell) -> Mirror:
    """Copy a sweep and its project to a host, and make the folder here its mirror."""
    _require_stopped(sweep_dir, tell)
    to_here, plan = _way_here(sweep_dir), read_plan(sweep_dir)
    plan = moved_plan(plan, to_here)
    start, *trainer_dirs = [Path(each) for each in folders_of(plan)] or [Path.cwd()]
    config_dir = Path(plan.space.config_dir) if plan.space and plan.space.config_dir else None
    copies = places_on_host(roots_of(start, trainer_dirs, config_dir), session.folder)
    copy_project(session, copies, revisions, tell)
    tell(f"Handing {sweep_dir} over to {session.host}.")
    mirror, host = new_mirror(session, copies), session.greeting
    push(session, sweep_dir, mirror.name)
    _push_frozen_code(session, sweep_dir, mirror.name, plan)
    to_host = Move(
        folders=homes(plan.home, host.home) | copies,
        python=host.python,
        trainer_python=host.trainer_python,
    )
    session.ask(Agent.arrive, mirror.name, to_host.after(to_here))
    # Until the record of this move is copied here, the old host's paths need their way back too.
    earlier = to_here.folders if to_here else {}
    way_back = replace(mirror.way_back, folders=earlier | mirror.way_back.folders)
    mirror = replace(mirror, way_back=way_back, is_live=False)
    write_mirror(sweep_dir, mirror)
    pull(session, sweep_dir, mirror.name)
    return read_mirror(sweep_dir) or mirror


def bring_home(sweep_dir: Path, tell: Tell) -> None:
    """Make a mirror an ordinary sweep, which goes on on this machine."""
    _require_stopped(sweep_dir, tell)
    if move := _way_here(sweep_dir):
        move_sweep(sweep_dir, move)
    note_new_machine(sweep_dir)
    remove_mirror(sweep_dir)


def _push_frozen_code(session: Session, sweep_dir: Path, name: str, plan: Plan) -> None:
    """Send the code and configs as they were at the sweep's start, less what git ignores."""
    manifest, folder = read_manifest(sweep_dir), sweep_dir.resolve() / PROJECT_DIR
    root = next(filter(None, (project_of(each.launch) for each in plan.configurations)), None)
    if not (manifest and root):
        return
    stored = (path for path, _ in manifest.copied_files() if is_within(path, manifest.project))
    texts = {os.path.relpath(p, manifest.project): p for p in stored if is_text(Path(p).name)}
    ignored = ignored_among(Path(root), texts)
    files = [
        Path(stored_tree(sweep_dir) + path) for key, path in texts.items() if key not in ignored
    ]
    names = [".gitignore", manifest_path(sweep_dir).name]
    names += [str(path.relative_to(folder)) for path in files if path.exists()]
    target = f"{session.sweep_dir(name)}/{PROJECT_DIR}"
    session.connection.upload_listed(folder, map(os.fsencode, names), target)


def _way_here(sweep_dir: Path) -> Move | None:
    """From the paths in the sweep's records to this machine's, though the project has moved."""
    mirror, plan = read_mirror(sweep_dir), read_plan(sweep_dir)
    way_back = mirror.way_back if mirror else None
    found = find_move(plan, sweep_dir) if is_out_of_place(plan) else None
    return found.after(way_back) if found else way_back


def _require_stopped(sweep_dir: Path, tell: Tell) -> None:
    """Refuse a sweep that is still running. Fetch what its old host has finished."""
    mirror = read_mirror(sweep_dir)
    if mirror is None:
        is_live = activity_of(read_sweep(sweep_dir)).is_running
    elif not mirror.is_live:
        return
    else:
        try:
            with open_session(mirror.ssh, False, tell) as old:
                is_live = pull(old, sweep_dir, mirror.name).is_live
        except UserError:
            tell(
                f"Warning: {mirror.ssh.host} does not answer, so the sweep goes on from what was "
                "copied here. If that machine is still up, it is still running the sweep."
            )
            return
    if is_live:
        place = mirror.ssh.host if mirror else "this machine"
        raise UserError(
            f"{sweep_dir} is still running on {place}. Stop it with `knobsweep cancel` first."
        )
