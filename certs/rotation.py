"""When authorities and leaves are replaced. Every replica reaches the same answer by itself.

old CA  |------------ signs ------------|- trusted -|
new CA                     |- trusted -|------------ signs ...
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from certs.authority import Pair, make_authority

RENEW_AT = 2 / 3
# Time for a new authority to reach every API server: a month, of a year's life.
SIGN_AT = 1 / 12
LEAF_SHARE = 1 / 12


def renewed(authorities: Sequence[Pair], now: datetime, lifetime: timedelta) -> list[Pair]:
    """The authorities to trust now, oldest first."""
    alive = [authority for authority in authorities if authority.spent(now) < 1]
    if not alive or alive[-1].spent(now) >= RENEW_AT:
        alive.append(make_authority(now, lifetime))
    return alive


def signer(authorities: Sequence[Pair], now: datetime) -> Pair:
    oldest, newest = authorities[0], authorities[-1]
    # After a long outage, the old one may expire before every API server trusts the new one.
    return newest if newest.spent(now) >= SIGN_AT or oldest.spent(now) >= 1 - SIGN_AT else oldest


def needs_leaf(leaf: Pair | None, authority: Pair, now: datetime) -> bool:
    if leaf is None or leaf.certificate.issuer != authority.certificate.subject:
        return True
    return leaf.spent(now) >= RENEW_AT
