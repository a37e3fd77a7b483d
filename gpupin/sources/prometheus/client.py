"""Instant queries to Prometheus, Thanos, Mimir or VictoriaMetrics, with errors that advise."""

import re
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import requests
from prometheus_api_client import PrometheusConnect
from urllib3.util.retry import Retry

from gpupin.background import paced
from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.formats.period import DAY, parse_duration
from gpupin.settings import PrometheusSettings
from gpupin.text import quoted

# An answer for a cluster of 40,000 GPUs has under 1 MiB.
MAX_ANSWER_MIB = 32
# Without this, VictoriaMetrics answers as of 30 s ago (-search.latencyOffset) and dates the
# answer now, so that old samples look new. Other servers ignore the parameter.
NO_LATENCY_OFFSET = {"nocache": "1"}
_HEADER = re.compile(r"([\w-]+)\s*[:=]\s*([ -~]*)", re.ASCII)
_ADVICE = {
    400: "check --prometheus-selector and the metric names",
    401: "check --prometheus-token-file, or the user name and password",
    403: "give the account the right to query",
    404: "check the path in --prometheus-url",
}


class Answer(NamedTuple):
    series: list[msgspec.Raw]  # each is decoded in its turn: `{"metric": {...}, "value": [...]}`
    warnings: list[str]  # why some series may be missing


class _Vector(msgspec.Struct):
    result: list[msgspec.Raw]


class _Reply(msgspec.Struct, rename="camel"):
    data: _Vector
    warnings: list[str] | None = None  # Thanos and Mimir, when a store does not answer
    is_partial: bool = False  # a VictoriaMetrics cluster, likewise


class _Runtime(msgspec.Struct, rename="camel"):
    storage_retention: str = ""


class _RuntimeReply(msgspec.Struct):
    data: _Runtime


class Prometheus:
    def __init__(self, url: str, settings: PrometheusSettings) -> None:
        self._settings = settings
        self._name = _without_credentials(url)
        self._headers = dict(map(_header, settings.prometheus_header))
        self._this_thread = threading.local()
        session = requests.Session()
        session.verify = settings.prometheus_ca_file or True
        session.stream = True  # so that the hook sees a reply before its body is downloaded
        session.hooks["response"].append(self._check_reply)
        self._client = PrometheusConnect(
            url.rstrip("/"),
            session=session,
            retry=Retry(total=0, read=False),  # the next refresh is the retry
            timeout=settings.prometheus_timeout_seconds,
        )

    def query(self, promql: str, at: float | None = None) -> Answer:
        """As of that time, or of now by the server's clock."""
        parameters = NO_LATENCY_OFFSET | ({} if at is None else {"time": f"{at:.3f}"})
        try:
            self._authenticate()
            series = self._client.custom_query(promql, parameters)
        except Exception as error:  # requests, urllib3 and ssl each raise their own
            raise PrometheusError(f"Prometheus at {self._name}: {self._cause(error)}") from error
        return Answer(series, self._this_thread.warnings)

    def retention_seconds(self) -> float | None:
        """For how long it keeps samples, up to a year. None if it goes by size alone, or does not
        say, as Thanos and Mimir do not."""
        try:
            self._authenticate()
            client, seconds = self._client, self._settings.prometheus_timeout_seconds
            reply = requests.get(
                f"{client.url}/api/v1/status/runtimeinfo",
                headers=client.headers,
                auth=client.auth,
                verify=self._settings.prometheus_ca_file or True,
                timeout=seconds,
            )
            said = msgspec.json.decode(reply.content, type=_RuntimeReply).data.storage_retention
        except (requests.RequestException, OSError, msgspec.DecodeError, PrometheusError):
            return None
        time_part = said.partition(" ")[0]  # it may go on with "or 50GiB"
        return 365 * DAY if "y" in time_part else parse_duration(time_part)

    def _check_reply(self, reply: requests.Response, **options: object) -> None:
        """What the client library leaves out: limits, advice on errors, and the warnings."""
        body = self._download(reply)
        if reply.status_code != 200:
            advice = _ADVICE.get(reply.status_code, "check --prometheus-url")
            said = quoted(body.decode(errors="replace").strip(), 200)
            raise PrometheusError(f"it answered {reply.status_code} {said}; {advice}")
        found = msgspec.json.decode(body, type=_Reply)
        partial = ["a storage node did not answer"] if found.is_partial else []
        self._this_thread.warnings = found.warnings or partial
        # The library would decode all series at once, which takes five times the answer's size.
        reply.json = lambda **_: {"data": {"result": found.data.result}}  # type: ignore[method-assign]

    def _download(self, reply: requests.Response) -> bytearray:
        """Bounds the size and the whole time, where a timeout bounds only each read."""
        seconds_left = self._settings.prometheus_timeout_seconds - reply.elapsed.total_seconds()
        deadline = time.monotonic() + seconds_left
        body = bytearray()
        with reply:
            for chunk in paced(iter(lambda: reply.raw.read1(2**16, decode_content=True), b"")):
                body += chunk
                if time.monotonic() > deadline:
                    raise requests.Timeout
                if len(body) > MAX_ANSWER_MIB * 2**20:
                    raise PrometheusError(
                        f"its answer is over {MAX_ANSWER_MIB} MiB; set --prometheus-selector"
                    )
        return body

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
        return (error.strerror if isinstance(error, OSError) else None) or str(error)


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
        secret = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise PrometheusError(f"cannot read {path}: {error}") from error
    if not secret.isprintable():  # or the HTTP library would quote it in its complaint
        raise PrometheusError(f"{path} should hold one line of UTF-8, with the secret alone")
    return secret
