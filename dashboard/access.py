"""Whose pod names a viewer may see: Kubernetes decides, from the viewer's bearer token."""

import hashlib
import logging
import time

from werkzeug.exceptions import Unauthorized

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Json, Kube

log = logging.getLogger(__name__)

ALL_NAMESPACES = ""
REMEMBER_SECONDS = 30  # also how long a revoked right lingers
MAX_VIEWERS = 1000
REVIEW_SECONDS = 5  # the page waits for this, though all else is in memory
CANNOT_CHECK = "names are hidden for now, because Kubernetes cannot be asked what you may see"


class Viewer:
    """Someone with no token."""

    name: str | None = None
    problem: str | None = None  # why names are hidden that they may have the right to see

    def may_see(self, namespace: str) -> bool:
        return False


class Everyone(Viewer):
    def may_see(self, namespace: str) -> bool:
        return True


class SignedIn(Viewer):
    """Without the API server they lose the names, and keep the rest of the page."""

    def __init__(self, kube: Kube, token: str) -> None:
        self._kube = kube
        self._allowed: dict[str, bool] = {}
        status = self._review("authentication.k8s.io/v1/tokenreviews", {"token": token})
        if not (status.get("authenticated") or self.problem):
            raise Unauthorized("Kubernetes does not accept this token; it may have expired")
        self._user: Json = status.get("user", {})
        self.name = self._user.get("username")

    def may_see(self, namespace: str) -> bool:
        return self._may_list_pods(ALL_NAMESPACES) or self._may_list_pods(namespace)

    def _may_list_pods(self, namespace: str) -> bool:
        # After one failure, ask no more: each namespace could cost a time-out.
        if namespace not in self._allowed and not self.problem:
            spec: Json = {
                "user": self.name,
                **{key: self._user[key] for key in ("uid", "groups", "extra") if key in self._user},
                "resourceAttributes": {"verb": "list", "resource": "pods", "namespace": namespace},
            }
            status = self._review("authorization.k8s.io/v1/subjectaccessreviews", spec)
            self._allowed[namespace] = bool(status.get("allowed"))
        return self._allowed.get(namespace, False)

    def _review(self, path: str, spec: Json) -> Json:
        try:
            answer = self._kube.create(f"/apis/{path}", {"spec": spec}, timeout=REVIEW_SECONDS)
        except ApiError as error:
            log.warning("cannot check a viewer's rights: %s", error)
            self.problem = CANNOT_CHECK
            return {}
        status: Json = answer["status"]
        return status


class Access:
    def __init__(self, kube: Kube, *, public_names: bool) -> None:
        self._kube, self.public_names = kube, public_names
        self._viewers: dict[bytes, tuple[float, Viewer]] = {}

    def of(self, token: str | None) -> Viewer:
        if self.public_names:
            return Everyone()
        if not token:
            return Viewer()
        now, digest = time.monotonic(), hashlib.sha256(token.encode()).digest()
        recent = list(self._viewers.items())[-MAX_VIEWERS:]
        self._viewers = {key: seen for key, seen in recent if now - seen[0] < REMEMBER_SECONDS}
        viewer = self._viewers.get(digest) or (now, SignedIn(self._kube, token))
        self._viewers[digest] = viewer
        return viewer[1]
