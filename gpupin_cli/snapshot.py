"""One reading of the cluster into a ledger, with whatever rights the user has."""

import time
from typing import Any
from urllib.parse import quote

import click
from click.core import ParameterSource

from gpupin.errors import ApiError, GpupinError, PrometheusError
from gpupin.model.ledger import Ledger
from gpupin.model.reports.view import View
from gpupin.model.text import quoted
from gpupin.settings import IdleSettings, LedgerSettings, PrometheusSettings
from gpupin.sources import tables
from gpupin.sources.feed import Telemetry
from gpupin.sources.kube import Json, Kube
from gpupin.sources.pods import pods_in
from gpupin.sources.watch import Table
from gpupin_cli.options import Flags, settings
from webhook.case import Mode, Namespace

SETTINGS_CONFIG_MAP = "gpupin"
EXEMPT_BY_DEFAULT = (
    "kube-system",
    "gpu-operator",
    "nvidia-gpu-operator",
    "nvidia-device-plugin",
    "nvidia-dra-driver-gpu",
)
# A ConfigMap must not be able to make the command read a file, or send a secret to its URL.
CREDENTIALS = ("prometheus_token_file", "prometheus_password_file", "prometheus_header")


class Snapshot:
    def __init__(self, flags: Flags, *, with_labels: bool = False) -> None:
        self.kube = Kube(flags["kubeconfig"], flags["context"])
        self.namespace: str = flags.get("namespace") or self.kube.namespace
        self.notes: list[str] = []
        self._url_is_installed = False
        self._policies: dict[str, Namespace] = {}
        self.flags = self._with_installed_settings(flags)
        self.ledger = ledger = Ledger(settings(LedgerSettings, self.flags))
        self.telemetry = Telemetry(ledger, settings(PrometheusSettings, self.flags))

        self.may_list_nodes = self.load(tables.nodes(ledger.directory, with_labels=with_labels))
        if not self.may_list_nodes:
            self.notes.append("you may not list nodes, so no node or device is known")
        if not self.load(tables.pods(ledger)):
            own = self.load(tables.pods(ledger, pods_in(self.namespace)))
            self.notes.append(
                f"you may not list pods{f' outside namespace {self.namespace}' if own else ''}, "
                "so GPUs that look free or foreign may be held"
            )
        has_dra = self.load(tables.slices(ledger.directory)) and ledger.directory.slices
        if has_dra and not self.load(tables.claims(ledger)):
            self.notes.append("you may not list resource claims, so DRA devices may be held")

        self.telemetry.refresh()
        self.view = View(ledger, time.time(), self.telemetry.problem)
        if self.telemetry.problem:
            hint = "; from outside the cluster, port-forward it and pass --prometheus-url"
            self.notes.append(self.telemetry.problem + (hint if self._url_is_installed else ""))

    def load(self, table: Table[Any]) -> bool:
        """False if the user may not list it, or the cluster has no such API."""
        try:
            table.load(self.kube)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return False
        return True

    def policy_of(self, namespace: str) -> Namespace:
        if namespace not in self._policies:
            found = self._read(f"/api/v1/namespaces/{quote(namespace, safe='')}")
            labels = (found.get("metadata") or {}).get("labels") or {}
            is_exempt = namespace in self._exempt
            self._policies[namespace] = (
                Namespace(namespace, Mode.OFF)
                if is_exempt
                else Namespace.labelled(namespace, labels)
            )
        return self._policies[namespace]

    def require_node(self, name: str | None) -> None:
        nodes = self.ledger.directory.nodes
        if name and nodes and name not in nodes:
            raise GpupinError(f"there is no node {quoted(name)}. List them with: gpupin nodes")

    def read_averages(self, idle: IdleSettings) -> None:
        self.view.idle = idle
        if self.telemetry.dcgm and not self.telemetry.problem:
            try:
                self.view.averages = self.telemetry.dcgm.averages(idle.idle_seconds)
            except PrometheusError as error:
                self.notes.append(f"idle jobs are not known: {error}")

    def _read(self, path: str) -> Json:
        """Empty if it is not there, or not for this user to read."""
        try:
            return self.kube.get(path)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return {}

    def _with_installed_settings(self, flags: Flags) -> Flags:
        """Count as the installed extender does, wherever the user has not said otherwise."""
        path = f"/api/v1/namespaces/{flags['install_namespace']}/configmaps/{SETTINGS_CONFIG_MAP}"
        installed = self._read(path).get("data") or {}
        self.is_installed = bool(installed)
        self._exempt = installed.get("EXEMPT_NAMESPACES", " ".join(EXEMPT_BY_DEFAULT)).split()
        if any(flags[name] for name in CREDENTIALS):
            installed.pop("GPUPIN_PROMETHEUS_URL", None)
        ctx, flags = click.get_current_context(), dict(flags)
        for parameter in ctx.command.params:
            name = str(parameter.name)
            is_unset = ctx.get_parameter_source(name) is ParameterSource.DEFAULT
            if is_unset and name not in CREDENTIALS and parameter.envvar in installed:
                flags[name] = parameter.type_cast_value(ctx, installed[parameter.envvar])
                self._url_is_installed |= name == "prometheus_url"
        return flags
