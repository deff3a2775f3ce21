"""Gives the frozen project git metadata of its own, and exports commits."""

import os
import re
from pathlib import Path

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.records import Revision
from knobsweep.base.wording import listed
from knobsweep.launcher.host.git import commit_named, git, git_line, git_names
from knobsweep.launcher.project.frozen.manifest import GitState
from knobsweep.launcher.project.kinds import is_compiled_source
from knobsweep.launcher.project.listing import are_sweep_entries, is_environment

_BUILD = re.compile(r"\.(so(\.[\d.]+)?|pyd|dylib|o|a|jar|class|cubin|fatbin)$")
_EXECUTABLE_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")
_CONFIG = """\
[core]
repositoryformatversion = {version}
checkStat = minimal
trustctime = false
[extensions]
{hash_line}
[lfs]
storage = "{lfs}"
"""


def git_state(folder: str) -> GitState | None:
    commit = commit_named(folder, "HEAD")
    changes = commit and git_line(folder, "status", "--porcelain", "--untracked-files=no")
    return GitState(commit, bool(changes)) if commit else None


def write_metadata(repository: str, target: Path) -> None:
    """Make `target/.git`, which borrows the repository's objects, and has no stash or log.

    A trainer can then ask for its commit, and cannot change the user's repository.
    """
    asked = ("--absolute-git-dir", "--git-common-dir", "--show-object-format")
    answer = git_line(repository, "rev-parse", *asked)
    metadata = target / ".git"
    (metadata / "refs").mkdir(parents=True, exist_ok=True)
    if answer is None:
        return
    own, common, hash_name = answer.split("\n")
    common = os.path.join(repository, common)
    is_usual = hash_name == "sha1"
    config = _CONFIG.format(
        version=int(not is_usual),
        hash_line="" if is_usual else f"objectformat = {hash_name}",
        lfs=re.sub(r'["\\]', r"\\\g<0>", f"{common}/lfs"),
    )
    if origin := git_line(repository, "config", "remote.origin.url"):
        config += f'[remote "origin"]\nurl = {re.sub(r"(?<=://)[^/]*@", "", origin)}\n'
    refs = (
        "for-each-ref",
        "--format=%(objectname) %(refname)",
        "refs/heads",
        "refs/tags",
        "refs/replace",
    )
    files = {
        "config": os.fsencode(config),
        "objects/info/alternates": os.fsencode(f"{common}/objects\n"),
        "packed-refs": git(repository, *refs) or b"",
    }
    for path in (Path(own, "HEAD"), Path(own, "index"), Path(common, "shallow")):
        if path.is_file():
            files[path.name] = path.read_bytes()
    for name, data in files.items():
        (metadata / name).parent.mkdir(parents=True, exist_ok=True)
        (metadata / name).write_bytes(data)


def export(revision: Revision, target: Path) -> None:
    """Check the commit out into the empty folder `target`."""
    write_metadata(revision.repository, target)
    (target / ".git" / "index").unlink(missing_ok=True)
    (target / ".git" / "HEAD").write_text(f"{revision.commit}\n")
    if git(str(target), "--git-dir=.git", "read-tree", "--reset", "-u", revision.commit) is None:
        raise UserError(f"{revision.repository} has no commit {revision.commit}. Fetch it again.")


def tracked_files(repository: str, commit: str | None) -> set[str]:
    """The files that git tracks now, and those that it tracked at `commit`."""
    then = git_names(repository, "ls-tree", "-r", "-z", "--name-only", commit) if commit else []
    return {f"{repository}/{name}" for name in [*git_names(repository, "ls-files", "-z"), *then]}


def require_own_build(revision: Revision, name: str) -> None:
    """Refuse a revision that would run what was compiled, or checked out, for another."""
    repository = revision.repository
    changes = git_names(repository, "diff", "--raw", "-z", "--no-renames", revision.commit)
    changed = dict(zip(changes[1::2], changes[::2], strict=True))
    remedy = "Or give each its own checkout, and sweep workload.cwd=ONE,OTHER."
    if modules := [path for path, modes in changed.items() if modes.startswith(":160000")]:
        raise UserError(
            f"Revision {name} has another commit of the submodule {modules[0]} than the one that "
            f"is checked out, which it would run. Choose revisions that agree on it. {remedy}"
        )
    sources = [path for path in changed if is_compiled_source(Path(path).name)]
    if sources and (build := _a_build_in(repository)):
        raise UserError(
            f"Revision {name} differs from the working tree in {listed(sources)}, but would run "
            f"the working tree's build, {build}. Delete the build, and let the command make it, "
            f"as in `sh -c 'make && python train.py \"$@\"' --`. {remedy}"
        )


def _a_build_in(repository: str) -> str | None:
    """Name a compiled file that git does not track."""
    for untracked in git_names(repository, "ls-files", "-z", "--others", "--directory"):
        top = Path(repository, untracked)
        found = [top]
        for folder, folders, files in os.walk(top):
            if is_environment([*folders, *files]) or are_sweep_entries([*folders, *files]):
                folders.clear()
            else:
                found += [Path(folder, name) for name in files]
        if builds := [path for path in found if _is_build(path)]:
            return str(builds[0].relative_to(repository))
    return None


def _is_build(path: Path) -> bool:
    if path.suffix or not (path.is_file() and os.access(path, os.R_OK | os.X_OK)):
        return bool(_BUILD.search(path.name))
    with path.open("rb") as file:
        return file.read(4) in _EXECUTABLE_STARTS
