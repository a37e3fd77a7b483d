"""`gpupin probe`"""

import signal
import sys
from typing import Any

import click

from gpupin_cli import options
from gpupin_cli.commands.inventory import require_agent_extra


@click.command(hidden=True)
@options.option("--pod-name", required=True, help="Its own pod.")
@options.option("--allocate-mib", type=click.IntRange(0), default=0, help="GPU memory to hold.")
@options.cluster
def probe(pod_name: str, allocate_mib: int, **flags: Any) -> None:
    """Write on this pod which GPUs it sees, and wait. `gpupin verify` runs this."""
    # As a container's first process, it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
    require_agent_extra("pynvml", "nvidia-ml-py")
    from gpupin.sources.kube.client import Kube
    from node_agent.probe import look, publish

    publish(Kube(flags["kubeconfig"], flags["context"]), pod_name, look(allocate_mib))
    signal.pause()
