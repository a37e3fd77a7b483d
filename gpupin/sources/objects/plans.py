"""ConfigMap `gpupin-plans`, in which the leading extender stores what it does for waiting pods.

It is apart from `gpupin-holds`, since an extender of an earlier release rewrites that one and drops
what it does not know.
"""

import logging

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.formats.plans import VERSION, Plans
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.config_maps import ConfigMap, config_maps_in, one_config_map

log = logging.getLogger(__name__)

NAME = "gpupin-plans"
KEY = "plans"
TIMEOUT_SECONDS = 4


def _plans_in(found: ConfigMap) -> Plans:
    """Unreadable plans count as none. Their pods still have their holds."""
    return found.decoded(KEY, Plans)


def table(ledger: Ledger, namespace: str) -> Table[ConfigMap]:
    """For those who only read."""
    return one_config_map(namespace, NAME, lambda found: ledger.replace_plans(_plans_in(found)))


class PlanStore:
    """The leader's side. The ledger's plans change only by a write that has succeeded, and a write
    succeeds only if nobody else has written since. So no two extenders can each make a plan."""

    def __init__(self, kube: Kube, ledger: Ledger) -> None:
        self._kube, self._ledger = kube, ledger
        self._path = f"{config_maps_in(kube.namespace)}/{NAME}"
        self._is_loaded = False
        self._resource_version: str | None = None  # None if there is no ConfigMap

    def forget(self) -> None:
        """Read the plans again before they are next used."""
        self._is_loaded = False

    def load(self) -> None:
        if self._is_loaded:
            return
        try:
            found = msgspec.convert(self._kube.get(self._path, timeout=TIMEOUT_SECONDS), ConfigMap)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            log.warning("plans for evictions will not survive a restart: %s", error)
            self._resource_version = None
        else:
            if (plans := _plans_in(found)).version != VERSION:
                raise GpupinError(
                    f"nobody is evicted, since ConfigMap {NAME} is from a newer gpupin. "
                    f"After a rollback, remove its key {KEY}."
                )
            self._ledger.replace_plans(plans)
            self._resource_version = found.metadata.resource_version
        self._is_loaded = True

    def save(self, plans: Plans) -> None:
        if plans == self._ledger.plans():
            return
        if self._resource_version is not None:
            metadata = {"resourceVersion": self._resource_version}
            data = {KEY: msgspec.json.encode(plans).decode()}
            self._is_loaded = False  # in case this fails
            written = self._kube.patch(self._path, {"metadata": metadata, "data": data})
            self._resource_version, self._is_loaded = written["metadata"]["resourceVersion"], True
        self._ledger.replace_plans(plans)
