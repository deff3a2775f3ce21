"""Thread-safe experience buffers that never wait for items or for space."""

import itertools
import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Experience(NamedTuple):
    prompt_ids: Sequence[int]
    generated_ids: Sequence[int]
    log_probs: Sequence[float]
    reward: float
    policy_version: int


class Group(NamedTuple):
    prompt_id: int
    # Of the first response.
    policy_version: int
    responses: list[Experience]
    advantages: list[float]


@dataclass
class Discards:
    """Experiences that left a buffer, or never entered it, other than by being sampled."""

    evicted: int = 0
    rejected: int = 0
    expired: int = 0

    @property
    def total(self) -> int:
        return self.evicted + self.rejected + self.expired


class BoundedBuffer:
    """First in, first out. When it is full, a push evicts the oldest."""

    def __init__(self, capacity: int = 10_000) -> None:
        self.discards = Discards()
        self._items: deque[Experience] = deque(maxlen=capacity)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._items)

    def push(self, experience: Experience) -> None:
        with self._lock:
            self.discards.evicted += len(self._items) == self._items.maxlen
            self._items.append(experience)

    def sample(self, count: int) -> list[Experience]:
        """Remove up to `count` of the oldest."""
        with self._lock:
            return [self._items.popleft() for _ in range(min(count, len(self._items)))]


class VersionedBuffer:
    """Holds only what the current policy, or one at most `staleness` versions older, produced."""

    def __init__(self, capacity: int = 10_000, staleness: int = 5) -> None:
        self.discards = Discards()
        self._items: deque[Experience] = deque(maxlen=capacity)
        self._lock = threading.Lock()
        self._staleness = staleness
        self._oldest_version = -staleness
        self._may_hold_stale = False

    def __len__(self) -> int:
        return len(self._items)

    def set_current_version(self, version: int) -> None:
        with self._lock:
            self._may_hold_stale |= version - self._staleness > self._oldest_version
            self._oldest_version = version - self._staleness

    def push(self, experience: Experience) -> bool:
        """False if it is too stale to be taken. When the buffer is full, evicts the oldest."""
        with self._lock:
            if experience.policy_version < self._oldest_version:
                self.discards.rejected += 1
                return False
            self.discards.evicted += len(self._items) == self._items.maxlen
            self._items.append(experience)
            return True

    def sample(self, count: int) -> list[Experience]:
        """Up to `count` of the oldest that are still fresh. They stay in the buffer."""
        with self._lock:
            # Versions arrive out of order, so stale entries may lie anywhere.
            if self._may_hold_stale:
                oldest = self._oldest_version
                fresh = [item for item in self._items if item.policy_version >= oldest]
                self.discards.expired += len(self._items) - len(fresh)
                self._items = deque(fresh, self._items.maxlen)
                self._may_hold_stale = False
            return list(itertools.islice(self._items, count))


class GroupBuffer:
    """Collects each prompt's responses and queues them, with their advantages, once complete."""

    def __init__(self, group_size: int = 8, max_groups: int = 512) -> None:
        self.discards = Discards()
        self._group_size = group_size
        self._incomplete: dict[int, list[Experience]] = {}
        self._complete: deque[Group] = deque(maxlen=max_groups)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        """In experiences, those of incomplete groups among them."""
        with self._lock:
            return len(self._complete) * self._group_size + sum(map(len, self._incomplete.values()))

    def push(self, prompt_id: int, experience: Experience) -> None:
        with self._lock:
            responses = self._incomplete.setdefault(prompt_id, [])
            responses.append(experience)
            if len(responses) < self._group_size:
                return
            del self._incomplete[prompt_id]
            if len(self._complete) == self._complete.maxlen:
                self.discards.evicted += self._group_size
            advantages = _standardised([response.reward for response in responses])
            self._complete.append(
                Group(prompt_id, responses[0].policy_version, responses, advantages)
            )

    def sample(self) -> Group | None:
        """Remove the oldest complete group."""
        with self._lock:
            return self._complete.popleft() if self._complete else None


def _standardised(rewards: list[float]) -> list[float]:
    """`losses.group_advantages` for one group: torch would give up the GIL under the lock."""
    mean = math.fsum(rewards) / len(rewards)
    centred = [reward - mean for reward in rewards]
    deviation = math.hypot(*centred) / math.sqrt(len(rewards))
    return [value / (deviation + 1e-8) for value in centred]
