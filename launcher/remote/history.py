"""Packs the commits that a sweep needs on its host: without their ancestors, and their secrets."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from knobsweep.base.errors import UserError
from knobsweep.launcher.host.git import commit_named, git, git_line
from knobsweep.launcher.project.secret_files import is_secret_content
from knobsweep.launcher.remote.agent.messages import Commits


def commits_of(root: Path, revisions: Iterable[str], with_history: bool) -> Commits | None:
    """None unless the folder is a repository that has a commit."""

    if not ((root / ".git").exists() and (head := commit_named(str(root), "HEAD"))):
        return None
    # Planning on the host reports a name that no repository knows.
    named = {name: found for name in revisions if (found := commit_named(str(root), name))}
    shallow = root / (git_line(str(root), "rev-parse", "--git-path", "shallow") or "")
    ends = shallow.read_text().split() if with_history and shallow.is_file() else []
    return Commits(head=head, named=named, has_history=with_history, shallow=ends)


def write_pack(root: Path, commits: Commits, known: Collection[str], pack: Path) -> None:
    """Write what a host with the `known` commits lacks, and note in `commits` what is withheld."""
    wanted = {commits.head, *commits.named.values()}
    if commits.has_history:
        objects = _objects(root, *wanted)
    elif wanted := wanted.difference(known):
        commits.withheld = sorted({each for commit in wanted for each in _secrets(root, commit)})
        objects = _objects(root, "--no-walk", *wanted) - {blob for _, blob in commits.withheld}
        # One at a time, since a commit that was made on the host is unknown here.
        for commit in known:
            objects -= _objects(root, "--no-walk", commit)
    else:
        return
    # git adds the pack's hash to its name.
    name = git(str(root), "pack-objects", str(pack), given="\n".join([*objects, ""]).encode())
    if name is None:
        raise UserError(f"git cannot read the commits of {root}. Check it with `git fsck`.")
    Path(f"{pack}-{name.decode().strip()}.pack").rename(pack)


def _objects(root: Path, *arguments: str) -> set[str]:
    listed = git_line(str(root), "rev-list", "--objects", "--no-object-names", *arguments)
    return set((listed or "").split())


def _secrets(root: Path, commit: str) -> Iterator[tuple[bytes, str]]:
    """Yield the path of each secret file in a commit, with the id of its content."""
    found = git(str(root), "grep", "-lzI", "-e", "PRIVATE KEY", commit) or b""
    suspects = {each.partition(b":")[2] for each in found.split(b"\0")}
    tree = git(str(root), "ls-tree", "-rz", commit) or b""
    for blob, path in re.findall(rb"\d+ blob (\w+)\t([^\0]+)\0", tree):
        content = git(str(root), "cat-file", "blob", blob.decode()) if path in suspects else b""
        if is_secret_content(os.fsdecode(path), content or b""):
            yield path, blob.decode()
