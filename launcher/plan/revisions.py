"""Names the commit that a launch runs in place of the working tree."""

import functools
import hashlib
import os

import msgspec

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.records import Launch, Revision
from knobsweep.launcher.host.git import commit_named, git_line
from knobsweep.launcher.project.frozen.repository import require_own_build


def at_revision(launch: Launch, name: str) -> Launch:
    revision = _resolve(launch.cwd, name)
    # First on the path, or an installed package would stand in for the revision's.
    given = launch.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    python_path = [revision.repository, f"{revision.repository}/src", *filter(None, [given])]
    env = launch.env | {"PYTHONPATH": os.pathsep.join(python_path)}
    return msgspec.structs.replace(launch, env=env, revision=revision)


def alias_ref(name: str) -> str:
    """The ref that stands for a name such as `HEAD~1` on an SSH host, which has no history."""
    return f"refs/knobsweep/names/{hashlib.sha256(os.fsencode(name)).hexdigest()}"


@functools.cache
def _resolve(cwd: str, name: str) -> Revision:
    repository = git_line(cwd, "rev-parse", "--show-toplevel")
    if repository is None:
        raise UserError(f"workload.revision needs a git repository, and {cwd} is not in one.")
    commit = commit_named(cwd, alias_ref(name)) or commit_named(cwd, name)
    if commit is None:
        raise UserError(f"{repository} has no revision '{name}'. Name a branch, tag or commit.")
    revision = Revision(repository=repository, commit=commit)
    require_own_build(revision, name)
    return revision
