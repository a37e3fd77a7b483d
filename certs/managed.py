"""Self-renewing certificates. The CA is in a Secret, and each replica signs its own with it."""

import base64
import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from certs import rotation
from certs.authority import Pair, issue
from certs.context import ServingTls
from gpupin.background import repeat
from gpupin.errors import ApiError, GpupinError
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.watch import Table, Watch

log = logging.getLogger(__name__)

WEBHOOK_CONFIGURATIONS = (
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
)
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
RACE_ATTEMPTS = 10


class ManagedCertificates:
    def __init__(
        self, kube: Kube, secret: str, configuration: str, hosts: Sequence[str], lifetime: timedelta
    ) -> None:
        self.tls = ServingTls()
        self._kube, self._secret, self._configuration = kube, secret, configuration
        self._hosts, self._lifetime = hosts, lifetime
        self._secrets = f"/api/v1/namespaces/{kube.namespace}/secrets"
        self.leaf: Pair | None = None

    def start(self) -> ServingTls:
        self.sync()
        due = repeat(self.sync, min(60, self._lifetime.total_seconds() / 100))
        # A sync by Helm or GitOps may wipe the bundle, and GPU pods fail until it is back.
        watched = dict.fromkeys(WEBHOOK_CONFIGURATIONS, self._configuration)
        for path, name in (watched | {self._secrets: self._secret}).items():
            table = Table.of_dict(path, Object, {}, {"fieldSelector": f"metadata.name={name}"})
            Watch(self._kube, table, on_event=due.set).start()
        return self.tls

    def sync(self) -> None:
        for attempt in range(RACE_ATTEMPTS):
            try:
                return self._sync(datetime.now(UTC))
            except ApiError as error:  # on a 409 another replica won, and its result stands
                if error.status != 409 or attempt == RACE_ATTEMPTS - 1:
                    raise
                time.sleep(0.05)
        return None

    def _sync(self, now: datetime) -> None:
        # Read before the Secret, so that a bundle made from an older Secret cannot be written.
        paths = [f"{path}/{self._configuration}" for path in WEBHOOK_CONFIGURATIONS]
        configurations = {path: self._kube.find(path) for path in paths}
        authorities = self._authorities(now)
        bundle = _encode(b"".join(authority.certificate_pem for authority in authorities))
        for path, configuration in configurations.items():
            if configuration:
                self._publish(path, configuration, bundle)
        signer = rotation.signer(authorities, now)
        if rotation.needs_leaf(self.leaf, signer, now):
            leaf = issue(signer, self._hosts, now, self._lifetime * rotation.LEAF_SHARE)
            self.tls.use(leaf.certificate_pem, leaf.key_pem)
            self.leaf = leaf
            log.info("serving a new certificate until %s", leaf.certificate.not_valid_after_utc)

    def _authorities(self, now: datetime) -> list[Pair]:
        path = f"{self._secrets}/{self._secret}"
        secret = self._kube.find(path) or self._kube.create(
            self._secrets, {"metadata": {"name": self._secret}}
        )
        stored = self._read(secret.get("data") or {})
        authorities = rotation.renewed(list(stored.values()), now, self._lifetime)
        wanted = {f"ca-{a.certificate.serial_number:x}": a for a in authorities}
        if wanted.keys() != stored.keys():
            data: Json = {f"{name}.{part}": None for name in stored for part in ("crt", "key")}
            for name, authority in wanted.items():
                data[f"{name}.crt"] = _encode(authority.certificate_pem)
                data[f"{name}.key"] = _encode(authority.key_pem)
            self._kube.patch(path, {"metadata": _unchanged_since(secret), "data": data})
        return authorities

    def _read(self, data: dict[str, str]) -> dict[str, Pair]:
        names = {key[:-4] for key in data if key.startswith("ca-") and key.endswith(".crt")}
        try:
            pairs = {
                name: Pair.from_pem(*(base64.b64decode(data[name + e]) for e in (".crt", ".key")))
                for name in names
            }
        except (KeyError, ValueError, TypeError) as error:
            raise GpupinError(
                f"cannot read the CA in Secret {self._kube.namespace}/{self._secret}: {error}. "
                "Restore it, or empty its data to get a new CA."
            ) from error
        return dict(
            sorted(pairs.items(), key=lambda item: item[1].certificate.not_valid_before_utc)
        )

    def _publish(self, path: str, configuration: Json, bundle: str) -> None:
        stale = [
            {"name": webhook["name"], "clientConfig": {"caBundle": bundle}}
            for webhook in configuration.get("webhooks") or ()
            if webhook["clientConfig"].get("caBundle") != bundle
        ]
        if stale:
            body = {"metadata": _unchanged_since(configuration), "webhooks": stale}
            self._kube.patch(path, body, STRATEGIC_MERGE)


def _unchanged_since(found: Json) -> Json:
    return {"resourceVersion": found["metadata"]["resourceVersion"]}


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()
