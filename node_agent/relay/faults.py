"""The devices that the device plugin has reported Unhealthy.

The plugin forgets them whenever it restarts, and it restarts with the relay and with the kubelet.
"""

from collections.abc import Set


class Faults:
    def __init__(self) -> None:
        self.remembered: set[str] = set()  # from plugins that have stopped since
        self.confirmed: Set[str] = set()  # the devices that the agent shows sick
        self._current: dict[str, Set[str]] = {}  # by resource: what the running plugin says
        # After one error from NVML the plugin reports every device, which says nothing of any one.
        self._has_reported_everything = False

    @property
    def uuids(self) -> set[str]:
        return self.remembered.union(*self._current.values())

    @property
    def lasting(self) -> set[str]:
        """Those that outlast a restart of the plugin."""
        if self._has_reported_everything:
            return self.remembered | (self.uuids & self.confirmed)
        return self.uuids

    def reported(self, resource: str, unhealthy: Set[str], *, is_everything: bool) -> None:
        self.remembered -= self._current.get(resource, set()) - unhealthy
        self._current[resource] = unhealthy
        self._has_reported_everything |= is_everything

    def plugin_stopped(self, resource: str) -> None:
        self.remembered |= self.lasting & self._current.get(resource, set())
        self._current.pop(resource, None)
        self._has_reported_everything &= any(self._current.values())

    def clear(self, uuids: Set[str]) -> None:
        """Forget these faults. The running plugin may still report them."""
        self.remembered -= uuids
