"""Runs a command against objects in memory, for rules that need no API server to show."""

import json
from unittest import mock

import msgspec
from click.testing import CliRunner

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Kube, Page
from gpupin.sources.objects.holds import StoredHolds
from gpupin.sources.objects.workloads import KINDS
from gpupin_cli.main import main
from tests.builders import node_manifest

DRA_KINDS = (
    "ResourceSlice",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "DeviceClass",
    "DeviceTaintRule",
)
APIS = {kind.name: kind.api for kind in KINDS} | {
    "GPUReservation": "/apis/gpupin.io/v1alpha1",
    "ClusterPolicy": "/apis/nvidia.com/v1",
    "Prometheus": "/apis/monitoring.coreos.com/v1",
    "RuntimeClass": "/apis/node.k8s.io/v1",
    "ValidatingWebhookConfiguration": "/apis/admissionregistration.k8s.io/v1",
    "PodDisruptionBudget": "/apis/policy/v1",
    **dict.fromkeys(DRA_KINDS, "/apis/resource.k8s.io/v1"),
    "PriorityClass": "/apis/scheduling.k8s.io/v1",
    "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1",
}
CLUSTER_WIDE = (
    "Node",
    "Namespace",
    "ClusterPolicy",
    "ValidatingWebhook",
    "ClusterRole",
    "Priority",
    "RuntimeClass",
    "GPUReservation",
    "ResourceSlice",
    "Device",
)


def workload(kind, template, name="web", **spec):
    spec = {"template": {"metadata": template["metadata"], "spec": template["spec"]}, **spec}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


class CannedCluster(Kube):
    def __init__(self):
        self.host, self.namespace, self.objects = "canned", "team", {}
        self.documents = {"/version": {"gitVersion": "v1.34.1"}}

    def add(self, manifest, namespace="team", **more):
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        metadata = manifest["metadata"] | {"uid": f"uid-{len(self.objects)}"}
        scope = "" if kind.startswith(CLUSTER_WIDE) else f"/namespaces/{namespace}"
        plural = (
            f"{kind.lower()}s".replace("ys", "ies").replace("sss", "sses").replace("uss", "uses")
        )
        stored = {"status": {}} | manifest | {"metadata": metadata} | more
        if scope:
            metadata["namespace"] = namespace
        self.objects[APIS.get(kind, "/api/v1"), scope, plural, name] = stored
        return stored

    def add_node(self, machine, **options):
        if machine.uses_dra:
            self.add(machine.resource_slice())
        return self.add({"kind": "Node"} | node_manifest(machine, **options))

    def install(self, namespace="gpupin", **settings):
        data = {f"GPUPIN_{name.upper()}": value for name, value in settings.items()}
        data["EXEMPT_NAMESPACES"] = namespace
        self.add({"kind": "ConfigMap", "metadata": {"name": "gpupin"}}, namespace, data=data)
        binding = {"kind": "ClusterRoleBinding", "metadata": {"name": "gpupin-webhook"}}
        self.add(binding, subjects=[{"namespace": namespace}])

    def store_plans(self, plans):
        data = {"plans": msgspec.json.encode(plans).decode()}
        self.add({"kind": "ConfigMap", "metadata": {"name": "gpupin-plans"}}, "gpupin", data=data)

    def publish(self, *holds):
        data = {"holds": msgspec.json.encode(StoredHolds(holds=list(holds))).decode()}
        self.add({"kind": "ConfigMap", "metadata": {"name": "gpupin-holds"}}, "gpupin", data=data)

    def run(self, *arguments, **options):
        with mock.patch("gpupin_cli.snapshot.Kube", return_value=self):
            return CliRunner().invoke(main, list(arguments), catch_exceptions=False, **options)

    def report(self, *arguments, **options):
        return json.loads(self.run(*arguments, "-o", "json", **options).stdout)

    def findings(self, *flags):
        results = self.report("doctor", *flags)["results"]
        return [f"{each['level']} {each['finding']} {each['remedy']}" for each in results]

    def about(self, words, *flags):
        return [line for line in self.findings(*flags) if words in line]

    def get(self, path, query=None, timeout=0, headers=()):
        if path in self.documents:
            return self.documents[path]
        for (api, scope, plural, name), found in self.objects.items():
            if path == f"{api}{scope}/{plural}/{name}":
                return found
        if items := self._list(path, query):
            return {"items": items}
        raise ApiError(404, f"{path} not found")

    def create(self, path, body, query=None, timeout=0):
        raise ApiError(500, "no webhook runs here")

    def pages(self, path, query=None, timeout=0):
        document = {"metadata": {}, "items": self._list(path, query)}
        yield msgspec.json.decode(msgspec.json.encode(document), type=Page)

    def _list(self, path, query):
        terms = (query or {}).get("fieldSelector", "").split(",")
        fields = dict(term.split("=") for term in terms if term)
        name, node = fields.get("metadata.name", ""), fields.get("spec.nodeName")
        terms = (query or {}).get("labelSelector", "").split(",")
        labels = {tuple(term.split("=")) for term in terms if "=" in term}
        return [
            found
            for (api, scope, plural, its_name), found in self.objects.items()
            if path in (f"{api}/{plural}", f"{api}{scope}/{plural}")
            and name in ("", its_name)
            and labels <= (found["metadata"].get("labels") or {}).items()
            and (node is None or found["spec"].get("nodeName", "") == node)
        ]
