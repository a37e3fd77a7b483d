"""Checks that the webhook and the extender will be trusted for some time yet."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cryptography import x509

from certs.managed import WEBHOOK_CONFIGURATIONS
from gpupin.settings import Routing
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot

WEBHOOK_NOTICE = timedelta(days=7)  # it is renewed automatically, well before that
EXTENDER_NOTICE = timedelta(days=30)  # an admin may have to copy files to each control plane node


def webhook(snapshot: Snapshot) -> Iterator[Result]:
    configurations = [snapshot.kube.find(f"{path}/gpupin") for path in WEBHOOK_CONFIGURATIONS]
    if not all(configurations):
        yield fail("the webhook is turned off", "Turn it on again with helm upgrade.")
        return
    webhooks = [webhook for found in configurations if found for webhook in found["webhooks"]]
    remedy = (
        "gpupin-webhook or cert-manager renews it; see their logs. Else set certificates.caBundle."
    )
    try:
        expiry = min(max(_expiries(each["clientConfig"].get("caBundle", ""))) for each in webhooks)
    except ValueError:
        yield fail("the webhook's caBundle is missing or unreadable", remedy)
        return
    yield _judge("the webhook's CA", expiry, WEBHOOK_NOTICE, remedy)


def extender(snapshot: Snapshot) -> Iterator[Result]:
    """Only the cluster's own scheduler calls the extender over TLS."""
    if snapshot.flags["routing"] is not Routing.DEFAULT_SCHEDULER:
        return
    kube, scope = snapshot.kube, f"namespaces/{snapshot.installation.namespace}"
    deployment = kube.find(f"/apis/apps/v1/{scope}/deployments/gpupin-extender")
    volumes = deployment["spec"]["template"]["spec"]["volumes"] if deployment else ()
    for name in (each["secret"]["secretName"] for each in volumes if each["name"] == "tls"):
        data = (kube.find(f"/api/v1/{scope}/secrets/{name}") or {}).get("data") or {}
        remedy = 'Make it anew, as "Certificates" in docs/operations.md describes.'
        try:
            chain, authorities = (_expiries(data.get(key, "")) for key in ("tls.crt", "ca.crt"))
        except ValueError:
            yield fail(f"Secret {name} is missing, or has no readable tls.crt and ca.crt", remedy)
        else:
            expiry = min(*chain, max(authorities))
            yield _judge(f"the extender's Secret {name}", expiry, EXTENDER_NOTICE, remedy)


def _expiries(encoded: str) -> list[datetime]:
    bundle = x509.load_pem_x509_certificates(base64.b64decode(encoded))
    return [certificate.not_valid_after_utc for certificate in bundle]


def _judge(what: str, expiry: datetime, notice: timedelta, remedy: str) -> Result:
    left, when = expiry - datetime.now(UTC), f"{expiry:%Y-%m-%d %H:%M} UTC"
    if left < timedelta(0):
        return fail(f"{what} expired on {when}", remedy)
    finding = f"{what} is valid until {when}"
    return ok(finding) if left > notice else warn(finding, remedy)
