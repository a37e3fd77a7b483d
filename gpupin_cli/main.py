"""The command's entry point."""

import sys
from collections.abc import Mapping
from importlib import import_module

import click
from click.shell_completion import ShellComplete, get_completion_class

from gpupin import __version__
from gpupin.errors import GpupinError
from gpupin.text import printable

# Each command and its module, which is imported on demand. A service then holds no other
# command in its memory.
COMMANDS = {
    "nodes": "nodes",
    "gpus": "gpus",
    "free": "free",
    "jobs": "jobs",
    "usage": "usage",
    "reclaim": "reclaim",
    "queues": "queues",
    "explain": "explain",
    "cordon": "restrict",
    "uncordon": "restrict",
    "drain": "restrict",
    "reserve": "restrict",
    "release": "restrict",
    "reservation": "reservation",
    "recover": "repair",
    "retire": "repair",
    "relay": "relay",
    "doctor": "doctor",
    "verify": "verify",
    "support-bundle": "support_bundle",
    "inventory": "inventory",
    "certs": "certs",
    "scheduler-config": "scheduler_config",
    "serve": "serve",
    "demo": "demo",
    "probe": "probe",
}


class Gpupin(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, "completion"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a mistyped name click suggests one of the commands that it has, so it gets them all.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            module = import_module(f"gpupin_cli.commands.{COMMANDS[name]}")
            self.add_command(getattr(module, name.replace("-", "_")))
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except GpupinError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from error


@click.group(
    cls=Gpupin,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gpupin")
# As with kubectl, these may stand before the verb too.
@click.option("--kubeconfig", hidden=True)
@click.option("--context", hidden=True)
@click.option("-n", "--namespace", hidden=True)
@click.pass_context
def main(ctx: click.Context, /, **early: str | None) -> None:
    """Make Kubernetes respect GPUs pinned by UUID, and GPUs that are busy outside its books.

    Every flag is also a variable: --prometheus-url is GPUPIN_PROMETHEUS_URL.
    """
    ctx.default_map = _defaults(main, {name: value for name, value in early.items() if value})


def _defaults(command: click.Command, values: Mapping[str, str]) -> dict[str, object]:
    """The same values for every command below this one."""
    if isinstance(command, click.Group):
        return {name: _defaults(each, values) for name, each in command.commands.items()}
    return dict(values)


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the shell completion script.

    For bash: source <(gpupin completion bash)
    """
    script = get_completion_class(shell) or ShellComplete
    click.echo(script(main, {}, "gpupin", "_GPUPIN_COMPLETE").source())


def complete_for_kubectl() -> None:
    """kubectl runs this to complete `kubectl gpupin ...`."""
    *words, incomplete = sys.argv[1:] or [""]
    for item in ShellComplete(main, {}, "gpupin", "").get_completions(words, incomplete):
        if item.type == "plain":
            click.echo(item.value)
