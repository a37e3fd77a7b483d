"""The settings of the installed chart, so that a command counts as the extender does."""

from urllib.parse import quote

import click
from click.core import ParameterSource

from gpupin.errors import ApiError
from gpupin.sources.kube import Json, Kube
from gpupin_cli.options import Flags
from webhook.admission import Mode, Namespace

CONFIG_MAP = "gpupin"
EXEMPT_BY_DEFAULT = (
    "kube-system",
    "gpu-operator",
    "nvidia-gpu-operator",
    "nvidia-device-plugin",
    "nvidia-dra-driver-gpu",
)
# A ConfigMap must not be able to make the command read a file, or send a secret to its URL.
CREDENTIALS = ("prometheus_token_file", "prometheus_password_file", "prometheus_header")


class Installation:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._data = self._read(namespace, f"/configmaps/{CONFIG_MAP}").get("data") or {}
        self._policies: dict[str, Namespace] = {}
        self.exists = bool(self._data)

    def with_installed_defaults(self, flags: Flags) -> Flags:
        """The flags, with the installed value for each that the user left alone."""
        ignored = (
            {*CREDENTIALS, "prometheus_url"} if any(map(flags.get, CREDENTIALS)) else CREDENTIALS
        )
        ctx = click.get_current_context()
        return flags | {
            name: parameter.type_cast_value(ctx, self._data[parameter.envvar])
            for parameter in ctx.command.params
            if parameter.envvar in self._data and (name := str(parameter.name)) not in ignored
            if ctx.get_parameter_source(name) is ParameterSource.DEFAULT
        }

    def policy_of(self, namespace: str) -> Namespace:
        if namespace in self._data.get("EXEMPT_NAMESPACES", " ".join(EXEMPT_BY_DEFAULT)).split():
            return Namespace(namespace, Mode.OFF)
        if namespace not in self._policies:
            labels = self._read(namespace).get("metadata", {}).get("labels") or {}
            self._policies[namespace] = Namespace.labelled(namespace, labels)
        return self._policies[namespace]

    def _read(self, namespace: str, within: str = "") -> Json:
        try:
            return self._kube.get(f"/api/v1/namespaces/{quote(namespace, safe='')}{within}")
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            return {}
