"""`gpupin demo`"""

import signal
from importlib.util import find_spec

import click

from gpupin.errors import GpupinError
from gpupin_cli import options


@click.command()
@options.option("--keep", is_flag=True, help="Stay up afterwards, for kubectl and the dashboard.")
def demo(keep: bool) -> None:
    """Try gpupin on a real local control plane with simulated GPUs."""
    if not (find_spec("rattler") and find_spec("pynvml")):
        raise GpupinError("the demo needs more libraries; install gpupin with its extra: [demo]")
    from sandbox import story

    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    story.play(click.echo, keep=keep)
