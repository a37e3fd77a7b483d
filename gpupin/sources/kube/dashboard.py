"""The installed dashboard, called through the API server's service proxy.

The API server checks the caller's right to that one Service, and passes on no credentials. So the
dashboard answers as it would to anyone, and needs no Ingress and no port-forward.
"""

from typing import TypeVar
from urllib.parse import quote

import msgspec

from gpupin import __version__
from gpupin.errors import ApiError, GpupinError
from gpupin.sources.kube.client import TIMEOUT_SECONDS, Kube, Query

T = TypeVar("T")

SERVICE = "gpupin-dashboard:http"
# Whoever may create a token for this account, which has no rights, is taken for an admin. The
# token's audience makes it worthless anywhere else.
ADMIN_ACCOUNT = "gpupin-usage-reader"
AUDIENCE = "gpupin-dashboard"
TOKEN_HEADER = "X-Gpupin-Token"
TOKEN_SECONDS = 600  # the shortest that Kubernetes allows


class Dashboard:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._namespace = f"/api/v1/namespaces/{quote(namespace, safe='')}"
        self._path = f"{self._namespace}/services/{SERVICE}/proxy"

    def get(
        self,
        route: str,
        kind: type[T],
        query: Query | None = None,
        timeout: float = TIMEOUT_SECONDS,
        *,
        as_admin: bool = False,
    ) -> T:
        """`as_admin` sends the proof of that, if the user can get it."""
        try:
            headers = self._proof() if as_admin else {}
            return msgspec.convert(
                self._kube.get(self._path + route, query, timeout, headers), kind
            )
        except ApiError as error:
            raise GpupinError(_in_words(error)) from error
        except msgspec.ValidationError as error:
            raise GpupinError(
                f"gpupin {__version__} cannot read the dashboard's answer ({error}); "
                "use the command of the installed version"
            ) from error

    def _proof(self) -> dict[str, str]:
        request = {"spec": {"audiences": [AUDIENCE], "expirationSeconds": TOKEN_SECONDS}}
        try:
            made = self._kube.create(
                f"{self._namespace}/serviceaccounts/{ADMIN_ACCOUNT}/token", request
            )
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            return {}
        return {TOKEN_HEADER: made["status"]["token"]}


def _in_words(error: ApiError) -> str:
    if error.status == 403:
        return "you may not call gpupin's dashboard; an admin can add you to dashboard.viewers"
    if error.status == 404:
        return "gpupin's dashboard is turned off, not running, or older than this command"
    return f"gpupin's dashboard does not answer through the API server: {error}"
