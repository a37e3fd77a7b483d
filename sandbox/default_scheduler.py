"""What an admin does for routing `default-scheduler`, as the install page has it."""

import base64
import sys
from pathlib import Path

import yaml

from gpupin.errors import GpupinError
from sandbox.cluster import Sandbox
from sandbox.release import NAMESPACE


def store_certificate(sandbox: Sandbox, name: str, directory: Path) -> None:
    """As a Secret in gpupin's namespace."""
    files = (directory / each for each in ("tls.crt", "tls.key", "ca.crt"))
    data = {file.name: base64.b64encode(file.read_bytes()).decode() for file in files}
    sandbox.namespace(NAMESPACE)
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
    sandbox.kube.apply(f"/api/v1/namespaces/{NAMESPACE}/secrets/{name}", manifest)


def make_certificate(sandbox: Sandbox, directory: Path) -> None:
    """Before the install, so for whichever address the extender's Service gets."""
    hosts = [f"--host={sandbox.plane.network}.{last}" for last in range(1, 128)]
    _gpupin(sandbox, "certs", f"--out={directory}", *hosts)
    store_certificate(sandbox, "gpupin-extender-tls", directory)


def call_the_extender(sandbox: Sandbox, tls_directory: Path) -> None:
    """Restarts the cluster's own scheduler."""
    flags = [f"--extender-url=https://{sandbox.release.service('extender')}"]
    flags += ["--routing=default-scheduler", f"--tls-directory={tls_directory}"]
    configuration = yaml.safe_load(_gpupin(sandbox, "scheduler-config", *flags))
    configuration["extenders"][0]["nodeCacheCapable"] = False  # the chart runs the other form
    sandbox.plane.run_scheduler(configuration, "--pod-max-in-unschedulable-pods-duration=1s")


def _gpupin(sandbox: Sandbox, *arguments: str) -> str:
    result = sandbox.run(sys.executable, "-m", "gpupin_cli", *arguments)
    if result.returncode:
        raise GpupinError(result.stderr)
    return result.stdout
