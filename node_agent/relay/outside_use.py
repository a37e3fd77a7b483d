"""Tells outside use from the load of pods, and says when a pod's device is really free again."""

from collections.abc import Set

# How long a pod's load can outlast the pod. A force-deleted container gets 2 s to stop, and NVML
# averages use over up to 1 s. It is also the longest that a device waits for a reading.
WIND_DOWN_SECONDS = 3
# How long the agent's last answer counts, which is longer than it takes to restart. After that,
# devices are offered as if there were no agent.
READING_LIFETIME_SECONDS = 30


class OutsideUse:
    def __init__(self) -> None:
        self.uuids: set[str] = set()
        # The devices whose last pod has ended, and when, until NVML has shown them idle.
        self.winding_down: dict[str, float] = {}
        self.left_behind: set[str] = set()  # in outside use by what their last pod has left running
        self._used: Set[str] = set()
        self._still_busy: set[str] = set()  # by a reading from after their last pod ended
        self._read_at = 0.0

    def update(self, used_by_pods: Set[str], now: float) -> None:
        self.winding_down |= dict.fromkeys(self._used - used_by_pods - self.uuids, now)
        self._used = used_by_pods
        for uuid, since in list(self.winding_down.items()):
            if uuid in used_by_pods or now - since > WIND_DOWN_SECONDS:
                del self.winding_down[uuid]
                if uuid in self._still_busy and uuid not in used_by_pods:
                    self.uuids.add(uuid)
                    self.left_behind.add(uuid)
        self._still_busy.intersection_update(self.winding_down)
        if now - self._read_at > READING_LIFETIME_SECONDS:
            self.uuids, self.left_behind = set(), set()

    def read(self, busy: Set[str], asked_at: float) -> None:
        """Outside use lasts until the device is idle, even if a pod comes to share it."""
        self._read_at = asked_at
        explained = self._used | self.winding_down.keys()
        self.uuids = {uuid for uuid in busy if uuid in self.uuids or uuid not in explained}
        self.left_behind &= self.uuids
        answered = {uuid for uuid, since in self.winding_down.items() if since <= asked_at}
        self._still_busy = answered & busy
        for uuid in answered - busy:
            del self.winding_down[uuid]
