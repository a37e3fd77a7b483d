"""What the command does without a cluster."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import click
import msgspec
import pytest
from click.testing import CliRunner

from gpupin import __version__
from gpupin_cli.main import main
from sandbox.hardware import H100, Machine
from sandbox.nvml import Hardware
from sandbox.processes import free_port
from tests.builders import ROOT

BIN = Path(sys.executable).parent


def run(*command, **env):
    env = os.environ | {"KUBECONFIG": os.devnull} | env
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)


def commands(group=main):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from commands(command) if isinstance(command, click.Group) else [command]


def test_version_under_both_names():
    for name in ("gpupin", "kubectl-gpupin"):
        assert run(BIN / name, "--version").stdout == f"gpupin, version {__version__}\n"


def test_help_imports_no_heavy_library():
    imported = run(sys.executable, "-X", "importtime", "-m", "gpupin_cli", "--help").stderr
    assert "click" in imported
    assert not re.search(r"\b(kubernetes|flask|requests|cryptography|gevent|yaml)\b", imported)


def test_a_service_imports_no_other_command():
    imported = run(sys.executable, "-v", "-m", "gpupin_cli", "serve", "--help").stderr
    assert "gpupin_cli.commands.serve" in imported
    assert "gpupin_cli.commands.doctor" not in imported


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'nodes'?" in run(BIN / "gpupin", "nodse").stderr


def test_every_flag_is_a_variable_and_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text()
    for command in commands():
        for option in (each for each in command.params if isinstance(each, click.Option)):
            flag = max(option.opts, key=len)
            assert flag in reference
            variable = "GPUPIN_" + flag[2:].upper().replace("-", "_")
            # A stray variable must not decide which GPU is meant, or who is evicted from it.
            may_have_none = option.name in ("names", "node") or command.name in ("create", "drain")
            assert option.envvar == variable or (may_have_none and option.envvar is None)


def test_completion():
    assert "_GPUPIN_COMPLETE" in CliRunner().invoke(main, ["completion", "bash"]).stdout
    assert run(BIN / "kubectl_complete-gpupin", "nodes", "-o", "").stdout.split() == [
        "wide",
        "json",
        "yaml",
    ]


def test_inventory_prints_what_the_agent_would_publish(tmp_path):
    machine = Machine("n").add(H100, slices=["3g.40gb"])
    (tmp_path / "gpus").write_bytes(msgspec.json.encode(Hardware(machine.gpus)))
    with_gpus = (sys.executable, "-m", "sandbox.nvml", tmp_path / "gpus", "inventory")
    assert f"{machine.uuids[0]}   MIG 3g.40gb" in run(*with_gpus).stdout
    assert (
        f"uuid.gpupin.io/{machine.uuids[0]}"
        in json.loads(run(*with_gpus, "-o", "json").stdout)["labels"]
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nodes", "cannot load a cluster"),
        ("serve extender --listen 127.0.0.1:{free}", "cannot load a cluster"),
        ("serve extender --listen nowhere", "should be HOST:PORT"),
        ("serve extender --listen 127.0.0.1:{taken}", "cannot listen on"),
        ("serve extender --refresh-seconds nan", "--refresh-seconds"),
        ("serve relay --node-name n --listen 127.0.0.1:{free}", "cannot load a cluster"),
        ("serve relay --node-name n --listen 127.0.0.1:{taken}", "cannot listen on"),
        ("serve webhook --routing other", "'dedicated', 'default-scheduler', 'none'"),
        ("serve webhook --tls-cert pyproject.toml", "go together"),
        ("reserve GPU-1 -n Not_A_Name", "not a namespace's name"),
        ("certs --out {directory} --host a/b", "not a host name"),
    ],
)
def test_a_mistake_gets_its_reason_and_no_traceback(arguments, words, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"free": free_port(), "taken": taken.getsockname()[1], "directory": tmp_path}
        result = run(BIN / "gpupin", *arguments.format(**values).split())
    assert result.returncode != 0
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_a_cluster_that_is_down_is_named(tmp_path):
    server = f"http://127.0.0.1:{free_port()}"
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    result = CliRunner().invoke(main, ["--kubeconfig", str(tmp_path / "config"), "free"])
    assert f"cannot reach the Kubernetes API at {server}" in result.stderr
