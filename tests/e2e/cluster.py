"""The sandbox as the end-to-end tests use it."""

import contextlib
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import requests
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from gpupin.errors import GpupinError
from gpupin.sources.objects.nodes import NODES
from gpupin_cli.main import main
from sandbox.hardware import H100, Machine
from sandbox.pods import pod, waits_because
from sandbox.processes import Process, fetch, free_port, wait_for
from sandbox.release import merged
from tests.builders import gpus
from tests.e2e.service_proxy import ServiceProxy

A = gpus("gpu-a", labels={"zone": "a"})
B = gpus("gpu-b", labels={"zone": "b"})
MIG = Machine("gpu-mig").add(H100, slices=["3g.40gb", "1g.10gb", "1g.10gb"])
MACHINES = (A, B, MIG)
UNKNOWN = gpus("nowhere").uuids[0]
SMALL = {
    "webhook": {"replicas": 1},
    "scheduler": {"replicas": 1},
    "prometheus": {"timeoutSeconds": 3},
}
RBAC = "/apis/rbac.authorization.k8s.io/v1"


def http(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=30, **options)


def burst(namespace, manifests):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(namespace.create, manifests))


def counts(number, prefix="job"):
    return [pod(f"{prefix}-{each}", gpus=1) for each in range(number)]


def settled(namespace):
    """Once every pod runs or has been turned down by every node: the node of each that runs."""

    def check():
        for found in namespace.pods():
            status = found["status"]
            if status["phase"] != "Running" and "nodes are available" not in waits_because(found):
                raise GpupinError(f"{found['metadata']['name']} is {status}")
        return True

    wait_for("the pods to settle", check)
    return namespace.running()


def series_name(sample):
    labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
    return f"{sample.name}{{{labels}}}" if labels else sample.name


def scrape(url):
    families = text_string_to_metric_families(fetch(f"{url}/metrics") or "")
    return {series_name(sample): sample.value for family in families for sample in family.samples}


def total(metrics, prefix):
    return sum(value for name, value in metrics.items() if name.startswith(prefix))


