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


class Dashboard:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._path = f"/api/v1/namespaces/{quote(namespace, safe='')}/services/{SERVICE}/proxy"

    def get(
        self,
        route: str,
        kind: type[T],
        query: Query | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> T:
        try:
            return msgspec.convert(self._kube.get(self._path + route, query, timeout), kind)
        except ApiError as error:
            raise GpupinError(_in_words(error)) from error
        except msgspec.ValidationError as error:
            raise GpupinError(
                f"gpupin {__version__} cannot read the dashboard's answer ({error}); "
                "use the command of the installed version"
            ) from error


def _in_words(error: ApiError) -> str:
    if error.status == 403:
        return "you may not call gpupin's dashboard; an admin can add you to dashboard.viewers"
    if error.status == 404:
        return "gpupin's dashboard is turned off, not running, or older than this command"
    return f"gpupin's dashboard does not answer through the API server: {error}"
