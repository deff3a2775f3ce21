"""What differs between running trials on this machine and inside a Slurm job."""

from dataclasses import dataclass, field, replace

from knobsweep.launcher.config.schema import Config
from knobsweep.launcher.run.devices import Slot
from knobsweep.launcher.run.invocation import Invocation
from knobsweep.launcher.run.supervisor import Intervention


@dataclass(frozen=True)
class Site:
    """A slot of this machine. `slurm.job.Allocation` is the other kind of site."""

    slot: Slot
    # The slot's locks, which the trainer inherits.
    locks: list[int] = field(default_factory=list)
    job_id: str | None = None

    def place(self, invocation: Invocation, config: Config) -> Invocation:
        """The invocation as it runs on this site's devices."""
        return replace(invocation, env=invocation.env | self.slot.env)

    def interruption(self) -> Intervention | None:
        """Whether the site itself is being taken away, whatever the trainer's exit code says."""
        return None
