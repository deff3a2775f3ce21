"""One login to a host, through the system's OpenSSH. Commands and rsync share it."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from typing_extensions import Self

from knobsweep.base.errors import UserError
from knobsweep.base.sweep.location.mirror import Ssh
from knobsweep.launcher.remote.failures import DiskFull, NoRoomHere, Unreachable, failure

_OPTIONS = {
    "ConnectTimeout": "20",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    # An alias may be set up for a person: with a terminal, tunnels and a command of its own.
    "RequestTTY": "no",
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
}


class Connection:
    def __init__(self, ssh: Ssh) -> None:
        assert ssh.host is not None
        self.ssh, self.host = ssh, ssh.host
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise UserError(f"hardware.ssh needs {program} on this machine. Install it.")
        if ssh.config and not Path(ssh.config).exists():
            raise UserError(f"There is no {ssh.config}. Check hardware.ssh.config.")
        self._ssh = ssh.program
        self._socket_dir: str | None = None
        self._has_proxy = False

    def __enter__(self) -> Self:
        listed = self._run([*self._ssh, "-G", "--", self.host], "read the ssh config of")
        users = {line.partition(" ")[0]: line.partition(" ")[2] for line in listed.splitlines()}
        self._has_proxy = "proxyjump" in users or "proxycommand" in users
        options = dict(_OPTIONS)
        if users.get("stricthostkeychecking") == "false":
            # Aliases that accept any new key still work, but a changed key is never let through.
            options["StrictHostKeyChecking"] = "accept-new"
        if "controlpath" not in users:
            # Not $TMPDIR: the path of a socket must be short.
            self._socket_dir = tempfile.mkdtemp(prefix="knobsweep-ssh-", dir="/tmp")
            options |= {"ControlPath": f"{self._socket_dir}/socket", "ControlPersist": "30"}
        self._ssh += [f"-o{name}={value}" for name, value in options.items()]
        return self

    def __exit__(self, *_: object) -> None:
        if self._socket_dir:
            subprocess.run([*self._ssh, "-O", "exit", "--", self.host], capture_output=True)
            shutil.rmtree(self._socket_dir, ignore_errors=True)

    def log_in(self) -> None:
        """The only step at which ssh may ask about a new host key, or for a password."""
        is_attended = sys.stdin is not None and sys.stdin.isatty()
        options = ["-oControlMaster=auto", *([] if is_attended else ["-oBatchMode=yes"])]
        try:
            self._run([*self._ssh, *options, "--", self.host, "true"], "log in to", may_ask=True)
        except Unreachable:
            if self._has_proxy:
                # A shared login drops what a jump host or a proxy says, and that names the cause.
                self._run([*self._unattended, "-Snone", "--", self.host, "true"], "log in to")
            raise

    def run(self, words: Sequence[str], action: str) -> str:
        """Run a command on the host, and return its output. `action` is for the error."""
        return self._run(self._command(words), action)

    def start(self, words: Sequence[str], stderr: IO[bytes]) -> subprocess.Popen[bytes]:
        """Start a command on the host, with pipes to and from it."""
        return subprocess.Popen(
            self._command(words),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )

    def upload(
        self, sources: Sequence[str], folder: str, options: Sequence[str], names: bytes = b""
    ) -> None:
        """rsync into a folder of the host. `names` is rsync's input."""
        self.run(["mkdir", "-p", "--", folder], "make a folder on")
        command = [*self._rsync(folder), *options, "--", *sources, self._far_end]
        self._run(command, "copy files to", names)

    def upload_listed(self, root: Path, names: Iterable[bytes], folder: str, *options: str) -> None:
        listing = ["--perms", "--sparse", "--from0", "--files-from=-", *options]
        self.upload([f"{root}/"], folder, listing, b"\0".join(names))

    def download(self, folder: str, target: Path, options: Sequence[str]) -> None:
        command = [*self._rsync(folder), *options, "--", self._far_end]
        try:
            self._run([*command, f"{target.absolute()}/"], "copy files from")
        except DiskFull:
            raise NoRoomHere(target, self.host) from None

    def fetch_command(self, folder: str, names: Sequence[str], target: Path) -> str:
        """Return a command with which the user can copy these, from a folder of the host."""
        # Not rsync, whose versions quote a remote path differently.
        tar = shlex.join(["tar", "-cSC", folder, "--", *names])
        there = shlex.join([*self.ssh.program, self.host, tar])
        return f"{there} | tar -xC {shlex.quote(str(target))}"

    @property
    def _far_end(self) -> str:
        user, at, name = self.host.rpartition("@")
        return f"{user}{at}[{name}]:./" if ":" in name else f"{self.host}:./"

    @property
    def _unattended(self) -> list[str]:
        return [*self._ssh, "-oControlMaster=no", "-oBatchMode=yes"]

    def _command(self, words: Sequence[str]) -> list[str]:
        return [*self._unattended, "--", self.host, shlex.join(words)]

    def _rsync(self, folder: str) -> list[str]:
        # Versions of rsync quote a remote path differently, so the shell goes there first.
        far_rsync = f"--rsync-path=cd {_escaped(folder)} && rsync"
        return ["rsync", "-rtz", f"--rsh={shlex.join(self._unattended)}", far_rsync]

    def _run(
        self, command: list[str], action: str, stdin: bytes = b"", may_ask: bool = False
    ) -> str:
        # A file, as a pipe would stay open for as long as the shared login does.
        with tempfile.TemporaryFile() as errors:
            # In a session of its own, a step is not cut short by the Ctrl-C that we answer.
            done = subprocess.run(
                command,
                input=stdin,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=not may_ask,
            )
            errors.seek(0)
            stderr = errors.read().decode(errors="replace")
        is_rsync = command[0] == "rsync"
        # 24: a file vanished, as the temporary files of a running sweep do.
        if not done.returncode or (is_rsync and done.returncode == 24):
            return done.stdout.decode(errors="replace")
        raise failure(self.ssh, action, done.returncode, stderr)


def _escaped(path: str) -> str:
    """Return a shell pattern for it with no quote, since openrsync, which macOS has, drops them."""
    return re.sub("['\"]", "?", re.sub(r"""[^\w/.,:@%+='"-]""", r"\\\g<0>", path))
