"""GPUReservations on the wire, and the namespaces that consent to borrow from them."""

from msgspec import field

from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.formats import keys
from gpupin.model.formats.reservation import API_VERSION, Spec, Status
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.watch import Table

RESERVATIONS = f"/apis/{API_VERSION}/gpureservations"
NAMESPACES = "/api/v1/namespaces"


class WireReservation(Object):
    spec: Spec = field(default_factory=lambda: Spec(()))
    status: Status = Status()

    def to_model(self) -> Reservation:
        metadata, created = self.metadata, self.metadata.creation_timestamp
        return Reservation(
            metadata.name,
            self.spec,
            self.status,
            created_at=created.timestamp() if created else 0,
            generation=metadata.generation,
            resource_version=metadata.resource_version,
        )


def table(directory: Directory) -> Table[WireReservation]:
    return Table(
        RESERVATIONS,
        WireReservation,
        lambda found: directory.put_reservation(found.key, found.to_model()),
        lambda name: directory.put_reservation(name, None),
        directory.reservations.by_name.keys,
    )


def borrowing_namespaces(directory: Directory) -> Table[Object]:
    return Table(
        NAMESPACES,
        Object,
        lambda found: directory.set_borrowing(found.key, consents=True),
        lambda name: directory.set_borrowing(name, consents=False),
        lambda: directory.reservations.borrowing_namespaces,
        {"labelSelector": f"{keys.BORROW}=true"},
    )
