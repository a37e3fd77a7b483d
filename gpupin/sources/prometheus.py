"""Instant queries to Prometheus, Thanos or Mimir, with errors that say what to change."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests
from prometheus_api_client import PrometheusConnect
from urllib3.util.retry import Retry

from gpupin.background import paced
from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.text import quoted
from gpupin.settings import PrometheusSettings

MAX_ANSWER_BYTES = 128 * 2**20
_HEADER = re.compile(r"([\w-]+)\s*[:=]\s*([ -~]*)", re.ASCII)
_ADVICE = {
    400: "check --prometheus-selector and the metric names",
    401: "check --prometheus-token-file, or the user name and password",
    403: "give the account the right to query",
    404: "check the path in --prometheus-url",
}


class Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[msgspec.Raw]


class _Answer(msgspec.Struct):
    data: _Vector


class _LazyAnswer(requests.Response):
    """Leaves the samples unparsed: 40,000 at once would stall every request for 100 ms."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self.status_code, self._body = 200, body

    def json(self, **kwargs: Any) -> Any:
        return {"data": {"result": msgspec.json.decode(self._body, type=_Answer).data.result}}


class _Session(requests.Session):
    """Bounds an answer's size and its whole time, where a timeout bounds only each read."""

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        deadline = time.monotonic() + kwargs["timeout"]
        body = bytearray()
        kwargs.update(stream=True, allow_redirects=False)
        with super().send(request, **kwargs) as reply:
            for chunk in paced(iter(lambda: reply.raw.read1(2**16, decode_content=True), b"")):
                body += chunk
                if time.monotonic() > deadline:
                    raise requests.Timeout
                if len(body) > MAX_ANSWER_BYTES:
                    raise PrometheusError("its answer is over 128 MiB; set --prometheus-selector")
        if reply.status_code != 200:
            advice = _ADVICE.get(reply.status_code, "check --prometheus-url")
            said = quoted(body.decode(errors="replace").strip(), 200)
            raise PrometheusError(f"it answered {reply.status_code} {said}; {advice}")
        return _LazyAnswer(bytes(body))


class Prometheus:
    def __init__(self, url: str, settings: PrometheusSettings) -> None:
        self._settings = settings
        self._name = _without_credentials(url)
        self._headers = dict(map(_header, settings.prometheus_header))
        session = _Session()
        session.verify = settings.prometheus_ca_file or True
        self._client = PrometheusConnect(
            url.rstrip("/"),
            session=session,
            retry=Retry(total=0, read=False),  # the next refresh is the retry
            timeout=settings.prometheus_timeout_seconds,
        )

    def query(self, promql: str) -> Iterator[Sample]:
        try:
            self._authenticate()
            for raw in paced(self._client.custom_query(promql)):
                yield msgspec.json.decode(raw, type=Sample)
        except Exception as error:  # requests, urllib3 and ssl each raise their own
            raise PrometheusError(f"Prometheus at {self._name}: {self._cause(error)}") from error

    def _authenticate(self) -> None:
        """Read the files for each query, since they rotate."""
        settings = self._settings
        self._client.headers = dict(self._headers)
        if settings.prometheus_token_file:
            token = _secret(settings.prometheus_token_file)
            self._client.headers["Authorization"] = f"Bearer {token}"
        elif settings.prometheus_username:
            file = settings.prometheus_password_file
            password = _secret(file) if file else ""
            self._client.auth = (settings.prometheus_username.encode(), password.encode())

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, msgspec.DecodeError):
            return "its answer is not a query result (a login page?); check --prometheus-url"
        if isinstance(error, requests.exceptions.SSLError):
            return "its certificate is not trusted; set --prometheus-ca-file"
        if isinstance(error, requests.Timeout | TimeoutError):
            return f"no answer in {self._settings.prometheus_timeout_seconds:g} s"
        inner = error.__cause__ or error.__context__
        if inner and not isinstance(error, PrometheusError):
            return self._cause(inner)
        return str(error)


def _without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    except ValueError:
        pass
    raise GpupinError("--prometheus-url should look like http://prometheus.monitoring:9090")


def _header(text: str) -> tuple[str, str]:
    if match := _HEADER.fullmatch(text.strip()):
        return match[1], match[2]
    raise GpupinError("--prometheus-header should look like 'X-Scope-OrgID: team-a'")


def _secret(path: str) -> str:
    try:
        data = Path(path).read_bytes()
        # Windows PowerShell writes UTF-16, and Notepad a byte order mark.
        is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
        secret = data.decode("utf-16" if is_utf16 else "utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise PrometheusError(f"cannot read {path}: {error}") from error
    if not secret.isprintable():  # or the HTTP library would quote it in its complaint
        raise PrometheusError(f"{path} should hold one line, with the secret alone")
    return secret
