import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from certs import rotation
from certs.authority import issue, make_authority
from certs.files import FileCertificates, write_mutual_tls
from gpupin.errors import GpupinError

START = datetime(2030, 1, 1, tzinfo=UTC)
YEAR, DAY = timedelta(days=365), timedelta(days=1)


def verify(leaf, authorities, now):
    store = Store([authority.certificate for authority in authorities])
    verifier = (
        PolicyBuilder().store(store).time(now).build_server_verifier(x509.DNSName("hook.svc"))
    )
    return verifier.verify(leaf.certificate, [])


def test_through_years_of_rotation_a_leaf_is_trusted_by_a_bundle_a_day_older_or_newer():
    authorities = rotation.renewed([], START, YEAR)
    leaf, issuers = issue(authorities[0], ["hook.svc"], START, YEAR / 12), set()
    for now in (START + day * DAY for day in range(1, 1100)):
        old_leaf, old_bundle = leaf, authorities
        authorities = rotation.renewed(authorities, now, YEAR)
        signer = rotation.signer(authorities, now)
        if rotation.needs_leaf(leaf, signer, now):
            leaf = issue(signer, ["hook.svc"], now, YEAR * rotation.LEAF_SHARE)
        assert verify(leaf, old_bundle, now)
        assert verify(old_leaf, authorities, now)
        assert len(authorities) <= 2
        issuers.add(leaf.certificate.issuer)
    assert len(issuers) == 5


@pytest.mark.parametrize("days", [364, 500])
def test_after_a_long_outage_the_signer_has_life_left(days):
    now = START + days * DAY
    authorities = rotation.renewed([make_authority(START, YEAR)], now, YEAR)
    assert rotation.signer(authorities, now).spent(now) == 0


def test_a_half_written_pair_leaves_the_last_good_one_in_use(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    write_mutual_tls(old, ["localhost"], DAY)
    write_mutual_tls(new, ["localhost"], YEAR)
    files = FileCertificates(str(old / "tls.crt"), str(old / "tls.key"))
    files.reload()
    first = files.tls.expires_at

    for content in ((new / "tls.crt").read_bytes()[:200], (new / "tls.crt").read_bytes()):
        (old / "tls.crt").write_bytes(content)
        with pytest.raises(GpupinError, match=r"cannot load .*tls\.crt"):
            files.reload()
        assert files.tls.expires_at == first
    (old / "tls.key").write_text((new / "tls.key").read_text(), "utf-8-sig", newline="\r\n")
    files.reload()
    assert files.tls.expires_at > first


def test_mutual_tls_files_are_private_and_never_overwritten(tmp_path):
    write_mutual_tls(tmp_path, ["10.0.0.1", "extender.svc"], DAY)
    before = (tmp_path / "tls.key").read_bytes()
    ssl.create_default_context().load_cert_chain(tmp_path / "client.crt", tmp_path / "client.key")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*.key")} == {0o600}
    with pytest.raises(GpupinError, match="exists and may be in use"):
        write_mutual_tls(tmp_path, ["localhost"], DAY)
    assert (tmp_path / "tls.key").read_bytes() == before
