"""What is wrong with a new or edited reservation, as far as that can be known beforehand."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from itertools import islice, takewhile

from gpupin.errors import GpupinError
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.selectors import Selector
from gpupin.model.formats.period import DAY, Period, timestamp
from gpupin.model.reservations.devices import countable, is_reserved_by_annotation, named_devices
from gpupin.model.reservations.terms import Terms, terms_of
from gpupin.text import quoted, some_of

# How far the periods of a repeating reservation are compared with others.
HORIZON_SECONDS, MAX_PERIODS = 370 * DAY, 400

Together = Iterator[tuple[float, frozenset[str]]]


def mistakes(
    new: Reservation, others: Iterable[Reservation], directory: Directory, now: float
) -> Iterator[str]:
    """Sentences that name the cause and the way out. Its spec must be readable."""
    terms = terms_of(new.spec)
    if unknown := [*_unknown_nodes(terms, directory), *_unknown_devices(terms, directory)]:
        yield from unknown
    elif too_many := _more_than_exist(terms, directory):
        yield too_many
    else:
        readable = {new.name: terms}
        for other in others:
            with suppress(GpupinError):
                readable.setdefault(other.name, terms_of(other.spec))
        yield from islice(_clashes(new.name, readable, directory, now), 1)


def _unknown_nodes(terms: Terms, directory: Directory) -> Iterator[str]:
    with_gpus = [name for name, node in directory.nodes.items() if node.devices]
    for name in islice((n for n in terms.spec.nodes if n not in with_gpus), 5):
        if name in directory.nodes:
            yield f"no GPU is known on node {name}. See why with: gpupin doctor"
        else:
            meant = "".join(f" Did you mean {n}?" for n in get_close_matches(name, with_gpus, 1))
            yield f"there is no node {quoted(name)}.{meant} List them with: gpupin nodes"


def _unknown_devices(terms: Terms, directory: Directory) -> Iterator[str]:
    for uuid in terms.spec.devices:
        if not directory.nodes_with(uuid):
            yield f"no node has {quoted(uuid)}. List the devices with: gpupin gpus"
    for uuid in named_devices(directory, terms.spec):
        for node in (directory.nodes[name] for name in directory.nodes_with(uuid)):
            if is_reserved_by_annotation(node, device := node.devices[uuid]):
                card = uuid if uuid in node.reserved else device.card
                yield f"{uuid} is reserved for pins already. End that with: gpupin release {card}"


def _more_than_exist(terms: Terms, directory: Directory) -> str | None:
    spec, nodes = terms.spec, list(directory.nodes.values())
    if not spec.count:
        return None
    models = {device.model for node in nodes for device in node.devices.values() if device.model}
    for rule in terms.selector.rules:
        for item in rule.models:
            if not any(rule.names(item, model) for model in models):
                known = some_of(models) or "none"
                return f"no GPU is of model {quoted(item)}. The cluster has: {known}"
    matching = [(node, list(countable(node, terms.selector))) for node in nodes]
    sizes = [len(devices) for _, devices in matching]
    exist = max(sizes, default=0) if spec.needs_one_node else sum(sizes)
    if exist < spec.count:
        where = "no node has more than" if spec.needs_one_node else "the cluster has only"
        return (
            f"it asks for {spec.count} GPUs, and {where} {exist} such whole GPUs outside DRA. "
            "Ask for fewer, or loosen the selector."
        )
    linked = (n for n, found in matching if len(found) >= spec.count and n.topology)
    has_nvlink = any(node.topology and node.topology.has_nvlink for node in linked)
    if terms.selector.nvlink and spec.count > 1 and not has_nvlink:
        return "no node with enough such GPUs has NVLink. Remove selector.nvlink."
    return None


def _clashes(name: str, terms: dict[str, Terms], directory: Directory, now: float) -> Iterator[str]:
    @cache
    def pool(selector: Selector) -> frozenset[str]:
        nodes = list(directory.nodes.values())
        return frozenset(each.uuid for node in nodes for each in countable(node, selector))

    @cache
    def is_within(inner: Selector, outer: Selector) -> bool:
        return pool(inner) <= pool(outer)

    named = {each: set(named_devices(directory, terms[each].spec)) for each in terms}

    @cache
    def takes(each: str, selector: Selector) -> int:
        """How many of that pool it needs for certain."""
        own = terms[each]
        if own.spec.count:
            return own.spec.count * is_within(own.selector, selector)
        return len(named[each] & pool(selector))

    for at, together in _in_force_with(name, terms, now):
        when = f"at {timestamp(at)}" if at > now else "now"
        for other in sorted(together - {name}):
            if both := named[name] & named[other]:
                yield (
                    f"reservation {other} has {min(both)} {when}. Choose other devices or "
                    "another time. List the reservations with: gpupin reservation list"
                )
        for selector in {terms[each].selector for each in together if terms[each].spec.count}:
            taken = {each: amount for each in together if (amount := takes(each, selector))}
            if name in taken and sum(taken.values()) > len(pool(selector)):
                yield (
                    f"with {some_of(taken.keys() - {name})} it would need {sum(taken.values())} of "
                    f"{len(pool(selector))} such GPUs {when}. Ask for fewer, or choose another "
                    "time. List the reservations with: gpupin reservation list"
                )


def _in_force_with(name: str, terms: dict[str, Terms], now: float) -> Together:
    """Each set of reservations that are Active together with that one, and from when."""
    own = _soon(terms[name], now)
    if not own:
        return
    since, changes = max(now, own[0].since), []
    for each in terms:
        for period in own if each == name else _soon(terms[each], since):
            changes += [(max(period.since, since), 1, each), (period.until, -1, each)]
    active, seen = Counter[str](), set[Collection[str]]()
    for at, change, each in sorted(changes):  # what ends at one moment comes before what starts
        active[each] += change
        if change > 0 and active[name] and (together := frozenset(+active)) not in seen:
            seen.add(together)
            yield at, together


def _soon(terms: Terms, after: float) -> list[Period]:
    periods = islice(terms.periods(after), MAX_PERIODS)
    if (first := next(periods, None)) is None:
        return []
    horizon = max(first.since, after) + HORIZON_SECONDS
    return [first, *takewhile(lambda period: period.since < horizon, periods)]
