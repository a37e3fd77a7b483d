"""The Lease that says which extender may write Bindings.

It is not the scheduler's own: an extender cannot tell whether the scheduler that calls it still
leads. So whichever is asked to bind takes this Lease, which starts a *term*. Each Binding names
its term, and the chart's admission policy refuses those of an earlier one, however late they come.
"""

import logging
import socket
import time
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import field

from gpupin.errors import ApiError
from gpupin.sources.kube import Kube
from gpupin.sources.meta import Object, Wire

log = logging.getLogger(__name__)

NAME = "gpupin-binder"
TERM_ANNOTATION = "gpupin.io/binder-term"
TIMEOUT_SECONDS = 4
# The policy reads the Lease from each API server's cache, and a Binding that it has just
# admitted may still be on its way to etcd. Both take milliseconds.
POLICY_DELAY_SECONDS = 1


class _Spec(Wire):
    acquire_time: datetime | None = None


class _Lease(Object):
    spec: _Spec = field(default_factory=_Spec)


class BinderLease:
    def __init__(self, kube: Kube) -> None:
        self.term: datetime | None = None  # when we took it; None if we have not
        self._kube = kube
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{kube.namespace}/leases"
        self._has_warned = False

    def take(self) -> None:
        """Returns once no Binding of an earlier term can succeed. Without the Lease, or the
        right to it, there is no term, and Bindings name none."""
        lease = self._read()
        if lease is None:
            self.term = None
        elif self.term is None or lease.spec.acquire_time != self.term:
            self._start_term(lease)

    def is_current(self, term: datetime | None) -> bool:
        lease = self._read()
        return term == self.term and (lease is None or lease.spec.acquire_time == term)

    def _start_term(self, lease: _Lease) -> None:
        self.term = None
        term = datetime.now(UTC)
        if previous := lease.spec.acquire_time:  # by another node's clock
            term = max(term, previous + timedelta(microseconds=1))
        metadata = {"resourceVersion": lease.metadata.resource_version}
        spec = {"holderIdentity": socket.gethostname(), "acquireTime": micro_time(term)}
        self._kube.patch(f"{self._leases}/{NAME}", {"metadata": metadata, "spec": spec})
        time.sleep(POLICY_DELAY_SECONDS)
        self.term = term
        log.info("this extender now writes the Bindings")

    def _read(self) -> _Lease | None:
        try:
            found = self._kube.get(f"{self._leases}/{NAME}", timeout=TIMEOUT_SECONDS)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            if not self._has_warned:
                log.warning("the API server cannot refuse a former leader's Bindings: %s", error)
            self._has_warned = True
            return None
        return msgspec.convert(found, _Lease)


def micro_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
