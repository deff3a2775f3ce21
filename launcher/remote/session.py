"""A host that is ready for work: logged in to, set up, and with an agent that answers."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec, TypeVar, cast, get_type_hints

import msgspec

from knobsweep import __version__
from knobsweep.base.errors import UserError
from knobsweep.base.sweep.location.mirror import Ssh
from knobsweep.launcher.remote.agent import messages
from knobsweep.launcher.remote.agent.server import Agent
from knobsweep.launcher.remote.connection import Connection
from knobsweep.launcher.remote.failures import DiskFull, Unreachable, failure
from knobsweep.launcher.remote.installation import Installation, install
from knobsweep.launcher.remote.known_settings import remember

P = ParamSpec("P")
T = TypeVar("T")

_SAME_VERSION = (
    "Point hardware.ssh.knobsweep at this same version of knobsweep, or drop it to have one set up."
)


class Session:
    greeting: messages.Greeting

    def __init__(self, connection: Connection, installation: Installation) -> None:
        self.connection, self.ssh, self.host = connection, connection.ssh, connection.host
        self.folder, self._command = installation.folder, installation.command
        self._agent: subprocess.Popen[bytes] | None = None

    def sweep_dir(self, name: str) -> str:
        return messages.sweep_dir_on_host(self.folder, name)

    def start_agent(self) -> None:
        self.close()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the agent
        self._agent = self.connection.start([*self._command, "agent"], self._errors)
        try:
            self.greeting = self.ask(Agent.greet, self.folder)
        except UserError as error:
            if self.ssh.knobsweep and not isinstance(error, Unreachable | DiskFull):
                raise UserError(f"{error}\n{_SAME_VERSION}") from None
            raise
        if self.greeting.version != __version__:
            raise UserError(
                f"{self.host} has knobsweep {self.greeting.version}, and this is {__version__}. "
                f"{_SAME_VERSION}"
            )

    def reconnect(self) -> None:
        self.connection.log_in()
        self.start_agent()

    def ask(self, method: Callable[Concatenate[Agent, P], T], *given: P.args, **_: P.kwargs) -> T:
        """Call a method of the host's agent. Its arguments go by position."""
        agent, request = self._agent, messages.Request(method.__name__, list(given))
        assert agent and agent.stdin and agent.stdout
        with contextlib.suppress(BrokenPipeError):
            agent.stdin.write(msgspec.json.encode(request) + b"\n")
            agent.stdin.flush()
        for line in agent.stdout:
            if line.startswith(messages.REPLY_PREFIX) and line.endswith(b"\n"):
                text = line.removeprefix(messages.REPLY_PREFIX)
                reply = msgspec.json.decode(text, type=messages.Reply)
                if reply.error is None:
                    return cast(T, msgspec.convert(reply.value, get_type_hints(method)["return"]))
                if reply.is_disk_full:
                    raise DiskFull(self.ssh)
                raise UserError(f"On {self.host}: {reply.error}")
        exit_code = agent.wait()
        self._errors.seek(0)
        stderr = self._errors.read().decode(errors="replace")
        raise failure(self.ssh, "run knobsweep on", exit_code, stderr)

    def close(self) -> None:
        if agent := self._agent:
            self._agent = None
            agent.kill()
            agent.communicate()
            self._errors.close()


@contextlib.contextmanager
def open_session(ssh: Ssh, needs_torch: bool, tell: Callable[[str], None]) -> Iterator[Session]:
    with Connection(ssh) as connection:
        connection.log_in()
        session = Session(connection, install(connection, needs_torch, tell))
        with contextlib.closing(session):
            session.start_agent()
            remember(ssh)
            yield session
