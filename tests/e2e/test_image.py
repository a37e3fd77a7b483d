"""The image, built and run as tests/image.py says, with the chart's containers and volumes."""

import stat

import pytest
import yaml

from gpupin.model.formats import keys
from gpupin.sources.kube.client import SERVICE_ACCOUNT
from gpupin.sources.objects.nodes import NODES
from sandbox.hardware import Machine
from sandbox.processes import Process, fetch, free_port
from sandbox.programs import KUBERNETES_MINOR
from sandbox.real_node.driver import Driver, compile_nvml
from sandbox.runtime import on_pod_address
from tests import image as images
from tests.builders import ROOT, gpus
from tests.image import Mount
from tests.rendering import pod_templates, render

SERVERS = ("webhook", "extender", "dashboard", "agent", "relay", "claims")
NODE = gpus("from-the-image")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def image(namespaces, tmp_path_factory):
    return images.build(tmp_path_factory.mktemp("image"))


def test_any_user_can_read_it_and_nobody_can_write_to_it(image):
    installed = [path for path in image.path("/opt").rglob("*") if not path.is_symlink()]
    assert [path for path in installed if not path.stat().st_mode & stat.S_IROTH] == []
    status = image.run("cat", "/proc/self/status")
    assert ("Uid:\t65532\t" in status, f"CapEff:\t{0:016}" in status) == (True, True)
    with pytest.raises(AssertionError, match="Read-only file system"):
        image.run("touch", "/opt/gpupin/file")


def test_the_package_has_its_data_files_and_needs_no_development_tool(image):
    (packages,) = image.path("/opt/gpupin/lib").glob("python*/site-packages")
    for folder in ("deploy/chart", "deploy/examples", "dashboard/static"):
        files = (path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.*"))
        assert [f for f in files if f.suffix != ".pyc" and not (packages / f).exists()] == []
    image.run("python", "-c", "import sandbox.story, sandbox.nvml, gpupin_cli.commands.demo")


def test_each_server_starts_with_only_what_the_chart_mounts(image, cluster, tmp_path):
    """The agent finds NVML by the values for GKE, where no runtime injects it."""
    values = yaml.safe_load((ROOT / "deploy/platforms/gke.yaml").read_text())
    for name in SERVERS:
        values.setdefault(name, {})["port"] = free_port()
    templates = pod_templates(render("--set=injection=dra", values=values)).values()
    settings = cluster.kube.get("/api/v1/namespaces/gpupin/configmaps/gpupin")["data"]
    cluster.add(Machine(NODE.name))  # with no label that would draw the sandbox's own agent
    driver = Driver(tmp_path / "agent-nvidia", library=None)
    (driver.directory / "lib64").mkdir()
    compile_nvml(driver.directory / "lib64")
    driver.show(NODE, {})
    from_the_kubelet = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": cluster.sandbox.plane.port,
        "NVML_DEVICES": "/nvidia/devices.tsv",
        "HOME": "/",
    }
    account = service_account(cluster.sandbox.plane, tmp_path / "account")

    servers = {}
    for container in (each for pod in templates for each in pod["spec"]["containers"]):
        if (name := container["name"]) in SERVERS:
            words = [
                *image.entrypoint,
                *(on_pod_address(a, "127.0.0.1") for a in container["args"]),
            ]
            env = settings | from_the_kubelet | variables(container)
            command = image.command(words, env, [account, *volumes(container, tmp_path)])
            process = Process(command, tmp_path / f"{name}.log")
            cluster.cleanup.callback(process.stop)
            (port,) = container["ports"]
            servers[name] = process, f"{port['name']}://127.0.0.1:{port['containerPort']}"

    # The relay has no kubelet here, and before 1.34 there are no claims to watch.
    never_ready = {"relay", "claims"} if KUBERNETES_MINOR < 34 else {"relay"}
    for name in SERVERS:
        process, url = servers[name]
        probe = f"{url}/healthz" if name in never_ready else f"{url}/readyz"
        process.wait_until(f"the {name}", lambda probe=probe: fetch(probe))
    servers["relay"][0].wait_until("the relay's lock", lambda: any(tmp_path.glob("relay-state/*")))
    assert "<html" in fetch(servers["dashboard"][1])
    labels = cluster.kube.get(f"{NODES}/{NODE.name}")["metadata"]["labels"]
    assert {keys.UUID_LABEL + uuid for uuid in NODE.uuids} <= labels.keys()
    for name, (process, _) in servers.items():
        log = process.log.read_text()
        assert not any(words in log for words in ("Traceback", "Read-only", "denied")), (name, log)


def service_account(plane, directory):
    """With the admin's token: the other end-to-end tests run on the chart's RBAC."""
    directory.mkdir()
    (directory / "token").write_text(plane.token)
    (directory / "namespace").write_text("gpupin")
    (directory / "ca.crt").write_text((plane.directory / "ca.crt").read_text())
    return Mount(str(SERVICE_ACCOUNT), directory)


def variables(container):
    def value(variable):
        path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        return {"spec.nodeName": NODE.name, "metadata.name": "pod"}.get(path) or variable["value"]

    return {variable["name"]: value(variable) for variable in container["env"]}


def volumes(container, directory):
    for mount in container["volumeMounts"]:
        folder = directory / f"{container['name']}-{mount['name']}"
        folder.mkdir(exist_ok=True)
        yield Mount(mount["mountPath"], folder, mount.get("readOnly", False))
