"""The leading extender keeps each GPUReservation's status, which everything else follows."""

import logging
import math
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpupin.background import paced
from gpupin.clock import Clock
from gpupin.errors import ApiError
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.formats.reservation import Status
from gpupin.model.reservations.review import review
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.reservations import RESERVATIONS

log = logging.getLogger(__name__)

# In a large cluster a review takes tens of milliseconds, and so is done less often.
PAUSE_PER_SECOND_OF_WORK = 100
MAX_PAUSE_SECONDS = 5


class ReservationKeeper(Collector):
    def __init__(self, kube: Kube, ledger: Ledger, clock: Clock) -> None:
        self._kube, self._ledger, self._clock = kube, ledger, clock
        self._next_at = -math.inf

    def run(self) -> None:
        now, known = self._clock.time(), dict(self._ledger.directory.reservations.by_name)
        is_edited = any(r.status.observed_generation != r.generation for r in known.values())
        if not known or (now < self._next_at and not is_edited):
            return
        statuses = review(self._ledger, known.values(), now, paced)
        work = self._clock.time() - now
        self._next_at = now + min(work * PAUSE_PER_SECOND_OF_WORK, MAX_PAUSE_SECONDS)
        changed = (name for name, status in statuses.items() if status != known[name].status)
        errors = [self._write(known[name], statuses[name]) for name in changed]
        if error := next(filter(None, errors), None):  # only now, so that it held up no other
            raise error

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["reservation", "phase"]
        gpus = GaugeMetricFamily("gpupin_reservation_gpus", "GPUs that it has now", labels=labels)
        satisfied = GaugeMetricFamily(
            "gpupin_reservation_satisfied", "0 while it falls short", labels=labels
        )
        for each in list(self._ledger.directory.reservations.by_name.values()):
            if phase := each.status.phase:
                gpus.add_metric([each.name, phase], each.status.gpus or 0)
                satisfied.add_metric([each.name, phase], not each.status.shortfall())
        yield from (gpus, satisfied)

    def _write(self, reservation: Reservation, status: Status) -> ApiError | None:
        """Only if it is as the review saw it, so that no former leader undoes a later status."""
        patch = {"metadata": {"resourceVersion": reservation.resource_version}, "status": status}
        try:
            self._kube.patch(f"{RESERVATIONS}/{reservation.name}/status", patch)
        except ApiError as error:
            return None if error.status in (404, 409) else error  # the watch is about to tell
        shortfall = status.shortfall()
        has = f"{status.gpus or 0} GPUs" + (f". {shortfall.message}" if shortfall else "")
        log.info("reservation %s is %s, with %s", reservation.name, status.phase, has)
        return None
