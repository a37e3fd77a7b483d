"""The term says which extender may write Bindings.

An extender cannot tell whether the scheduler that calls it still leads. So whichever is asked to
bind starts a term of its own, with a higher number than the last. Each Binding names its term, and
the chart's admission policy refuses those of an earlier one, however late they arrive.

The number is an annotation on a ServiceAccount that has no other use. A Lease would be the natural
place, but once a policy that reads Leases has been deleted, as by `helm uninstall`, the API server
sees no change to any of them until it restarts. It always watches ServiceAccounts.
"""

import logging

import msgspec

from gpupin.clock import Clock
from gpupin.errors import ApiError
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.meta import Object

log = logging.getLogger(__name__)

TERM_OBJECT = "gpupin-binder"
TERM_ANNOTATION = "gpupin.io/binder-term"
TIMEOUT_SECONDS = 4
# How long a new term waits before it binds. The policy reads the term from each API server's cache,
# and a Binding that it has just admitted may still be on its way to etcd. Both take milliseconds.
POLICY_DELAY_SECONDS = 1


class Term:
    def __init__(self, kube: Kube, clock: Clock) -> None:
        self.number: int | None = None  # of the term that we started, unless we have ended it
        self._kube, self._clock = kube, clock
        self._path = f"/api/v1/namespaces/{kube.namespace}/serviceaccounts/{TERM_OBJECT}"
        self._has_warned = False

    def claim(self) -> None:
        """Start a term unless ours still runs, and return once no earlier one can bind.

        Without the object, or the right to read it, there are no terms, and Bindings name none.
        """
        stored = self._read()
        if stored is None:
            self.number = None
        elif _number_in(stored) != self.number:
            self._start_after(stored)

    def is_running(self, number: int | None) -> bool:
        """Whether that term is ours, and no other extender has started a later one."""
        stored = self._read()
        return number == self.number and (stored is None or _number_in(stored) == number)

    def end(self, number: int | None) -> None:
        """Have the next `claim` start a new term, if that one is still ours."""
        if self.number == number:
            self.number = None

    def _start_after(self, stored: Object) -> None:
        self.number = None
        # Go by the clock too, so that no number comes twice even if the object has been made anew.
        number = max(_number_in(stored) + 1, int(self._clock.time() * 1000))
        metadata = {
            "resourceVersion": stored.metadata.resource_version,
            "annotations": {TERM_ANNOTATION: str(number)},
        }
        self._kube.patch(self._path, {"metadata": metadata})
        self._clock.sleep(POLICY_DELAY_SECONDS)
        self.number = number
        log.info("this extender now writes the Bindings, in term %d", number)

    def _read(self) -> Object | None:
        try:
            return msgspec.convert(self._kube.get(self._path, timeout=TIMEOUT_SECONDS), Object)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            if not self._has_warned:
                log.warning("the API server cannot refuse a former leader's Bindings: %s", error)
            self._has_warned = True
            return None


def _number_in(stored: Object) -> int:
    text = stored.annotations.get(TERM_ANNOTATION, "")
    return int(text) if text.isdecimal() and len(text) < 19 else 0
