"""Reads a pod's selector from its annotations: gpupin's own, and HAMi's as HAMi reads them."""

import re
from collections.abc import Callable, Mapping

from gpupin.model.cluster.card_models import word_patterns
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.selectors import ANY_DEVICE, MIB, Problem, Rule, Selector
from gpupin.model.formats import uuids
from gpupin.model.formats.quantities import parse_quantity
from gpupin.text import quoted

MODEL = "gpupin.io/model"
MIN_MEMORY = "gpupin.io/min-memory"
ONE_OF = "gpupin.io/one-of"
EXCLUDE = "gpupin.io/exclude"
NVLINK = "gpupin.io/nvlink"
KIND = "gpupin.io/kind"
OWN = (MODEL, MIN_MEMORY, ONE_OF, EXCLUDE, NVLINK, KIND)

HAMI_USE_UUID = "nvidia.com/use-gpuuuid"
HAMI_NOUSE_UUID = "nvidia.com/nouse-gpuuuid"
HAMI_USE_TYPE = "nvidia.com/use-gputype"
HAMI_NOUSE_TYPE = "nvidia.com/nouse-gputype"
HAMI_NUMA_BIND = "nvidia.com/numa-bind"
HAMI_NODE_POLICY = "hami.io/node-scheduler-policy"
# What Go's strconv.ParseBool takes for true. HAMi takes all else for false.
_GO_TRUE = ("1", "t", "T", "true", "TRUE", "True")

MAX_CHARACTERS = 32_768  # some 800 UUIDs
MAX_MODELS = 32
MAX_MODEL_CHARACTERS = 100

_LOOKS_LIKE_A_UUID = re.compile(r"(GPU|MIG)-[0-9a-f]{4}|[0-9a-f]{8}-", re.IGNORECASE)


class _Malformed(Exception):
    """Its arguments are the cause and the remedy."""


def read_selector(annotations: Mapping[str, str]) -> Selector:
    found = {key: text for key in KEYS if (text := annotations.get(key, "").strip())}
    if found.get(HAMI_NUMA_BIND) not in _GO_TRUE:
        found.pop(HAMI_NUMA_BIND, None)
    rules, problems = [], []
    for key, text in found.items():
        try:
            if len(text) > MAX_CHARACTERS:
                raise _Malformed(f"is longer than {MAX_CHARACTERS} characters", "Shorten it.")
            if key == NVLINK and text.lower() != "required":
                raise _Malformed(f"is {quoted(text)}", f'Write {NVLINK}: "required", or remove it.')
            if key in _RULES and text.strip(", "):
                rules.append(_RULES[key](key, text))
        except _Malformed as error:
            problems.append(Problem(key, *error.args))
    if not found:
        return ANY_DEVICE
    return Selector(
        rules=tuple(rules),
        nvlink=NVLINK in found,
        one_numa_node=HAMI_NUMA_BIND in found,
        problems=tuple(problems),
        annotations=tuple(found),
    )


def _model(key: str, text: str) -> Rule:
    if uuid := next(filter(_LOOKS_LIKE_A_UUID.match, _items(text)), None):
        raise _Malformed(f"has {quoted(uuid)}, which is not a model", f"List UUIDs in {ONE_OF}.")
    return Rule(key, text, models=_models(_items(text)))


def _min_memory(key: str, text: str) -> Rule:
    # People also write "40 GB" and "40GiB", which Kubernetes would not take.
    amount = parse_quantity(re.sub(r"(?<=[\d.]) (?=[A-Za-z])|B$", "", text))
    if amount and amount >= MIB:
        return Rule(key, text, min_bytes=int(amount))
    number = re.match(r"\d{1,3}(?!\d)", text)
    meant = number[0] if number and int(number[0]) else "40"
    cause = "which is not an amount of memory" if amount is None else "which is under 1 MiB"
    raise _Malformed(f"is {quoted(text)}, {cause}", f'Write it as "{meant}GB" or "{meant}Gi".')


def _one_of(key: str, text: str) -> Rule:
    return Rule(key, text, uuids=_uuids(_items(text)))


def _exclude(key: str, text: str) -> Rule:
    named = [item for item in _items(text) if _LOOKS_LIKE_A_UUID.match(item)]
    models = _models([item for item in _items(text) if not _LOOKS_LIKE_A_UUID.match(item)])
    return Rule(key, text, uuids=_uuids(named), models=models, excludes=True)


def _kind(key: str, text: str) -> Rule:
    items = _items(text.lower())
    for item in items:
        if item not in list(Kind):
            remedy = f"Write {', '.join(Kind)}, or several with commas between."
            raise _Malformed(f"has {quoted(item)}, which is no kind of device", remedy)
    return Rule(key, text, kinds=frozenset(map(Kind, items)))


def _hami_uuids(key: str, text: str) -> Rule:
    return Rule(key, text, uuids=frozenset(_items(text)), excludes=key == HAMI_NOUSE_UUID)


def _hami_types(key: str, text: str) -> Rule:
    parts = _within_limits(_items(text.lower()))
    return Rule(key, text, model_parts=parts, excludes=key == HAMI_NOUSE_TYPE)


def _items(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


def _uuids(items: list[str]) -> frozenset[str]:
    found = set()
    for item in items:
        if (uuid := uuids.canonical(item)) is None:
            raise _Malformed(
                f"has {quoted(item)}, which is not a whole device UUID",
                "Write GPU-<uuid> or MIG-<uuid>, with commas between. List them with: gpupin gpus",
            )
        found.add(uuid)
    return frozenset(found)


def _models(items: list[str]) -> tuple[str, ...]:
    for item in _within_limits(items):
        if not word_patterns(item) or re.search(r"[;|*\"'\[\]\n]", item):
            remedy = 'Write models with commas between, such as "A100, H100".'
            raise _Malformed(f"has {quoted(item)}, which is not a model", remedy)
    return tuple(items)


def _within_limits(models: list[str]) -> tuple[str, ...]:
    if len(models) > MAX_MODELS or any(len(model) > MAX_MODEL_CHARACTERS for model in models):
        cause = f"has over {MAX_MODELS} models, or one of over {MAX_MODEL_CHARACTERS} characters"
        raise _Malformed(cause, "Shorten it.")
    return tuple(models)


_RULES: dict[str, Callable[[str, str], Rule]] = {
    MODEL: _model,
    MIN_MEMORY: _min_memory,
    ONE_OF: _one_of,
    EXCLUDE: _exclude,
    KIND: _kind,
    HAMI_USE_UUID: _hami_uuids,
    HAMI_NOUSE_UUID: _hami_uuids,
    HAMI_USE_TYPE: _hami_types,
    HAMI_NOUSE_TYPE: _hami_types,
}
KEYS = (*_RULES, NVLINK, HAMI_NUMA_BIND)
