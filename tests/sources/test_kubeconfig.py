"""TLS as a kubeconfig sets it, against a server on loopback that asks for a client certificate."""

import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from certs.authority import Pair, issue, make_authority
from gpupin.errors import GpupinError
from gpupin.sources.kube.client import Kube

NOW, DAY = datetime.now(UTC), timedelta(days=1)


def old_style_authority():
    """It has no key usage extension, for which Python 3.13's strict checks reject it."""
    modern = make_authority(NOW, DAY)
    like = modern.certificate
    validity = (like.not_valid_before_utc, like.not_valid_after_utc)
    builder = x509.CertificateBuilder(like.issuer, like.subject, like.public_key(), 1, *validity)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return Pair(builder.sign(modern.key, hashes.SHA256()), modern.key)


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"hello": "admin"}')


@pytest.fixture
def call(tmp_path):
    authority = old_style_authority()
    (tmp_path / "ca.crt").write_bytes(authority.certificate_pem)
    (tmp_path / "other.crt").write_bytes(make_authority(NOW, DAY).certificate_pem)
    for name in ("server", "client"):
        pair = issue(authority, ["127.0.0.1", "kubernetes"], NOW, DAY, client=name == "client")
        (tmp_path / f"{name}.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    tls.load_verify_locations(tmp_path / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED

    def get(cluster):
        user = {"client-certificate": "client.pem", "client-key": "client.pem"}
        address = {"server": f"https://127.0.0.1:{server.server_port}"}
        kubeconfig = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": address | cluster}],
            "users": [{"name": "c", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        return Kube(str(tmp_path / "kubeconfig")).get("/")

    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield get
        server.shutdown()


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
@pytest.mark.parametrize(
    "cluster",
    [
        {"certificate-authority": "ca.crt"},
        {"certificate-authority": "ca.crt", "tls-server-name": "kubernetes"},
        {"insecure-skip-tls-verify": True},
    ],
)
def test_a_server_that_kubectl_trusts_is_trusted(call, cluster):
    assert call(cluster) == {"hello": "admin"}


@pytest.mark.parametrize(
    "cluster",
    [
        {},
        {"certificate-authority": "other.crt"},
        {"certificate-authority": "ca.crt", "tls-server-name": "another"},
    ],
)
def test_no_other_is(call, cluster):
    with pytest.raises(GpupinError, match="certificate verify failed"):
        call(cluster)
