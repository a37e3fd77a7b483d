"""The devices that the device plugin has reported Unhealthy.

The plugin forgets them whenever it restarts, and it restarts with the relay and with the kubelet.
"""

from collections.abc import Set


class Faults:
    def __init__(self) -> None:
        self.uuids: set[str] = set()
        self._current: dict[str, Set[str]] = {}  # by resource: what the running plugin says

    def reported(self, resource: str, unhealthy: Set[str]) -> None:
        recovered = self._current.get(resource, set()) - unhealthy
        self.uuids = (self.uuids - recovered) | unhealthy
        self._current[resource] = unhealthy

    def plugin_stopped(self, resource: str) -> None:
        self._current.pop(resource, None)

    def clear(self, uuids: Set[str]) -> None:
        """Forget these faults, unless the running plugin still reports them."""
        self.uuids -= set(uuids).difference(*self._current.values())
