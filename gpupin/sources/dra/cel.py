"""A selector's rules as CEL on the attributes of NVIDIA's DRA driver.

Each expression accepts the same devices as `Rule.accepts`. It tests that an attribute exists before
reading it, because an error on one device makes the scheduler give up on all of them.
"""

import json
import re

from gpupin.model.cluster.card_models import HAMI_PREFIX, word_patterns
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.selectors import MIB, Rule
from gpupin.model.formats import keys, uuids

# The API server's limit. No expression of this length reaches its limit on cost.
MAX_EXPRESSION_BYTES = 10 * 1024

_ATTRIBUTES = f"device.attributes['{keys.DRA_DRIVER}']"
_CAPACITY = f"device.capacity['{keys.DRA_DRIVER}']"
_MODEL = f"{_ATTRIBUTES}.productName"
_TYPES = {Kind.WHOLE: "gpu", Kind.SLICE: "mig"}  # a claim never gets a replica


def rule_expression(rule: Rule) -> str:
    if rule.kinds:
        types = [name for kind, name in _TYPES.items() if kind in rule.kinds]
        return f"{_ATTRIBUTES}.?type.orValue('') in {json.dumps(types)}"
    if rule.min_bytes:
        least = f"quantity('{-(-rule.min_bytes // MIB)}Mi')"  # gpupin counts whole MiB
        return f"has({_CAPACITY}.memory) && {_CAPACITY}.memory.compareTo({least}) >= 0"
    negation = "!" if rule.excludes else ""
    tests = [negation + _has_uuid(rule.uuids)] if rule.uuids else []
    models = [*map(_has_words, rule.models), *map(_has_part, rule.model_parts)]
    if models:
        tests.append(f"has({_MODEL}) && {negation}({' || '.join(models)})")
    return (" && " if rule.excludes else " || ").join(tests)


def profile_expression(resource: str) -> str:
    """The slices of a `nvidia.com/mig-*` resource, whose name has a dot for a profile's plus."""
    parts = resource.removeprefix(keys.MIG_RESOURCE).split(".")
    pattern = _literal(f"^{'[.+]'.join(map(re.escape, parts))}$")
    return f"has({_ATTRIBUTES}.profile) && {_ATTRIBUTES}.profile.matches({pattern})"


def _has_uuid(listed: frozenset[str]) -> str:
    # HAMi's lists may have any text, but only a UUID as the driver spells it can match.
    real = ",".join(_literal(uuid) for uuid in sorted(listed) if uuids.canonical(uuid) == uuid)
    own_and_parent = f"[{_ATTRIBUTES}.?uuid.orValue(''), {_ATTRIBUTES}.?parentUUID.orValue('')]"
    return f"{own_and_parent}.exists(uuid, uuid in [{real}])"


def _has_words(model: str) -> str:
    return " && ".join(f"{_MODEL}.matches({_literal(each)})" for each in word_patterns(model))


def _has_part(part: str) -> str:
    return f"('{HAMI_PREFIX}' + {_MODEL}.lowerAscii()).contains({_literal(part)})"


def _literal(text: str) -> str:
    """CEL reads JSON's escapes, except for surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)
