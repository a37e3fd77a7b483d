"""Gives notice to the pods that are on others' reserved devices, and stores that."""

import math
from collections.abc import Collection

from msgspec.structs import replace

from gpupin.model.formats.plans import Plans
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.notices import new_notice, strangers
from scheduler_ext.evict.record import Record

MAX_NOTICES = 2000  # with the longest names, these leave half of a ConfigMap to the plans
MAX_NEW_PER_ROUND = 20  # each is a call to the API server, during which no plan is made


class Notices:
    def __init__(self, ledger: Ledger, record: Record, exempt_namespaces: Collection[str]) -> None:
        self._ledger, self._record, self._exempt = ledger, record, exempt_namespaces
        self._reviewed_at = -math.inf

    def review(self, plans: Plans, now: float) -> Plans:
        """A notice counts only once its pod has been told."""
        ledger, notices, without = self._ledger, {}, []
        for each in strangers(ledger, self._exempt) if ledger.settings.preemption else ():
            if (notice := plans.notices.get(each.key)) is None:
                without.append(each)
                continue
            notices[each.key] = notice
            if any(self._reviewed_at < at <= now for at in (notice.until, notice.protected_until)):
                ledger.notice_ran_out(each.pod.node or "")
        self._reviewed_at = now
        due = [(each, notice) for each in without if (notice := new_notice(each, now))]
        for each, notice in due[: min(MAX_NEW_PER_ROUND, MAX_NOTICES - len(notices))]:
            if self._record.notice(each, notice):
                notices[each.key] = notice
        return replace(plans, notices=notices)
