"""Wires each service up. A process imports only the service that it runs."""

import socket
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Gauge

from gpupin.background import repeat
from gpupin.serving import Service
from gpupin.settings import (
    AdmissionSettings,
    EvictionSettings,
    IdleSettings,
    Injection,
    LedgerSettings,
    PlacementSettings,
    PrometheusSettings,
)
from gpupin.sources.kube.client import Kube
from gpupin_cli.options import Flags, settings

if TYPE_CHECKING:
    from certs.context import ServingTls
    from gpupin.sources.feed import Feed

WEBHOOK_CONFIGURATION = "gpupin"
WEBHOOK_SERVICE = "gpupin-webhook"


def build(name: str, flags: Flags) -> Service:
    builders = (webhook, extender, dashboard, agent, claims, rollout)
    builder = next(builder for builder in builders if builder.__name__ == name)
    return builder(Kube(flags["kubeconfig"], flags["context"]), flags)


def webhook(kube: Kube, flags: Flags) -> Service:
    from certs.managed import ManagedCertificates
    from webhook.app import create_app
    from webhook.cluster import Cluster

    hosts = [f"{WEBHOOK_SERVICE}.{kube.namespace}.svc", "localhost", "127.0.0.1"]
    lifetime = timedelta(seconds=flags["ca_lifetime_seconds"])
    tls = (
        _tls_from_files(flags)
        or ManagedCertificates(
            kube, flags["ca_secret"], WEBHOOK_CONFIGURATION, hosts, lifetime
        ).start()
    )
    admission = settings(AdmissionSettings, flags)
    cluster = Cluster(kube, admission)
    cluster.start()
    return Service(create_app(cluster, admission, _registry(tls), tls.problem), tls)


def extender(kube: Kube, flags: Flags) -> Service:
    from scheduler_ext.app import create_app
    from scheduler_ext.extender import Extender
    from scheduler_ext.leadership import Leadership
    from scheduler_ext.metrics.metering import start_metering

    tls = _tls_from_files(flags)
    running = Extender(
        kube,
        _feed(kube, flags),
        settings(PlacementSettings, flags),
        settings(EvictionSettings, flags),
        Leadership(kube, flags["scheduler_lease"], socket.gethostname(), time),
        time,
    )
    running.start()
    registry = _registry(tls)
    idle = settings(IdleSettings, flags)
    registry.register(start_metering(running.feed, idle, flags["refresh_seconds"]))
    app = create_app(running, registry, mutual_tls=bool(flags["client_ca"]))
    if tls and flags["client_ca"]:
        from certs.clients import ClientExpiry  # with `cryptography`, which takes 8 MB

        return Service(ClientExpiry(app, tls, registry), tls)
    return Service(app, tls)


def dashboard(kube: Kube, flags: Flags) -> Service:
    from dashboard.access import Access
    from dashboard.app import create_app
    from dashboard.commands import add_routes
    from dashboard.state import DashboardState
    from dashboard.usage import add_usage_route
    from gpupin.explain.cluster import Cluster
    from gpupin.model.state.ledger import Ledger
    from gpupin.sources.feed import Feed
    from gpupin.sources.kube.watch import Watch

    cluster = Cluster(Ledger(settings(LedgerSettings, flags)))
    tables = cluster.nodes(), cluster.pods()
    feed = Feed(kube, cluster.ledger, settings(PrometheusSettings, flags), tables)
    admission = AdmissionSettings(injection=flags["injection"], pins=flags["pins"])
    state = DashboardState(kube, feed, cluster, settings(IdleSettings, flags), admission)
    state.start(flags["refresh_seconds"])
    access = Access(kube, public_names=flags["public_names"])
    if not access.public_names:
        Watch(kube, access.bindings.table()).start()
    app = create_app(state, access)
    add_routes(app, state)
    add_usage_route(app, state, access)
    return Service(app, _tls_from_files(flags))


def agent(kube: Kube, flags: Flags) -> Service:
    from node_agent.agent import start

    thresholds = LedgerSettings(
        busy_memory_mib=flags["busy_memory_mib"], busy_percent=flags["busy_percent"]
    )
    node, pod = flags["node_name"], flags["pod_name"]
    may_be_dra = flags["injection"] is Injection.DRA
    return Service(
        start(kube, node, flags["interval_seconds"], thresholds, pod, may_be_dra=may_be_dra)
    )


def claims(kube: Kube, flags: Flags) -> Service:
    from claim_controller.controller import start

    if flags["dra_taint_rules"]:
        from claim_controller.taint_rules import PAUSE_SECONDS, TaintRuleKeeper

        feed = _feed(kube, flags)
        feed.start()
        repeat(TaintRuleKeeper(kube, feed).reconcile, PAUSE_SECONDS)
    return Service(start(kube))


def rollout(kube: Kube, flags: Flags) -> Service:
    from gpupin_cli.relay.rollout import start

    return Service(start(kube, flags["selector"], flags["mode"]))


def _feed(kube: Kube, flags: Flags) -> "Feed":
    from gpupin.model.state.ledger import Ledger
    from gpupin.sources.feed import Feed

    return Feed(kube, Ledger(settings(LedgerSettings, flags)), settings(PrometheusSettings, flags))


def _tls_from_files(flags: Flags) -> "ServingTls | None":
    if not flags["tls_cert"]:
        return None
    from certs.files import FileCertificates

    return FileCertificates(flags["tls_cert"], flags["tls_key"], flags.get("client_ca")).start()


def _registry(tls: "ServingTls | None") -> CollectorRegistry:
    registry = CollectorRegistry()
    if tls:
        name = "gpupin_certificate_expiry_timestamp_seconds"
        expiry = Gauge(name, "When the serving certificate expires", registry=registry)
        expiry.set_function(lambda: tls.expires_at)
    return registry
