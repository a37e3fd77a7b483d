"""The settings of the installed chart, so that a command counts as the extender does."""

from urllib.parse import quote

import click
from click.core import ParameterSource

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.quota import Quota
from gpupin.settings import EvictionSettings, Injection, Pins, PrometheusSettings
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.dashboard import Dashboard
from gpupin.sources.objects.quotas import quotas_in
from gpupin_cli.options import DEFAULT_NAMESPACE, Flags, settings
from webhook.admission import Mode, Namespace

CONFIG_MAP = "gpupin"
# Any user could make a ConfigMap of that name in a namespace, but only an admin can make this.
WEBHOOK_BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gpupin-webhook"
EXEMPT_BY_DEFAULT = EvictionSettings.exempt_namespace
WITHOUT_PODS = ("kube-public", "kube-node-lease")
# A ConfigMap must not be able to make the command read a file, or send a secret to its URL.
CREDENTIALS = ("prometheus_token_file", "prometheus_password_file", "prometheus_header")


def locate(kube: Kube, given: str) -> str:
    """The namespace that the chart is installed in, unless the user has named another."""
    if given != DEFAULT_NAMESPACE:
        return given
    return _namespace_of_chart(kube) or given


def _namespace_of_chart(kube: Kube) -> str | None:
    subjects = _read(kube, WEBHOOK_BINDING).get("subjects") or [{}]
    return subjects[0].get("namespace") or None


class Installation:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self.namespace = locate(kube, namespace)
        path = f"{_path_of(self.namespace)}/configmaps/{CONFIG_MAP}"
        self._data = _read(kube, path).get("data") or {}
        self._policies: dict[str, Namespace] = {}
        self.unknown_quotas: set[str] = set()  # the namespaces whose quotas the user may not list
        exempt = self._data.get("EXEMPT_NAMESPACES", " ".join(EXEMPT_BY_DEFAULT))
        self.exempt_namespaces = tuple(exempt.split())
        self.user_labels = self._data.get("GPUPIN_USER_LABEL", "").split()
        self.exists = bool(self._data)
        if not self.exists and (actual := _namespace_of_chart(kube)) not in (None, self.namespace):
            raise GpupinError(f"gpupin is in namespace {actual}; leave out --install-namespace")
        self.dashboard = Dashboard(kube, self.namespace) if self.exists else None

    def with_installed_defaults(self, flags: Flags) -> Flags:
        """The flags, with the installed value for each that the user left alone."""
        ignored = (
            {*CREDENTIALS, "prometheus_url"} if any(map(flags.get, CREDENTIALS)) else CREDENTIALS
        )
        ctx = click.get_current_context()
        installed = {
            name: _parse(parameter, ctx, self._data[parameter.envvar])
            for parameter in ctx.command.params
            if parameter.envvar in self._data and (name := str(parameter.name)) not in ignored
            if ctx.get_parameter_source(name) is ParameterSource.DEFAULT
        }
        return flags | installed | {"install_namespace": self.namespace}

    def pins_and_injection(self) -> tuple[Pins, Injection | None]:
        pins, injection = (self._data.get(f"GPUPIN_{name}") for name in ("PINS", "INJECTION"))
        known = Injection(injection) if injection in set(Injection) else None
        return Pins.DENY if pins == Pins.DENY else Pins.ALLOW, known

    def policy_of(self, namespace: str) -> Namespace:
        if namespace in self.exempt_namespaces:
            return Namespace(namespace, Mode.OFF)
        if namespace not in self._policies:
            labels = _read(self._kube, _path_of(namespace)).get("metadata", {}).get("labels") or {}
            policy = Namespace.labelled(namespace, labels)
            self._policies[namespace] = policy._replace(quotas=self._quotas_in(namespace))
        return self._policies[namespace]

    def modes(self) -> dict[str, Mode]:
        """Of every namespace that may have GPU pods. It takes the right to list them."""
        found = (each["metadata"] for each in self._kube.items("/api/v1/namespaces"))
        return {
            each["name"]: Namespace.labelled(each["name"], each.get("labels") or {}).mode
            for each in found
            if each["name"] not in (*self.exempt_namespaces, *WITHOUT_PODS)
        }

    def _quotas_in(self, namespace: str) -> tuple[Quota, ...]:
        try:
            return quotas_in(self._kube, namespace)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            self.unknown_quotas.add(namespace)
            return ()


def lacks_namespace(kube: Kube, name: str) -> bool:
    """Not if the user may not look."""
    try:
        kube.get(_path_of(name))
    except ApiError as error:
        return error.status == 404
    return False


def chooses_prometheus(flags: Flags) -> bool:
    """Whether the user has set how to query, which the dashboard's answers would not reflect."""
    return settings(PrometheusSettings, flags) != PrometheusSettings()


def _parse(parameter: click.Parameter, ctx: click.Context, text: str) -> object:
    """As the services do, which get the same text as a variable."""
    value = parameter.type.split_envvar_value(text) if parameter.multiple else text
    return parameter.type_cast_value(ctx, value)


def _path_of(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}"


def _read(kube: Kube, path: str) -> Json:
    try:
        return kube.get(path)
    except ApiError as error:
        if not error.forbidden_or_absent:
            raise
        return {}
