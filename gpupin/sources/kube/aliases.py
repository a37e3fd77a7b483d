"""Aliases for namespaces, which only those who may look into a namespace can resolve.

An alias is the UID of the namespace's `default` ServiceAccount. The namespace's own UID would not
do, since many clusters let everyone list namespaces.
"""

from urllib.parse import quote

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Kube


def aliases(kube: Kube, within: str = "") -> dict[str, str]:
    """By namespace; for all of them, or for the one that is given."""
    scope = f"/namespaces/{quote(within, safe='')}" if within else ""
    found = kube.items(
        f"/api/v1{scope}/serviceaccounts", {"fieldSelector": "metadata.name=default"}
    )
    return {each["metadata"]["namespace"]: each["metadata"]["uid"] for each in found}


def readable_names(kube: Kube, own_namespace: str) -> dict[str, str]:
    """By alias: every namespace for an admin, and otherwise the user's own at most."""
    for within in ("", own_namespace):
        try:
            return {alias: name for name, alias in aliases(kube, within).items()}
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
    return {}
