"""Reservations as an admin makes them, and as everyone sees them."""

import pytest
import yaml

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.objects.reservations import RESERVATIONS
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import GPU
from tests.e2e.cluster import A, B, http
from tests.e2e.contested import run_all, wait_until_told
from tests.e2e.reserving import BORROWS, reservation, reserve

ON_A = {"nodeSelector": {"zone": "a"}}


def test_a_mistake_is_refused_at_apply_and_only_an_admin_may_write(cluster, team):
    reserve(cluster, team, nodes=[A.name], start="2100-01-01T00:00:00Z")
    for spec, message in (
        ({}, "set exactly one of count, nodes and devices"),
        ({"nodes": [B.name], "sameNode": True}, "go only with count"),
        ({"count": 1, "start": "2100-01-02T00:00:00Z", "end": "2100-01-01T00:00:00Z"}, "later end"),
        ({"count": 1, "start": "tomorrow"}, "date-time"),
        ({"nodes": ["gpu-aa"]}, "Did you mean gpu-a?"),
        ({"devices": A.uuids[:1]}, "reservation lab has"),
        ({"count": 5}, "with lab it would need 9 of 8"),
    ):
        with pytest.raises(ApiError) as error:
            cluster.kube.create(RESERVATIONS, reservation("wrong", team, **spec))
        assert message in str(error.value)
    cluster.editor_of(team)
    editor = f"--as=system:serviceaccount:{team.name}:editor"
    assert "forbidden" in cluster.kubectl(editor, "delete", "gpureservation", "lab").stderr
    run_all(team, pod(gpus=1))
    with pytest.raises(ApiError, match="only gpupin's extender may"):
        cluster.kube.patch(
            f"{team.path}/train", {"metadata": {"annotations": {keys.BORROWED: "lab"}}}
        )


def test_a_reservation_is_made_lent_shown_everywhere_and_deleted(cluster, team, new_namespace):
    vision, guests = new_namespace(), new_namespace(BORROWS)
    run_all(team, pod("earlier", gpus=1, **ON_A))
    create = ("reservation", "create", "lab", "-n", vision.name, "--node", A.name, "--lend")
    create += (
        "--until",
        "2100-01-11 18:00",
        "--time-zone",
        "Europe/Berlin",
        "--reason",
        "a secret",
    )
    draft = yaml.safe_load(cluster.gpupin(*create, "--dry-run=server", "-o", "yaml").stdout)
    assert (draft["spec"]["end"], cluster.kube.items(RESERVATIONS)) == ("2100-01-11T17:00:00Z", [])
    cluster.cleanup.callback(cluster.kube.delete, f"{RESERVATIONS}/lab")
    said = cluster.gpupin(*create).stdout
    for words in ("until Mon 2100-01-11 18:00 CET", "(requests and pins)", "earlier: no owner"):
        assert words in said
    assert "Active   4      True" in cluster.kubectl("get", "gpureservations").stdout
    assert "reservation lab" in wait_until_told(cluster, team, "earlier", "GPUReserved")

    team.create(pod("stranger", gpus=1, **ON_A))
    team.wait_until_waiting("stranger", "reserved for other namespaces")
    run_all(guests, pod("guest", gpus=1, **ON_A))
    assert guests.get("guest")["metadata"]["annotations"][keys.BORROWED] == "lab"
    assert "borrows from reservation lab" in wait_until_told(cluster, guests, "guest", "Borrowing")

    def free(namespace, **options):
        room = cluster.report("free", "-n", namespace.name, **options)["resources"][GPU]
        return room["own"], room["total"] - room["own"], room["borrowable"]

    as_owner, as_stranger = ({"kubeconfig": cluster.editor_of(each)} for each in (vision, team))
    wait_for("readings", lambda: free(vision) == free(vision, **as_owner) == (2, 4, 0))
    assert free(team, **as_stranger) == (0, 4, 2)
    assert "lab (borrowed)" in cluster.gpupin("jobs", "-n", guests.name).stdout
    assert "may be evicted for an owner from" in cluster.gpupin("jobs", **as_stranger).stdout
    assert "lab, on gpu-a: for other" in cluster.gpupin("explain", "stranger", **as_stranger).stdout
    wait_for("its device", lambda: "lab (borrowed)" in cluster.gpupin("gpus").stdout)
    (row,) = cluster.report("reservation", "list", **as_stranger)["reservations"]
    assert (row["name"], row["namespaces"], row["reason"]) == ("lab", [], None)
    public = http("GET", f"http://{cluster.release.service('dashboard')}/api/v1/reservations")
    assert public.json()["reservations"][0] == row
    assert "every reservation is satisfied" in cluster.gpupin("doctor").stdout
    assert cluster.total('gpupin_reservation_satisfied{phase="Active",reservation="lab"}') == 1

    def has_hours():
        report = cluster.report(
            "usage", "--since", "1m", "--prometheus-url", cluster.sandbox.prometheus.url
        )
        lent = [row["namespace"] for row in report["usage"] if row["borrowedHours"]]
        return (
            lent == [guests.name]
            and all(each["unusedHours"] for each in report["reservations"])
            and report["reservations"]
        )

    wait_for("its hours", has_hours)
    assert cluster.gpupin("reservation", "delete", "lab", "typo").exit_code == 1
    assert "deleted" in cluster.gpupin("reservation", "delete", "lab").stdout
    assert team.wait_until_running("stranger") == A.name
    assert (team.running().keys(), guests.running().keys()) == ({"earlier", "stranger"}, {"guest"})