class Cluster:
    def __init__(self, sandbox):
        self.sandbox, self.kube, self.release = sandbox, sandbox.kube, sandbox.release
        self.values = None
        self.namespaces = []
        self.cleanup = contextlib.ExitStack()

    def configure(self, values, **options):
        if values != self.values:
            self.values = None
            self.release.install(merged(SMALL, values), **options)
            self.values = values

    def uninstall(self):
        if self.values is not None:
            self.release.uninstall()
            self.values = None

    def reset(self):
        """As `clear`, and waits until gpupin has caught up."""
        double_booked = self.clear()
        if self.values is not None and self.values.get("routing", "dedicated") == "dedicated":
            free = 'gpupin_free_gpus{resource="nvidia.com/gpu"}'
            wait_for(
                "a quiet ledger",
                lambda: self.metrics().get(free) == 8 and self.outside_use() == {0},
            )
        return double_booked

    def clear(self):
        """Undoes what a test has done. Gives the devices that had two holders."""
        self.cleanup.close()
        kubelets = self.sandbox.kubelets
        kubelets.outside_use.clear()
        kubelets.pod_labels = True
        while self.namespaces:
            self.namespaces.pop().clear()
        kubelets.overfilled.clear()
        double_booked, kubelets.double_booked = kubelets.double_booked, []
        return double_booked

    def metrics(self, component="scheduler", scheme="http"):
        return scrape(f"{scheme}://{self.release.service(component)}")

    def total(self, prefix, component="scheduler", scheme="http"):
        return total(self.metrics(component, scheme), prefix)

    def outside_use(self):
        """The number of devices in outside use, by each extender's count."""
        addresses = (local.address("http") for local in self.release.pods("scheduler"))
        pages = (scrape(f"http://{host}:{port}") for host, port in addresses)
        return {total(page, "gpupin_foreign_gpus") for page in pages if page}

    def busy(self, uuids):
        """Put outside use on just these devices, and wait until gpupin has seen it."""
        self.sandbox.kubelets.outside_use = dict.fromkeys(uuids, 80)
        wait_for("readings of the load", lambda: self.outside_use() == {len(uuids)})

    def wait_until_full(self, *machines):
        """The kubelet may hand a pod a busy GPU. Once readings name that pod, another is placed
        for the idle GPU that is left. So the number of pods varies, but the end is the same."""
        kubelets = self.sandbox.kubelets
        wait_for("every idle GPU to be taken", lambda: not any(map(kubelets.idle, machines)))

    @property
    def overfilled(self):
        return self.sandbox.kubelets.overfilled

    def add(self, machine):
        self.sandbox.add(machine)
        self.cleanup.callback(self.remove, machine)

    def remove(self, machine):
        for namespace in self.namespaces:
            namespace.clear()
        if machine.name in self.sandbox.kubelets.machines:
            self.sandbox.remove(machine)
        query = {"fieldSelector": f"spec.nodeName={machine.name}"}
        for left in self.kube.items("/api/v1/pods", query):
            path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**left["metadata"])
            self.kube.delete(path, {"gracePeriodSeconds": 0})

    def patch_node(self, machine, patch, undo):
        self.kube.patch(f"{NODES}/{machine.name}", patch)
        self.cleanup.callback(self.kube.patch, f"{NODES}/{machine.name}", undo)

    def kubectl(self, *arguments, stdin=None):
        return self.sandbox.run("kubectl", *arguments, stdin=stdin)

    def apply(self, manifest):
        """Apply until the end of the test."""
        result = self.kubectl("create", "-f", "-", stdin=manifest)
        assert result.returncode == 0, result.stderr
        self.cleanup.callback(self.kubectl, "delete", "-f", "-", stdin=manifest)

    def define(self, group, kind, plural, versions=("v1",), scope="Cluster"):
        """A CRD that takes any content."""
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        served = [
            {"name": v, "served": True, "storage": v == versions[0], "schema": schema}
            for v in versions
        ]
        spec = {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": served,
        }
        metadata = {"name": f"{plural}.{group}"}
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        self.apply(header | {"metadata": metadata, "spec": spec})
        self.wait_for_api(group, versions[0], plural)

    def wait_for_api(self, group, version, plural):
        paths = (f"/apis/{group}", f"/apis/{group}/{version}/{plural}")
        wait_for(f"{plural} to be served", lambda: all(map(self.kube.find, paths)))

    def gpupin(self, *arguments, kubeconfig=None, **options):
        env = {"KUBECONFIG": str(kubeconfig or self.sandbox.plane.kubeconfig)}
        return CliRunner().invoke(main, list(arguments), env=env, catch_exceptions=False, **options)

    def report(self, *arguments, **options):
        result = self.gpupin(*arguments, "-o", "json", **options)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def user_of(self, namespace):
        """The token and kubeconfig of someone who may list that namespace's pods, and no more."""
        rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}
        scope, metadata = f"{RBAC}/namespaces/{namespace.name}", {"name": "reader"}
        self.kube.create(f"{scope}/roles", {"metadata": metadata, "rules": [rule]})
        return self._bind(namespace, "default", {"kind": "Role", "name": "reader"})

    def editor_of(self, namespace):
        """The kubeconfig of someone with Kubernetes' `edit` role in that namespace."""
        self.kube.create(
            f"/api/v1/namespaces/{namespace.name}/serviceaccounts", {"metadata": {"name": "editor"}}
        )
        role = {"kind": "ClusterRole", "name": "edit"}
        token, _ = self._bind(namespace, "editor", role)
        return self.through_service_proxy(token, namespace.name)

    def through_service_proxy(self, token=None, namespace="default"):
        """A kubeconfig, by default the admin's, with which commands reach the dashboard."""
        proxy = ServiceProxy(self.sandbox.plane, self.release.service("dashboard"))
        self.cleanup.callback(proxy.stop)
        file = self.sandbox.directory / f"proxy-{proxy.port}.kubeconfig"
        plane = self.sandbox.plane
        return plane.write_kubeconfig(file, token or plane.token, namespace, proxy.port)

    def _bind(self, namespace, account, role):
        subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace.name}
        binding = {"metadata": {"name": account}, "roleRef": role, "subjects": [subject]}
        self.kube.create(f"{RBAC}/namespaces/{namespace.name}/rolebindings", binding)
        path = f"/api/v1/namespaces/{namespace.name}/serviceaccounts/{account}/token"
        token = self.kube.create(path, {"spec": {}})["status"]["token"]
        file = self.sandbox.directory / f"{namespace.name}-{account}.kubeconfig"
        self.sandbox.plane.write_kubeconfig(file, token, namespace.name)
        may_list = ("--kubeconfig", file, "auth", "can-i", "list", "pods")
        wait_for("the role to hold", lambda: self.kubectl(*may_list).returncode == 0)
        return token, file

    def serve(self, service, *flags, scheme="http", kubeconfig=None):
        """Run a service by hand until the end of the test, and give its URL."""
        address = f"127.0.0.1:{free_port()}"
        command = [
            sys.executable,
            "-m",
            "gpupin_cli",
            "serve",
            service,
            "--listen",
            address,
            *flags,
        ]
        env = {"KUBECONFIG": str(kubeconfig or self.sandbox.plane.kubeconfig)}
        process = Process(command, self.sandbox.directory / f"{service}-{address}.log", env)
        self.cleanup.callback(process.stop)
        process.wait_until(service, lambda: fetch(f"{scheme}://{address}/healthz"))
        return f"{scheme}://{address}"

    def crash(self, local_pod, container):
        """Kill a container, and wait until its kubelet has started it again."""
        process = local_pod.processes[container]
        before = process.pid
        process.signal_all(signal.SIGKILL)
        wait_for(f"{container} to restart", lambda: process.pid != before and local_pod.ready)
