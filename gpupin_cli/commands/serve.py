"""`gpupin serve`: the flags of each service. `services` wires them up, inside the worker."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpupin import logs
from gpupin.model.formats.keys import FENCE_MODE, RELAY_MODES
from gpupin.settings import LedgerSettings
from gpupin_cli import options
from gpupin_cli.commands.inventory import require_agent_extra
from gpupin_cli.options import Flags

if TYPE_CHECKING:
    from node_agent.relay.kubelet import Kubelet

FILE = click.Path(exists=True, dir_okay=False)
YEAR_SECONDS = 365 * 24 * 3600
AGENT_PORT = 8081

node_name = options.option("--node-name", required=True, help="The node that this machine is.")
tls = options.combine(
    options.option(
        "--tls-cert", type=FILE, help="A certificate to serve; reloaded when it changes."
    ),
    options.option("--tls-key", type=FILE, help="Its key."),
)
FOLDER = click.Path(path_type=Path, resolve_path=True)
kubelet_directories = options.combine(
    options.option(
        "--kubelet-dir", type=FOLDER, default="/var/lib/kubelet", help="The kubelet's --root-dir."
    ),
    options.option(
        "--device-plugins-dir",
        type=FOLDER,
        help="Where device plugins register. By default, device-plugins in --kubelet-dir.",
    ),
)


def listen(port: int) -> options.Decorator:
    return options.option(
        "--listen",
        default=f"127.0.0.1:{port}",
        metavar="HOST:PORT",
        help="With no HOST, every address of IPv4 and IPv6.",
    )


def threshold(name: str) -> options.Decorator:
    flag, default = "--" + name.replace("_", "-"), getattr(LedgerSettings, name)
    return options.option(
        flag, type=options.Number(0, 1e9), default=default, help=options.HELP[name]
    )


class Server(click.Command):
    """Every service takes the flags for its log, and starts that first."""

    def __init__(self, *arguments: Any, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        levels, formats = click.Choice(logs.LEVELS), click.Choice(logs.FORMATS)
        options.option("--log-level", type=levels, default="info", help="The least to log.")(self)
        options.option("--log-format", type=formats, default="text", help="Of each line.")(self)

    def invoke(self, ctx: click.Context) -> object:
        logs.start(ctx.params.pop("log_level"), ctx.params.pop("log_format"))
        return super().invoke(ctx)


class Servers(click.Group):
    command_class = Server


@click.group(cls=Servers)
def serve() -> None:
    """Run one of gpupin's services."""


@serve.command()
@listen(8443)
@tls
@options.option(
    "--ca-secret", default="gpupin-ca", help="Without --tls-cert: where the CA is kept."
)
@options.option(
    "--ca-lifetime-seconds",
    type=options.Number(30, 10 * YEAR_SECONDS),
    default=YEAR_SECONDS,
    help="A new CA is made when a third of this is left.",
)
@options.admission
@options.cluster
def webhook(**flags: Any) -> None:
    """Check pins, and add their affinity and lock."""
    _run("webhook", flags, always_tls=True)


@serve.command()
@listen(8888)
@tls
@options.option(
    "--client-ca", type=FILE, help="Serve the scheduler's verbs only to this CA's clients."
)
@options.option(
    "--scheduler-lease",
    metavar="NAME",
    help="With several replicas: the Lease of the kube-scheduler in the same pod.",
)
@options.placement
@options.eviction
@options.idle
@options.ledger
@options.cluster
def extender(**flags: Any) -> None:
    """Filter, score and bind for kube-scheduler."""
    if flags["client_ca"] and not flags["tls_cert"]:
        raise click.UsageError(
            "--client-ca needs --tls-cert and --tls-key; `gpupin certs` makes all."
        )
    _run("extender", flags)


@serve.command()
@listen(8080)
@tls
@options.option("--public-names", is_flag=True, help="Show pod names to everyone, without a token.")
@options.injection
@options.pins
@options.idle
@options.ledger
@options.cluster
def dashboard(**flags: Any) -> None:
    """Serve the page and its JSON API."""
    _run("dashboard", flags)


@serve.command()
@listen(AGENT_PORT)
@node_name
@options.option("--pod-name", help="Its own pod, which it deletes if that was made without NVML.")
@options.option(
    "--interval-seconds",
    type=options.SECONDS,
    default=30,
    help="Between two reads of the inventory.",
)
@threshold("busy_memory_mib")
@threshold("busy_percent")
@options.injection
@options.cluster
def agent(**flags: Any) -> None:
    """Label this node with its GPUs, from NVML."""
    require_agent_extra("pynvml", "nvidia-ml-py")
    _run("agent", flags)


@serve.command()
@listen(8083)
@node_name
@kubelet_directories
@options.option(
    "--agent-port",
    type=click.IntRange(1, 65535),
    default=AGENT_PORT,
    help="Where this node's agent says which devices are busy.",
)
@options.cluster
def relay(**flags: Any) -> None:
    """Keep pinned, cordoned, reserved and busy devices from the kubelet."""
    require_agent_extra("grpc", "grpcio")
    from gpupin import serving
    from gpupin.sources.kube.client import Kube
    from node_agent.relay.app import run
    from node_agent.relay.relay import Relay

    listen = serving.checked_address(flags["listen"])
    kube = Kube(flags["kubeconfig"], flags["context"])
    run(Relay(kube, flags["node_name"], *_kubelet_and_state(flags), flags["agent_port"]), listen)


@serve.command()
@options.option("--pod-name", required=True, help="Its own pod.")
@kubelet_directories
def relay_limit(**flags: Any) -> None:
    """Serve gpupin.io/relay to the pods that outlive their node's relay."""
    require_agent_extra("grpc", "grpcio")
    from node_agent.relay.limit_keeper import keep_limit

    keep_limit(*_kubelet_and_state(flags), flags["pod_name"])


@serve.command()
@listen(8084)
@options.option("-l", "--selector", required=True, help="The labels of the nodes that get a relay.")
@options.option("--mode", type=click.Choice(RELAY_MODES), default=FENCE_MODE, help="Their mode.")
@options.cluster
def rollout(**flags: Any) -> None:
    """Enable and disable relays as nodes gain and lose some labels."""
    _run("rollout", flags)


@serve.command()
@listen(8082)
@options.ledger
@options.cluster
def claims(**flags: Any) -> None:
    """Create the claims of --injection dra, and keep the rules of --dra-taint-rules."""
    _run("claims", flags)


def _kubelet_and_state(flags: Flags) -> tuple["Kubelet", Path]:
    from node_agent.relay.kubelet import Kubelet

    root = flags["kubelet_dir"]
    return Kubelet(root, flags["device_plugins_dir"]), root / "gpupin"


def _run(name: str, flags: Flags, *, always_tls: bool = False) -> None:
    from gpupin import serving

    if bool(flags.get("tls_cert")) != bool(flags.get("tls_key")):
        raise click.UsageError("--tls-cert and --tls-key go together.")

    def build() -> serving.Service:
        from gpupin_cli.services import build

        return build(name, flags)

    serving.serve(build, flags["listen"], tls=always_tls or bool(flags.get("tls_cert")))
