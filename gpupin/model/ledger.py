"""The ledger: nodes, pods, claims and readings in; an account per node out."""

from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from gpupin.model.account import Account
from gpupin.model.book import Book
from gpupin.model.directory import Directory
from gpupin.model.history import History
from gpupin.model.nodes import Claim, Node
from gpupin.model.pods import Pod
from gpupin.model.readings import Reading
from gpupin.settings import LedgerSettings

# The scheduler can ask about a new pod this long before our own watch shows it.
WATCH_DELAY_SECONDS = 2


class Ledger:
    def __init__(self, settings: LedgerSettings) -> None:
        self.settings = settings
        self.directory = Directory(self._node_changed)
        self.books: dict[str, Book] = {}
        self.placed: dict[str, Pod] = {}  # bound or booked, by UID
        self.booked: set[str] = set()  # those of them that the watch has not shown bound
        self.pending: dict[str, Pod] = {}
        self.claims: dict[str, Claim] = {}
        self.listeners: list[Callable[[str], None]] = []  # told each node whose account changed
        self._claim_on: dict[str, Claim] = {}  # by `pool/device`
        self._node_offering: dict[str, str] = {}  # likewise

    def account(self, node: str) -> Account | None:
        book = self.books.get(node)
        return book.account() if book else None

    def account_for(
        self, pod: Pod, node: str, now: float, evicted: Collection[str] = ()
    ) -> Account | None:
        """The account as it stands for this pod: its own booking never counts against it."""
        book = self.books.get(node)
        if book and (evicted or pod.uid in book.pods):
            book = book.supposing(absent=pod.uid, ended=evicted, now=now)
        return book.account() if book else None

    def pod_uids(self) -> list[str]:
        return [*self.placed, *self.pending]

    def has_left(self, uid: str, seen_at: float, now: float) -> bool:
        """Whether a pod that the scheduler asked about at `seen_at` has stopped waiting."""
        unknown = uid not in self.pending and now - seen_at > WATCH_DELAY_SECONDS
        return unknown or uid in self.placed

    def put_pod(self, pod: Pod) -> None:
        if (node := pod.node) is None:
            self.pending[pod.uid] = pod
            return
        self.pending.pop(pod.uid, None)
        known = self.placed.get(pod.uid)
        if known and known.node == node:
            # The API rounds this time down to the second, and by another clock.
            pod = replace(pod, bound_at=known.bound_at)
            self.booked.discard(pod.uid)
        self.unbook(pod.uid)
        if pod != known:
            self._place(node, pod)

    def drop_pod(self, uid: str, now: float) -> None:
        self.pending.pop(uid, None)
        self.unbook(uid)
        if (pod := self.placed.pop(uid, None)) and pod.node:
            self.books[pod.node].end(uid, now)
            self._changed(pod.node)

    def book(self, pod: Pod, node: str, now: float) -> None:
        """Count the pod on the node ahead of its Binding."""
        self.booked.add(pod.uid)
        self._place(node, replace(pod, node=node, bound_at=now))

    def unbook(self, uid: str) -> None:
        if uid in self.booked:
            self.booked.remove(uid)
            if node := self.placed.pop(uid).node:
                del self.books[node].pods[uid]
                self._changed(node)

    def put_claim(self, claim: Claim, now: float) -> None:
        if claim != self.claims.get(claim.uid):
            self.drop_claim(claim.uid, now, keeping=claim.devices)
            self.claims[claim.uid] = claim
            self._claim_on.update(dict.fromkeys(claim.devices, claim))
            self._reread_claims(claim.devices, now)

    def drop_claim(self, uid: str, now: float, keeping: Collection[str] = ()) -> None:
        if claim := self.claims.pop(uid, None):
            for name in claim.devices:
                if name not in keeping and self._claim_on.get(name) is claim:
                    del self._claim_on[name]
            self._reread_claims(claim.devices, now)

    def nodes_showing(self, reading: Reading) -> tuple[str, ...]:
        """Join by UUID. The host label is often a pod's name, so it is only the last resort."""
        if homes := self.directory.homes(reading.gpu_uuid):
            return homes
        node = self.directory.nodes.get(reading.host or "")
        return (node.name,) if node and not node.has_inventory else ()

    def observe(self, node: str, readings: Mapping[str, Reading], now: float) -> None:
        """Call for every node at every refresh, with no readings too: that ages the old ones."""
        if book := self.books.get(node):
            before = book.account()
            book.history.observe(readings, now)
            book.reopen()
            if book.account() != before:
                self._tell(node)

    def recall(self, onsets: Mapping[str, float]) -> None:
        """Take in when series turned busy, as a ledger that had been running would have seen."""
        for node, book in list(self.books.items()):
            for series in book.history.busy.keys() & onsets.keys():
                book.history.recall(series, onsets[series])
                self._changed(node)

    def _book_of(self, node: str) -> Book:
        if node not in self.books:
            self.books[node] = Book(History(self.settings))
        return self.books[node]

    def _place(self, node: str, pod: Pod) -> None:
        self.placed[pod.uid] = self._book_of(node).pods[pod.uid] = pod
        self._changed(node)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        for dra_name in _dra_devices(old):
            self._node_offering.pop(dra_name, None)
        self._node_offering.update(dict.fromkeys(_dra_devices(new), name))
        book = self._book_of(name)
        book.node, book.claims = new, self._claims_on(new)
        self._changed(name)

    def _claims_on(self, node: Node | None) -> dict[str, Claim]:
        return {name: self._claim_on[name] for name in _dra_devices(node) if name in self._claim_on}

    def _reread_claims(self, dra_names: Iterable[str], now: float) -> None:
        for node in {self._node_offering[n] for n in dra_names if n in self._node_offering}:
            book = self.books[node]
            before, book.claims = book.claims, self._claims_on(book.node)
            series = _dra_devices(book.node)
            freed = [series[name] for name in before if name not in book.claims]
            book.history.release(freed, len(freed), now)
            self._changed(node)

    def _changed(self, node: str) -> None:
        book = self.books[node]
        book.reopen()
        if not book.node and not book.pods:
            del self.books[node]
        self._tell(node)

    def _tell(self, node: str) -> None:
        for listener in self.listeners:
            listener(node)


def _dra_devices(node: Node | None) -> dict[str, str]:
    """The series key of each DRA device, by `pool/device`."""
    return {d.dra_name: d.series for d in node.devices.values() if d.dra_name} if node else {}
