"""JupyterHub with KubeSpawner: offer only the GPU counts that can start now."""

import asyncio
import json
import os
import urllib.request

GPUPIN = os.environ.get("GPUPIN_DASHBOARD_URL", "http://gpupin-dashboard.gpupin.svc:8080")
GPU = "nvidia.com/gpu"


def largest_request() -> int:
    try:
        with urllib.request.urlopen(f"{GPUPIN}/api/v1/availability", timeout=2) as answer:
            return int(json.load(answer)["resources"][GPU]["largest"])
    except (OSError, ValueError, KeyError):
        return 0  # notebooks without a GPU must start all the same


async def profiles(spawner: object) -> list[dict[str, object]]:
    largest = await asyncio.to_thread(largest_request)
    with_gpus: list[dict[str, object]] = [
        {
            "display_name": f"{count} x GPU",
            "slug": f"gpu-{count}",
            "kubespawner_override": {"extra_resource_limits": {GPU: str(count)}},
        }
        for count in (1, 2, 4, 8)
        if count <= largest
    ]
    return [{"display_name": "No GPU", "slug": "cpu", "default": True}, *with_gpus]


c.KubeSpawner.profile_list = profiles  # noqa: F821 (JupyterHub defines c)
# Zero to JupyterHub names a scheduler of its own, which would not ask gpupin.
c.KubeSpawner.scheduler_name = "default-scheduler"  # noqa: F821
