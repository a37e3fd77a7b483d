"""Whether this extender leads, which it does while the kube-scheduler in its pod leads.

Only the leader decides on holds and evictions. The answer can be a moment old, so Bindings and
evictions also carry the term of `bind/term.py`, by which the API server refuses a late one.
"""

import logging
import math
from datetime import datetime

import msgspec

from gpupin.clock import Clock
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.meta import Wire

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 2


class _Spec(Wire):
    holder_identity: str | None = None
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0


class _Lease(Wire):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Leadership:
    def __init__(self, kube: Kube, lease: str | None, hostname: str, clock: Clock) -> None:
        """`lease` is the name of the scheduler's. Without one, this is the only extender."""
        self._kube, self._lease, self._clock = kube, lease, clock
        # kube-scheduler signs the Lease with its host name, which a pod's containers share.
        self._identity_prefix = f"{hostname}_"
        self._leads_until = self._lives_until = -math.inf if lease else math.inf

    def is_leader(self) -> bool:
        return self._clock.time() < self._leads_until

    def leads_right_now(self) -> bool:
        """Reads the Lease anew, for an eviction. A scheduler that is late in renewing it may be
        dead, and would then not place the pod."""
        self.refresh()
        return self._clock.time() < self._lives_until

    def refresh(self) -> None:
        """If this fails, the last answer stands until the Lease would have expired."""
        if self._lease is None:
            return
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self._kube.namespace}/leases"
        found = self._kube.find(f"{path}/{self._lease}", TIMEOUT_SECONDS)
        spec = msgspec.convert(found or {}, _Lease).spec
        has_led = self._leads_until > -math.inf
        self._leads_until = self._lives_until = -math.inf
        if spec.renew_time and (spec.holder_identity or "").startswith(self._identity_prefix):
            # Our own pod wrote that time, so it is by our own clock.
            self._leads_until = spec.renew_time.timestamp() + spec.lease_duration_seconds
            self._lives_until = self._leads_until - spec.lease_duration_seconds / 2
        if has_led != (self._leads_until > -math.inf):
            log.info("the scheduler in this pod %s", "no longer leads" if has_led else "leads")
