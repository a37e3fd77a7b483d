"""Gives notice, and stores that: to pods on others' reserved devices, and to pods that are past
their namespace's limits. A notice counts only once its pod has been told."""

import math
from collections.abc import Collection

from msgspec.structs import replace

from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.plans import Notice, Plans, ReclaimNotice, pod_of_notice
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.notices import new_notice, new_reclaim_notice, strangers
from scheduler_ext.evict.reclaimer import Reclaimer
from scheduler_ext.evict.record import Record

# With the longest names, these leave a third of a ConfigMap to the plans.
MAX_NOTICES, MAX_RECLAIM_NOTICES = 2000, 1000
MAX_NEW_PER_ROUND = 20  # each is a call to the API server, during which no plan is made


class Notices:
    def __init__(
        self,
        ledger: Ledger,
        record: Record,
        reclaimer: Reclaimer,
        exempt_namespaces: Collection[str],
    ) -> None:
        self._ledger, self._record, self._reclaimer = ledger, record, reclaimer
        self._exempt = exempt_namespaces
        self._reviewed_at = -math.inf

    def review(self, plans: Plans, now: float) -> Plans:
        notices, of_reclaim = self._of_reservations(plans, now), self._of_reclaim(plans, now)
        self._reviewed_at = now
        barred = {key: until for key, until in plans.reclaimed_from.items() if now < until}
        return replace(plans, notices=notices, reclaim_notices=of_reclaim, reclaimed_from=barred)

    def _of_reservations(self, plans: Plans, now: float) -> dict[str, Notice]:
        ledger, notices, without = self._ledger, {}, []
        for each in strangers(ledger, self._exempt) if ledger.settings.preemption else ():
            if notice := plans.notices.get(each.key):
                notices[each.key] = notice
                self._tell_ledger_if_run_out(each.pod, notice, now)
            else:
                without.append(each)
        due = [(each, notice) for each in without if (notice := new_notice(each, now))]
        for each, notice in due[: min(MAX_NEW_PER_ROUND, MAX_NOTICES - len(notices))]:
            if self._record.notice(each, notice):
                notices[each.key] = notice
        return notices

    def _of_reclaim(self, plans: Plans, now: float) -> dict[str, ReclaimNotice]:
        ledger, notices, without = self._ledger, {}, []
        if (overdue := self._reclaimer.overdue) is None:
            return plans.reclaim_notices
        for key, each in overdue.items():
            if (pod := ledger.placed_pod(each.pod.uid)) is None:
                continue
            if notice := plans.reclaim_notices.get(key):
                notices[key] = replace(notice, limit=each.limit)
                self._tell_ledger_if_run_out(pod, notice, now)
            elif not pod.ends_at:
                without.append(each)
        for key in plans.reclaim_notices.keys() - notices.keys():
            if (pod := ledger.placed_pod(pod_of_notice(key))) and not pod.ends_at:
                ledger.victims_changed(pod.node or "")
                self._record.notice_cancelled(pod, plans.reclaim_notices[key])
        for each in without[: min(MAX_NEW_PER_ROUND, MAX_RECLAIM_NOTICES - len(notices))]:
            notice = new_reclaim_notice(each, ledger.settings.reclaim_notice_seconds, now)
            if self._record.reclaim_notice(each, notice):
                notices[each.key] = notice
        return notices

    def _tell_ledger_if_run_out(self, pod: Pod, notice: Notice, now: float) -> None:
        if any(self._reviewed_at < at <= now for at in (notice.until, notice.protected_until)):
            self._ledger.victims_changed(pod.node or "")
