"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import json
import random
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from certs.authority import issue, make_authority
from gpupin.sources.kube.client import Json, Kube
from sandbox.processes import Process, fetch, free_port
from sandbox.programs import KUBERNETES_MINOR

HAS_DRA = KUBERNETES_MINOR >= 34
# As docs/install.md advises for the cluster's own scheduler.
SCHEDULER_GATES = ["--feature-gates=SchedulerAsyncPreemption=false"] * (KUBERNETES_MINOR >= 33)
# Without the node lifecycle controller, nodes that have no kubelet stay Ready.
CONTROLLERS = [
    *(
        "deployment",
        "replicaset",
        "daemonset",
        "statefulset",
        "job",
        "cronjob",
        "ttl-after-finished",
    ),
    *("serviceaccount", "namespace", "garbagecollector", "podgc"),
    *("resourcequota", "disruption"),
    "clusterrole-aggregation",  # without it, the roles `view` and `edit` are empty
    "root-ca-cert-publisher",  # a real kubelet mounts its ConfigMap in every pod
    *(["resourceclaim-controller"] if HAS_DRA else []),
]


class ControlPlane:
    def __init__(self, programs: Path, directory: Path, feature_gates: Iterable[str] = ()) -> None:
        self.programs, self.directory = programs, directory
        self.gate_flags = [f"--feature-gates={gate}=true" for gate in feature_gates]
        self.kubeconfig = directory / "kubeconfig"
        self.port = free_port()
        self.token = secrets.token_hex(16)
        # Linux answers on all of 127/8, so each Service and pod can have an address of its own.
        self.network = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        self.processes: dict[str, Process] = {}

    def start(self) -> Kube:
        directory = self.directory
        now, year = datetime.now(UTC), timedelta(days=365)
        authority = make_authority(now, year)
        serving = issue(authority, ["127.0.0.1"], now, year)
        (directory / "ca.crt").write_bytes(authority.certificate_pem)
        (directory / "api.crt").write_bytes(serving.certificate_pem)
        (directory / "api.key").write_bytes(serving.key_pem)
        (directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, self.token)

        etcd = self._start_etcd()
        self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://sandbox.invalid",
            "--service-account-key-file=api.crt",
            "--service-account-signing-key-file=api.key",
            f"--service-cluster-ip-range={self.network}.0/25",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--allow-privileged",
            *["--runtime-config=api/alpha=true"] * bool(self.gate_flags),
        )
        self.wait_for_api()
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(CONTROLLERS)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
        )
        self.run_scheduler({})
        return Kube(str(self.kubeconfig))

    def stop(self) -> None:
        for process in reversed(self.processes.values()):
            process.stop()

    def wait_for_api(self) -> None:
        url = f"https://127.0.0.1:{self.port}/readyz"
        self.processes["kube-apiserver"].wait_until("the API server", lambda: fetch(url))

    def run_scheduler(self, configuration: Json, *flags: str) -> None:
        """Start the cluster's default scheduler, or restart it with another configuration."""
        base = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
        }
        connection = configuration.get("clientConnection", {}) | {
            "kubeconfig": str(self.kubeconfig)
        }
        alone = {"clientConnection": connection, "leaderElection": {"leaderElect": False}}
        (self.directory / "scheduler.json").write_text(json.dumps(base | configuration | alone))
        flags += ("--config=scheduler.json", "--secure-port=0", *SCHEDULER_GATES)
        self._run("kube-scheduler", *flags)

    def write_kubeconfig(
        self, path: Path, token: str, namespace: str = "default", port: int | None = None
    ) -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.directory / "ca.crt"),
        }
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(kubeconfig))
        return path

    def _start_etcd(self) -> str:
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        ).wait_until("etcd", lambda: fetch(f"{client}/health"))
        return client

    def _run(self, program: str, *arguments: str) -> Process:
        if program in self.processes:
            self.processes[program].stop()
        gates = self.gate_flags if program.startswith("kube-") else []
        command = [self.programs / program, *arguments, *gates]
        self.processes[program] = Process(command, self.directory / f"{program}.log")
        return self.processes[program]
