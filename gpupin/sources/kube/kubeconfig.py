"""Finds a cluster as kubectl does, or from the pod's service account."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple

import urllib3
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from gpupin.errors import GpupinError


class Connection(NamedTuple):
    configuration: Configuration
    pool: urllib3.PoolManager
    namespace: str


def connect(kubeconfig: str | None, context: str | None, service_account: Path) -> Connection:
    configuration = Configuration()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    # pathlib would raise for a container's user, who may have no home or none to enter.
    default = os.path.expanduser("~/.kube/config")  # noqa: PTH111
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not os.access(default, os.F_OK)
    try:
        if in_pod and not path:
            config.load_incluster_config(configuration)
            namespace = (service_account / "namespace").read_text().strip()
        else:
            path = path or default
            config.load_kube_config(path, context, configuration, persist_config=False)
            merged = config.kube_config.KubeConfigMerger(path).config
            found = merged["contexts"].get_with_name(context or merged["current-context"])
            namespace = found["context"].safe_get("namespace") or "default"
        return Connection(configuration, _pool(configuration), namespace)
    except Exception as error:  # the loader raises whatever a bad file makes it trip on
        raise GpupinError(
            f"cannot load a cluster from {path or 'the service account'}: {error} "
            "Set KUBECONFIG, or pass --kubeconfig and --context."
        ) from error


def _pool(configuration: Configuration) -> urllib3.PoolManager:
    tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 turned these checks on. The CAs of older EKS and GKE clusters fail them.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.check_hostname = configuration.verify_ssl
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    configuration.connection_pool_maxsize = 64
    pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    # Without the files, or each new connection would load them into a context that is in use.
    pool.connection_pool_kw.update(ssl_context=tls, ca_certs=None, cert_file=None, key_file=None)
    return pool
