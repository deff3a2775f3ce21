"""Times the buffers while producer and consumer threads use them at once."""

import itertools
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from knobsweep.base.protocol import Case
from knobsweep.workloads.bench import Bench
from knobsweep.workloads.rlhf.buffers import BoundedBuffer, Experience, GroupBuffer, VersionedBuffer
from knobsweep.workloads.rlhf.settings import RlhfSettings
from knobsweep.workloads.timer import Prepared

PUSHES = 20_000
SAMPLE_SIZE = 64
GROUP_SIZE = 8
# The first never fills. The second does, so that pushes evict.
CAPACITIES = (50_000, 512)
# Each rollout is one producer's job, and the policy has a new version for each.
ROLLOUT_SIZE = 500
MAX_LAG_VERSIONS = 6
# A consumer that polled without a pause would hold the GIL against the producers.
POLL_PAUSE_S = 1e-4

Rollout = tuple[int, Sequence[Experience]]


@dataclass(frozen=True)
class Channel:
    """A buffer as its producers and consumers see it."""

    buffer: BoundedBuffer | VersionedBuffer | GroupBuffer
    push: Callable[[Experience], object]
    sample: Callable[[], Sequence[Experience]]
    publish_version: Callable[[int], None] = lambda version: None
    sampling_removes: bool = True


def bounded_channel(capacity: int) -> Channel:
    buffer = BoundedBuffer(capacity)
    return Channel(buffer, buffer.push, partial(buffer.sample, SAMPLE_SIZE))


def versioned_channel(capacity: int) -> Channel:
    buffer = VersionedBuffer(capacity)
    sample = partial(buffer.sample, SAMPLE_SIZE)
    return Channel(buffer, buffer.push, sample, buffer.set_current_version, sampling_removes=False)


def group_channel(capacity: int) -> Channel:
    buffer = GroupBuffer(GROUP_SIZE, capacity // GROUP_SIZE)

    def sample() -> list[Experience]:
        groups = itertools.islice(iter(buffer.sample, None), SAMPLE_SIZE // GROUP_SIZE)
        return [response for group in groups for response in group.responses]

    return Channel(buffer, lambda item: buffer.push(item.prompt_ids[0], item), sample)


CHANNELS = {"bounded": bounded_channel, "versioned": versioned_channel, "group": group_channel}


def make_rollouts(pushes: int, seed: int) -> list[Rollout]:
    """Distinct experiences, of which some lag too far. A prompt's responses may span rollouts."""
    draw = random.Random(seed)
    experiences = [
        Experience(
            prompt_ids=(index // GROUP_SIZE,),
            generated_ids=(index,),
            log_probs=(-draw.expovariate(1),),
            reward=float(draw.getrandbits(1)),
            policy_version=max(index // ROLLOUT_SIZE - draw.randint(0, MAX_LAG_VERSIONS), 0),
        )
        for index in range(pushes)
    ]
    starts = range(0, pushes, ROLLOUT_SIZE)
    return [(start // ROLLOUT_SIZE, experiences[start : start + ROLLOUT_SIZE]) for start in starts]


def run_traffic(
    channel: Channel, rollouts: Sequence[Rollout], producers: int, consumers: int
) -> list[Sequence[Experience]]:
    """Push every rollout while consumers sample. Returns the batches that they got."""
    jobs: queue.SimpleQueue[Rollout | None] = queue.SimpleQueue()
    for job in (*rollouts, *[None] * producers):
        jobs.put(job)
    all_started = threading.Barrier(producers + consumers)
    all_pushed = threading.Event()

    def produce() -> None:
        all_started.wait()
        for version, experiences in iter(jobs.get, None):
            channel.publish_version(version)
            for experience in experiences:
                channel.push(experience)
            # A real producer now waits for its device. Without a pause, one thread could do
            # most of the work within a single turn at the GIL.
            time.sleep(0)

    def consume() -> list[Sequence[Experience]]:
        all_started.wait()
        batches = []
        while True:
            is_last_call = all_pushed.is_set()
            if batch := channel.sample():
                batches.append(batch)
            if not (batch and channel.sampling_removes):
                if is_last_call:
                    return batches
                time.sleep(POLL_PAUSE_S)

    with ThreadPoolExecutor(producers + consumers) as pool:
        try:
            consuming = [pool.submit(consume) for _ in range(consumers)]
            for producing in [pool.submit(produce) for _ in range(producers)]:
                producing.result()
        except BaseException:
            all_started.abort()
            raise
        finally:
            all_pushed.set()
        return [batch for future in consuming for batch in future.result()]


class _Traffic:
    """Repeated runs, each through a new buffer."""

    def __init__(self, new_channel: Callable[[], Channel], run: Callable[[Channel], int]) -> None:
        self.sampled: list[int] = []
        self.evicted: list[int] = []
        self._new_channel = new_channel
        self._run = run

    def prepare(self) -> None:
        self._channel = self._new_channel()

    def run(self) -> None:
        sampled, buffer = self._run(self._channel), self._channel.buffer
        removed = sampled if self._channel.sampling_removes else 0
        if removed + len(buffer) + buffer.discards.total != PUSHES:
            raise RuntimeError(f"{type(buffer).__name__} lost or duplicated experiences.")
        self.sampled.append(sampled)
        self.evicted.append(buffer.discards.evicted)


def measure_buffers(bench: Bench, settings: RlhfSettings) -> None:
    knobs = settings.knobs
    rollouts = make_rollouts(PUSHES, bench.seed)

    def run(channel: Channel) -> int:
        return sum(map(len, run_traffic(channel, rollouts, knobs.producers, knobs.consumers)))

    traffic = {
        (kind, capacity): _Traffic(partial(new_channel, capacity), run)
        for kind, new_channel in CHANNELS.items()
        for capacity in CAPACITIES
    }
    timings = bench.time({key: Prepared(one.run, one.prepare) for key, one in traffic.items()})
    for index, ((kind, capacity), timing) in enumerate(timings.items()):
        one = traffic[kind, capacity]
        rounds = len(timing.samples_s)
        pushed = Case(
            section="Buffers under concurrent producers and consumers",
            name=f"{kind}, holds {capacity:,}",
            metric="pushed",
            unit="M items/s",
            better="higher",
        )
        role = "headline" if index == 0 else None
        bench.report(replace(pushed, role=role), PUSHES / 1e6 / timing.mean_s, timing.spread)
        note = "sampling removes nothing, so items repeat" if kind == "versioned" else None
        sampled = replace(pushed, metric="sampled", note=note)
        per_second = sum(one.sampled[-rounds:]) / rounds / timing.mean_s
        bench.report(sampled, per_second / 1e6, timing.spread)
        evicted = replace(pushed, metric="evicted", unit="%", better="lower")
        bench.report(evicted, 100 * sum(one.evicted[-rounds:]) / rounds / PUSHES)
