"""Whose pod names a viewer may see: Kubernetes decides, from the viewer's bearer token."""

import hashlib
import logging
import threading
import time
from collections.abc import Collection, Iterable

from werkzeug.exceptions import Unauthorized

from dashboard.role_bindings import RoleBindings
from gpupin.errors import ApiError
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.dashboard import ADMIN_ACCOUNT, AUDIENCE

log = logging.getLogger(__name__)

REMEMBER_SECONDS = 30  # also how long a revoked right lingers
MAX_VIEWERS = 1000
MAX_REVIEWS = 50  # of namespaces, for one viewer
REVIEW_SECONDS = 5  # the page waits for this, though all else is in memory
TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
CANNOT_CHECK = "names are hidden for now, because Kubernetes cannot be asked what you may see"
NO_RIGHTS = "this token may not list the pods of any namespace that uses GPUs, so names stay hidden"
NOT_ALL_ASKED = ". If your right does not come from a RoleBinding, search for your NAMESPACE/"


class Viewer:
    """Someone with no token."""

    name: str | None = None
    problem: str | None = None  # why names are hidden that they may have the right to see
    sees_all = False

    def may_see(self, namespace: str) -> bool:
        return self.sees_all

    def review(self, in_use: Collection[str], named: Collection[str]) -> None:
        """Find out which of the namespaces that use GPUs they may see. They have `named` some."""

    def note(self) -> str | None:
        return None


class Everyone(Viewer):
    sees_all = True


class SignedIn(Viewer):
    """Without the API server they lose the names, and keep the rest of the page."""

    def __init__(self, kube: Kube, token: str, bindings: RoleBindings) -> None:
        self._kube, self._token, self._bindings = kube, token, bindings
        self._user: Json | None = None
        self._allowed: dict[str, bool] = {}
        self._note: str | None = None
        self._lock = threading.Lock()  # the page asks for all of its reports at once

    def may_see(self, namespace: str) -> bool:
        return self.sees_all or self._allowed.get(namespace, False)

    def note(self) -> str | None:
        return self.problem or self._note

    def review(self, in_use: Collection[str], named: Collection[str]) -> None:
        with self._lock:
            if self._user is None:
                self._sign_in()
            if not (self._user or self.problem):
                raise Unauthorized("Kubernetes does not accept this token; it may have expired")
            if self.sees_all or not self._user:
                return
            for namespace in self._worth_asking(in_use, named):
                self._may_list_pods(namespace)
            has_none = in_use and not any(self._allowed.values())
            self._note = (
                NO_RIGHTS + NOT_ALL_ASKED * (len(in_use) > MAX_REVIEWS) if has_none else None
            )

    def _sign_in(self) -> None:
        status = self._ask(TOKEN_REVIEWS, {"token": self._token})
        self._token, self._user = "", status.get("user", {}) if status.get("authenticated") else {}
        if self._user:
            self.name = self._user.get("username")
            self.sees_all = self._may_list_pods("")  # in all namespaces

    def _worth_asking(self, in_use: Collection[str], named: Collection[str]) -> Iterable[str]:
        """Kubernetes answers for one namespace at a time. Where there are many, RoleBindings tell
        which to ask about; they never decide."""
        if len(in_use) <= MAX_REVIEWS:
            return in_use
        likely = self._bindings.namespaces_of(self.name or "", (self._user or {}).get("groups", ()))
        return [each for each in dict.fromkeys([*named, *likely]) if each in in_use][:MAX_REVIEWS]

    def _may_list_pods(self, namespace: str) -> bool:
        # After one failure, ask no more: each namespace could cost a time-out.
        if namespace not in self._allowed and not self.problem and (user := self._user):
            spec: Json = {
                "user": self.name,
                **{key: user[key] for key in ("uid", "groups", "extra") if key in user},
                "resourceAttributes": {"verb": "list", "resource": "pods", "namespace": namespace},
            }
            self._allowed[namespace] = bool(self._ask(ACCESS_REVIEWS, spec).get("allowed"))
        return self._allowed.get(namespace, False)

    def _ask(self, path: str, spec: Json) -> Json:
        try:
            answer = self._kube.create(path, {"spec": spec}, timeout=REVIEW_SECONDS)
        except ApiError as error:
            log.warning("cannot check a viewer's rights: %s", error)
            self.problem = CANNOT_CHECK
            return {}
        status: Json = answer["status"]
        return status


class Access:
    def __init__(self, kube: Kube, *, public_names: bool) -> None:
        self._kube, self.public_names = kube, public_names
        self.bindings = RoleBindings()
        self._viewers: dict[bytes, tuple[float, Viewer]] = {}

    def of(self, token: str | None) -> Viewer:
        """Call its `review` before anything else."""
        if self.public_names:
            return Everyone()
        if not token:
            return Viewer()
        now, digest = time.monotonic(), hashlib.sha256(token.encode()).digest()
        recent = list(self._viewers.items())[-MAX_VIEWERS:]
        self._viewers = {key: seen for key, seen in recent if now - seen[0] < REMEMBER_SECONDS}
        new = now, SignedIn(self._kube, token, self.bindings)
        return self._viewers.setdefault(digest, new)[1]

    def is_admins_proof(self, token: str | None) -> bool:
        """For the command, whose own credentials never reach the dashboard."""
        if self.public_names or not token:
            return self.public_names
        spec = {"token": token, "audiences": [AUDIENCE]}
        status = self._kube.create(TOKEN_REVIEWS, {"spec": spec}, timeout=REVIEW_SECONDS)["status"]
        account = f"system:serviceaccount:{self._kube.namespace}:{ADMIN_ACCOUNT}"
        return bool(status.get("authenticated") and status["user"]["username"] == account)
