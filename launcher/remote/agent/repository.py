"""The repository of a project's copy, which holds only the commits that sweeps have needed."""

import re
import shutil
from pathlib import Path

from knobsweep.base.errors import UserError
from knobsweep.launcher.host.git import commit_named, git, git_line
from knobsweep.launcher.plan.revisions import alias_ref
from knobsweep.launcher.remote.agent.messages import Commits


def known_commits(copy: Path, commits: list[str]) -> list[str] | None:
    """Return those that it has, and its HEAD. None if the host has no git."""
    if not shutil.which("git"):
        return None
    names = [*commits, "HEAD"] if (copy / ".git").exists() else []
    return [found for name in names if (found := commit_named(str(copy), name))]


def add_commits(copy: Path, commits: Commits, pack: Path) -> None:
    """Add the objects in `pack`, and make HEAD the client's. No file of the copy changes."""

    def run(*arguments: str, given: bytes = b"") -> str:
        output = git(str(copy), *arguments, given=given)
        if output is None:
            raise UserError(f"`git {arguments[0]}` failed in {copy}. Mend or remove its .git.")
        return output.decode().strip()

    wanted = {commits.head, *commits.named.values()}
    if not (copy / ".git").exists():
        run("init", "--template=")
    if pack.exists():
        run("index-pack", str(pack.replace(copy / f".git/objects/pack/{pack.parent.name}.pack")))
    shallow = copy / ".git/shallow"
    ends = {*wanted, *commits.shallow, *(shallow.read_text().split() if shallow.exists() else ())}
    ends = {each for each in ends if not _has_parents(copy, each)}
    shallow.write_text("".join(f"{commit}\n" for commit in sorted(ends)))
    if not ends:
        shallow.unlink()
    refs = {alias_ref(name): commit for name, commit in commits.named.items()}
    # A commit that was made here stays within reach when HEAD moves on.
    refs |= {f"refs/knobsweep/kept/{each}": each for each in known_commits(copy, [*wanted]) or ()}
    empty = run("hash-object", "-w", "--stdin")
    refs |= {f"refs/replace/{blob}": empty for _, blob in commits.withheld if blob != empty}
    run(
        "update-ref",
        "--stdin",
        given="".join(f"update {k} {v}\n" for k, v in refs.items()).encode(),
    )
    if commit_named(str(copy), "HEAD") != commits.head:
        run("update-ref", "--no-deref", "HEAD", commits.head)
        run("read-tree", "HEAD")
    # Or the copy would count as changed for lack of them.
    tracked = set((git(str(copy), "ls-files", "-z") or b"").split(b"\0"))
    absent = tracked.intersection(path for path, _ in commits.withheld)
    run("update-index", "--skip-worktree", "-z", "--stdin", given=b"\0".join(absent))


def _has_parents(copy: Path, commit: str) -> bool:
    """Whether all its parents are here. Asked of the object itself, since git hides them."""
    header = (git_line(str(copy), "cat-file", "commit", commit) or "").partition("\n\n")[0]
    parents = re.findall(r"(?m)^parent (\w+)$", header)
    return set(parents) <= set(known_commits(copy, parents) or ())
