"""Tells outside use from the load of pods."""

from collections.abc import Set

# A force-deleted container gets 2 s to stop, and NVML averages use over up to 1 s.
WIND_DOWN_SECONDS = 3
# Outlasts a restart of the agent. After it, devices are offered as if there were no agent.
READING_LIFETIME_SECONDS = 30


class OutsideUse:
    def __init__(self) -> None:
        self.uuids: set[str] = set()
        self._read_at = 0.0
        self._last_used: dict[str, float] = {}

    def update(self, used_by_pods: Set[str], now: float) -> None:
        self._last_used |= dict.fromkeys(used_by_pods, now)
        if now - self._read_at > READING_LIFETIME_SECONDS:
            self.uuids = set()

    def read(self, busy: Set[str], now: float) -> None:
        """Outside use lasts until the device is idle, even if a pod comes to share it."""
        self._read_at = now
        self.uuids = {
            uuid
            for uuid in busy
            if uuid in self.uuids
            or uuid not in self._last_used
            or now - self._last_used[uuid] > WIND_DOWN_SECONDS
        }
