"""Certificates in files: cert-manager's or the admin's to serve, and a set for mutual TLS."""

import codecs
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from certs.authority import issue, make_authority
from certs.context import ServingTls
from gpupin.background import repeat
from gpupin.errors import GpupinError

RELOAD_SECONDS = 2


class FileCertificates:
    def __init__(self, certificate: str, key: str, client_ca: str | None = None) -> None:
        self.tls = ServingTls()
        self._paths = [path for path in (certificate, key, client_ca) if path]
        self._loaded: list[bytes] = []

    def start(self) -> ServingTls:
        self.reload()
        repeat(self.reload, RELOAD_SECONDS)
        return self.tls

    def reload(self) -> None:
        try:
            contents = [Path(p).read_bytes().removeprefix(codecs.BOM_UTF8) for p in self._paths]
            if contents != self._loaded:
                self.tls.use(*contents)
                self._loaded = contents
        except (OSError, GpupinError) as error:
            raise GpupinError(f"cannot load {', '.join(self._paths)}: {error}") from error


def write_mutual_tls(directory: Path, hosts: Sequence[str], lifetime: timedelta) -> list[Path]:
    """Write a server's and a client's pair. The CA's key is dropped, so it signs no others."""
    now = datetime.now(UTC)
    authority = make_authority(now, lifetime)
    server = issue(authority, hosts, now, lifetime)
    client = issue(authority, ["kube-scheduler"], now, lifetime, client=True)
    files = {
        directory / "ca.crt": authority.certificate_pem,
        directory / "tls.crt": server.certificate_pem,
        directory / "tls.key": server.key_pem,
        directory / "client.crt": client.certificate_pem,
        directory / "client.key": client.key_pem,
    }
    if existing := next((path for path in files if path.exists()), None):
        raise GpupinError(f"{existing} exists and may be in use; choose another --out")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            mode = 0o600 if path.suffix == ".key" else 0o644
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
    except OSError as error:
        raise GpupinError(f"cannot write to {directory}: {error.strerror}") from error
    return list(files)
