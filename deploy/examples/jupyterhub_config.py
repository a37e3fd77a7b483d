"""JupyterHub with KubeSpawner: offer each GPU model and MIG slice, as many as would start now."""

import asyncio
import html
import json
import logging
import os
import re
import urllib.request
from collections.abc import Iterator
from typing import Any

GPUPIN = os.environ.get("GPUPIN_DASHBOARD_URL", "http://gpupin-dashboard.gpupin.svc:8080")
NO_GPU = {"display_name": "No GPU", "slug": "cpu", "default": True}

Json = dict[str, Any]


def availability() -> Json:
    try:
        with urllib.request.urlopen(f"{GPUPIN}/api/v1/availability", timeout=5) as answer:
            return json.load(answer)["resources"]
    except Exception as error:  # notebooks without a GPU must start all the same
        logging.getLogger("JupyterHub").warning("no GPUs offered: %s: %s", GPUPIN, error)
        return {}


def gpu_profiles(resources: Json) -> Iterator[Json]:
    for listed_as, room in resources.items():
        resource = room.get("limit", listed_as)
        part = resource.partition("/mig-")[2]
        where = "" if resource == listed_as else " (DRA)"
        for model, each in room["models"].items():
            name = f"MIG {part} of {model}" if part else model
            yield from profiles_of(name + where, resource, each["kinds"])
        # On a mixed node, GPUs may be free for a pod that takes any model, and for no other.
        if room["anyModelOnly"]:
            own = {kind: line for kind, line in room["kinds"].items() if kind != "shared"}
            yield from profiles_of(f"Any {part or 'GPU'}", resource, own)


def profiles_of(name: str, resource: str, kinds: Json) -> Iterator[Json]:
    for kind, line in kinds.items():
        is_plain = kind == ("slice" if "/mig-" in resource else "whole")
        if line["largest"]:
            yield profile(name if is_plain else f"{name}, {kind}", resource, line["largest"], line)


def profile(name: str, resource: str, largest: int, needs: Json) -> Json:
    amounts = {
        str(amount): {
            "display_name": str(amount),
            "default": amount == 1,
            "kubespawner_override": {"extra_resource_limits": {resource: str(amount)}},
        }
        for amount in range(1, largest + 1)
    }
    return {
        "display_name": html.escape(name),  # KubeSpawner's form takes it for markup
        "description": f"Up to {largest} would start now.",
        "slug": re.sub(r"[^a-z0-9]+", "-", f"{resource} {name}".lower()),
        "profile_options": {"amount": {"display_name": "How many", "choices": amounts}},
        "kubespawner_override": {
            "extra_annotations": needs["annotations"],
            "node_selector": needs["nodeSelector"],
            **({"node_affinity_required": [avoiding(needs)]} if needs.get("avoidNodes") else {}),
            "tolerations": lambda spawner: with_tolerations(spawner.tolerations, needs),
        },
    }


def avoiding(needs: Json) -> Json:
    """Kubernetes takes only one name in each requirement."""
    not_it = {"key": "metadata.name", "operator": "NotIn"}
    return {"matchFields": [not_it | {"values": [node]} for node in needs["avoidNodes"]]}


def with_tolerations(own: list[Json] | dict[str, Json], needs: Json) -> list[Json]:
    """KubeSpawner would replace the hub's own with a profile's."""
    kept = list(own.values()) if isinstance(own, dict) else own
    return kept + [each for each in needs["tolerations"] if each not in kept]


async def profiles(spawner: object) -> list[Json]:
    return [NO_GPU, *gpu_profiles(await asyncio.to_thread(availability))]


c.KubeSpawner.profile_list = profiles  # noqa: F821 (JupyterHub defines c)
# Zero to JupyterHub names a scheduler of its own, which would not ask gpupin.
c.KubeSpawner.scheduler_name = "default-scheduler"  # noqa: F821
