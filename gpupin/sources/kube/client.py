"""The Kubernetes API as raw JSON. The client library gives credentials and transport only:
its models drop unknown fields and reject some real objects."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from gpupin import __version__
from gpupin.background import paced
from gpupin.errors import ApiError
from gpupin.sources.kube.kubeconfig import connect
from gpupin.sources.kube.nesting import decode

Json = dict[str, Any]
Query = Mapping[str, str | int]

TIMEOUT_SECONDS = 10
PAGE_SIZE = 250
# 250 everyday pods take 1 to 4 MiB, but the API server allows over 1 MiB for each one.
MAX_PAGE_BYTES = 16 * 2**20
MAX_RETRY_AFTER_SECONDS = 60
THROTTLED_ATTEMPTS = 3
TOKEN_SECONDS = 5  # the library renews a token minutes before it expires
CHUNK_BYTES = 64 * 1024
MERGE_PATCH = "application/merge-patch+json"
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Details(msgspec.Struct, rename="camel"):
    retry_after_seconds: int = 0


class Status(msgspec.Struct):
    """How the API server words a failure, in a reply or in the middle of a watch."""

    message: str
    code: int = 500
    details: _Details | None = None

    def error(self) -> ApiError:
        seconds = self.details.retry_after_seconds if self.details else 0
        return ApiError(self.code, self.message, min(seconds, MAX_RETRY_AFTER_SECONDS))


class Kube:
    """A cluster, found as kubectl finds it, or from the pod's service account."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._token_header: Mapping[str, str] = {}
        self._token_good_until: float = 0
        self._load_credentials()

    def get(
        self,
        path: str,
        query: Query | None = None,
        timeout: float = TIMEOUT_SECONDS,
        headers: Mapping[str, str] = {},
    ) -> Json:
        return self._call("GET", path, query=query, timeout=timeout, headers=headers)

    def find(self, path: str, timeout: float = TIMEOUT_SECONDS) -> Json | None:
        try:
            return self.get(path, timeout=timeout)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def create(
        self, path: str, body: Json, query: Query | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> Json:
        return self._call("POST", path, body, query=query, timeout=timeout)

    def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> Json:
        """With `metadata.resourceVersion` in the body, a concurrent write gives a 409."""
        return self._call("PATCH", path, body, content_type=content_type)

    def apply(self, path: str, body: Json) -> Json:
        query = {"fieldManager": "gpupin", "force": "true"}
        return self._call("PATCH", path, body, query, "application/apply-patch+yaml")

    def delete(
        self, path: str, options: Json | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        try:
            self._call("DELETE", path, options, timeout=timeout)
        except ApiError as error:
            if error.status != 404:
                raise

    def pages(
        self, path: str, query: Query | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> Iterator[Page]:
        """A list, in pages that hold fewer objects where the objects are large."""
        paging: dict[str, str | int] = dict(query or {})
        limit = largest = int(paging.get("limit", PAGE_SIZE))
        while True:
            body = self._page(path, paging | {"limit": limit}, timeout)
            if body is None:
                limit = max(1, limit // 8)
                continue
            page = self._decode(body, Page)
            yield page
            if not page.metadata.next_page:
                return
            paging["continue"] = page.metadata.next_page
            if len(body) < MAX_PAGE_BYTES // 4:
                limit = min(largest, 2 * limit)

    def items(self, path: str, query: Query | None = None) -> list[Json]:
        raw = (item for page in self.pages(path, query) for item in page.items or ())
        return [self._decode(item, dict) for item in raw]

    def stream(self, path: str, query: Query, silence: float) -> Generator[bytes, None, None]:
        """Connect now, and give the body as it arrives."""
        return self._chunks(self._open("GET", path, None, query, "", silence))

    def _page(self, path: str, query: Query, timeout: float) -> bytearray | None:
        """None as soon as it proves too large, unless it is a single object."""
        body = bytearray()
        with closing(self._stream_when_admitted(path, query, timeout)) as chunks:
            for chunk in paced(chunks):
                body += chunk
                if len(body) > MAX_PAGE_BYTES and query["limit"] != 1:
                    return None
        return body

    def _stream_when_admitted(
        self, path: str, query: Query, timeout: float
    ) -> Generator[bytes, None, None]:
        """Waits out a short 429, which would otherwise cost all the pages before this one."""
        for _ in range(THROTTLED_ATTEMPTS - 1):
            try:
                return self.stream(path, query, timeout)
            except ApiError as error:
                if error.status != 429 or error.retry_after >= timeout:
                    raise
                time.sleep(error.retry_after or 1)
        return self.stream(path, query, timeout)

    def _chunks(self, response: urllib3.BaseHTTPResponse) -> Generator[bytes, None, None]:
        try:
            yield from response.stream(CHUNK_BYTES)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from error
        finally:
            response.close()
            response.release_conn()

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT_SECONDS,
        headers: Mapping[str, str] = {},
    ) -> Json:
        response = self._open(method, path, body, query, content_type, timeout, headers)
        answer: Json = self._decode(b"".join(self._chunks(response)), dict)
        return answer

    def _open(
        self,
        method: str,
        path: str,
        body: object,
        query: Query | None,
        content_type: str,
        timeout: float,
        more_headers: Mapping[str, str] = {},
    ) -> urllib3.BaseHTTPResponse:
        def send() -> urllib3.BaseHTTPResponse:
            headers = {"Accept": "application/json", "User-Agent": f"gpupin/{__version__}"}
            headers |= more_headers
            if body is not None:
                headers["Content-Type"] = content_type
            headers |= self._authorization()
            try:
                return self._pool.request(
                    method,
                    f"{self.host}{path}?{urlencode(query)}" if query else f"{self.host}{path}",
                    body=None if body is None else msgspec.json.encode(body),
                    headers=headers,
                    timeout=urllib3.Timeout(connect=min(timeout, 5), read=timeout),
                    retries=False,
                    preload_content=False,
                )
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise self._unreachable(error) from error

        response = send()
        if response.status == 401:  # the token on disk may have rotated
            response.drain_conn()
            self._load_credentials()
            response = send()
        if response.status >= 300:
            raise _refusal(response, b"".join(self._chunks(response)))
        return response

    def _authorization(self) -> Mapping[str, str]:
        """The library reads its whole configuration anew each time that it is asked for this."""
        if time.monotonic() > self._token_good_until:
            token = self._configuration.auth_settings().get("BearerToken")
            self._token_header = {"Authorization": token["value"]} if token else {}
            self._token_good_until = time.monotonic() + TOKEN_SECONDS
        return self._token_header

    def _decode(self, body: bytes | bytearray | msgspec.Raw, kind: type[Any]) -> Any:
        try:
            return decode(body, kind)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"{self.host} does not answer like Kubernetes: {error}") from error

    def _unreachable(self, error: Exception) -> ApiError:
        found = error.__cause__ or error
        cause = getattr(found, "strerror", None) or found
        return ApiError(0, f"cannot reach the Kubernetes API at {self.host}: {cause}")

    def _load_credentials(self) -> None:
        connection = connect(self._kubeconfig, self._context, SERVICE_ACCOUNT)
        self._configuration, self._pool, self.namespace = connection
        self.host: str = self._configuration.host.rstrip("/")
        self._token_good_until = 0


def _refusal(response: urllib3.BaseHTTPResponse, body: bytes) -> ApiError:
    status, wait = response.status, response.headers.get("Retry-After", "")
    if status == 401:
        return ApiError(401, "the Kubernetes API did not accept your credentials; log in again")
    try:
        message = decode(body, Status).message
    except ValueError:
        message = f"the Kubernetes API answered {status}: {body[:200].decode(errors='replace')}"
    seconds = min(float(wait), MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0
    return ApiError(status, message, seconds)
