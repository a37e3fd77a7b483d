"""The namespace that `verify` works in, with all that its pods need."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from gpupin.errors import ApiError, GpupinError
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.pods import pods_in
from gpupin_cli import output

T = TypeVar("T")

POLL_SECONDS = 0.25
NAMESPACES = "/api/v1/namespaces"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
RBAC = "rbac.authorization.k8s.io"
ACCOUNT = "probe"
# Below every ordinary pod, and below what Cluster Autoscaler adds a node for.
PRIORITY = -1000
RIGHTS_SECONDS = 30


def wait(find: Callable[[], T | None], seconds: float, pause: float = POLL_SECONDS) -> T | None:
    """None if the time runs out."""
    deadline = time.monotonic() + seconds
    while not (found := find()) and time.monotonic() < deadline:
        time.sleep(pause)
    return found or None


class Workspace:
    def __init__(self, kube: Kube, install_namespace: str) -> None:
        self.kube, self._install_namespace = kube, install_namespace
        self.name = f"gpupin-verify-{secrets.token_hex(3)}"  # of its PriorityClass too
        self._webhook = f"/apis/apps/v1/namespaces/{install_namespace}/deployments/gpupin-webhook"
        spec = kube.get(self._webhook)["spec"]["template"]["spec"]
        webhook = next(each for each in spec["containers"] if each["name"] == "webhook")
        self.image: Json = {key: webhook[key] for key in ("image", "imagePullPolicy")}
        self.pull_secrets: list[Json] = spec.get("imagePullSecrets") or []

    def has_only_current_webhooks(self) -> bool:
        """`helm upgrade --wait` returns while old replicas still answer, by their old settings."""
        deployment = self.kube.get(self._webhook)
        labels = deployment["spec"]["selector"]["matchLabels"].items()
        query = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels)}
        pods = self.kube.items(pods_in(self._install_namespace), query)
        running = [pod for pod in pods if pod["status"].get("phase") == "Running"]
        status = deployment["status"]
        return (
            status.get("observedGeneration") == deployment["metadata"]["generation"]
            and status.get("updatedReplicas") == status.get("replicas")
            and not any("deletionTimestamp" in pod["metadata"] for pod in running)
        )

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self._create()
            yield
        finally:
            self._delete()

    def _create(self) -> None:
        kube, name = self.kube, self.name
        labels = keys.component_labels("verify") | {
            keys.BORROW: "false",
            "istio-injection": "disabled",
        }
        uid = kube.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}})["metadata"][
            "uid"
        ]
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}
        priority = {"value": PRIORITY, "preemptionPolicy": "Never"}
        kube.create(
            PRIORITY_CLASSES, {"metadata": {"name": name, "ownerReferences": [owner]}} | priority
        )
        for each in self.pull_secrets:
            if found := kube.find(f"{NAMESPACES}/{self._install_namespace}/secrets/{each['name']}"):
                copy = {
                    "metadata": {"name": each["name"]},
                    "type": found["type"],
                    "data": found["data"],
                }
                kube.create(f"{NAMESPACES}/{name}/secrets", copy)
        self._let_pods_annotate_themselves()

    def _let_pods_annotate_themselves(self) -> None:
        kube, named = self.kube, {"metadata": {"name": ACCOUNT}}
        rbac = f"/apis/{RBAC}/v1/namespaces/{self.name}"
        kube.create(f"{NAMESPACES}/{self.name}/serviceaccounts", named)
        rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}
        kube.create(f"{rbac}/roles", named | {"rules": [rule]})
        subject = {"kind": "ServiceAccount", "name": ACCOUNT, "namespace": self.name}
        role = {"apiGroup": RBAC, "kind": "Role", "name": ACCOUNT}
        kube.create(f"{rbac}/rolebindings", named | {"roleRef": role, "subjects": [subject]})
        # The API server's admission learns of the class and the account by watches of its own.
        container = {"name": "probe", **self.image}
        spec = {
            "priorityClassName": self.name,
            "serviceAccountName": ACCOUNT,
            "containers": [container],
        }

        def is_known() -> bool:
            try:
                kube.create(
                    f"{NAMESPACES}/{self.name}/pods", named | {"spec": spec}, {"dryRun": "All"}
                )
            except ApiError as error:
                return not any(words in str(error) for words in ("no PriorityClass", "not found"))
            return True

        wait(is_known, RIGHTS_SECONDS)

    def _delete(self) -> None:
        try:
            self.kube.delete(f"{NAMESPACES}/{self.name}")
            with suppress(ApiError):  # it goes with its owner in any case
                self.kube.delete(f"{PRIORITY_CLASSES}/{self.name}")
        except GpupinError as error:
            output.note(f"{error}. If it is left, run: kubectl delete namespace {self.name}")
