"""Turns what ssh, rsync and pip print when they fail into one message with a remedy."""

import re
import shlex
from pathlib import Path

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.location.mirror import Ssh

_DISK_FULL = re.compile("No space left on device|Disk quota exceeded")
# ssh keeps this exit code for its own errors, and rsync passes it on.
_SSH_ERROR = 255
_RSYNC_LOST_ITS_PEER = re.compile(r"rsync error: .* \(code (10|12|30|35)\)")
_CONSEQUENCE = re.compile(
    "rsync error|rsync: connection unexp|kex_exchange_identification|Connection closed by UNKNOWN"
)


class Unreachable(UserError):
    """The host does not answer. It may do so later."""


class DiskFull(UserError):
    def __init__(self, ssh: Ssh) -> None:
        super().__init__(
            f"The disk of {ssh.host} is full. Make room there, or set hardware.ssh.dir to a folder "
            f"on a larger disk (it is {ssh.dir} now)."
        )


class NoRoomHere(UserError):
    def __init__(self, folder: Path, host: str) -> None:
        super().__init__(
            f"The disk that holds {folder} is full. The sweep is safe on {host}; make room here."
        )


def failure(ssh: Ssh, action: str, exit_code: int, stderr: str) -> UserError:
    """`action` is what was tried, such as "copy the project to"."""
    host = ssh.host or ""
    by_hand = shlex.join([*ssh.program, host])
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    causes = [line for line in lines if not _CONSEQUENCE.match(line)]
    last_line = causes[-1].rstrip(".") if causes else "the connection was closed"
    if "REMOTE HOST IDENTIFICATION HAS CHANGED" in stderr:
        return _changed_key(host, stderr)
    if "Host key verification failed" in stderr:
        return UserError(
            f"The host key of {host} is not known yet. Run `{by_hand}` once, and accept the key "
            "if its fingerprint is the one that your provider shows."
        )
    if "Could not resolve hostname" in stderr:
        return Unreachable(
            f"{host} is an unknown host ({last_line}). Check the spelling, or add it to your ssh "
            "config."
        )
    if re.search(r"Permission denied \([a-z-]+[,)]|Too many authentication failures", stderr):
        return UserError(
            f"{host} refused the login ({last_line}). Check the user name and the key, until "
            f"`{by_hand}` works."
        )
    if _DISK_FULL.search(stderr):
        return DiskFull(ssh)
    # As rsync and openrsync say it.
    if re.search("is your shell clean|error: unexpected tag", stderr):
        return UserError(
            f"A start-up file on {host}, such as ~/.bashrc, prints text, and that breaks rsync. "
            "Make it print only in interactive shells."
        )
    if exit_code == _SSH_ERROR or exit_code < 0 or _RSYNC_LOST_ITS_PEER.search(stderr):
        return Unreachable(
            f"Cannot reach {host} ({last_line}). Check that it is up, and that `{by_hand}` works."
        )
    return UserError("\n  | ".join([f"Cannot {action} {host}. It said:", *lines[-8:]]))


def _changed_key(host: str, stderr: str) -> UserError:
    file = re.search(r"Offending \S+ key in (.*):\d+", stderr)
    name = re.search(r"ost key for (\S+) has changed", stderr)
    forget = ["ssh-keygen", *(["-f", file[1]] if file else []), "-R", name[1] if name else host]
    return UserError(
        f"The host key of {host} has changed, so someone else may be answering. If you know that "
        f"it is a new machine at the old address, run `{shlex.join(forget)}` and try again."
    )
