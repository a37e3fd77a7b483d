import asyncio
import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from gpupin.model import keys
from gpupin.sources.nodes import NODES
from sandbox.hardware import Card, Machine
from sandbox.kubelets import USE_ANNOTATION
from sandbox.pods import pod
from sandbox.processes import free_port, wait_for
from tests.builders import GPU, ROOT, node_manifest
from tests.e2e.cluster import MIG, A, B, http

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def url(cluster):
    return f"http://{cluster.release.service('dashboard')}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "chromium or chromedriver is not on PATH"
        )
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    off = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["headless", "no-first-run", *(f"disable-{feature}" for feature in off)]
    for flag in flags + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('chromium')}")
    with webdriver.Chrome(options, Service(driver)) as running:
        running.set_window_size(1280, 900)
        yield running


def text(browser, selector="body"):
    return browser.execute_script(
        "return document.querySelector(arguments[0])?.innerText ?? ''", selector
    )


def count(browser, selector):
    return browser.execute_script("return document.querySelectorAll(arguments[0]).length", selector)


def test_availability_is_what_the_command_prints_and_what_jupyterhub_offers(
    cluster, url, monkeypatch
):
    def offered(address):
        monkeypatch.setenv("GPUPIN_DASHBOARD_URL", address)
        config = SimpleNamespace(KubeSpawner=SimpleNamespace())
        runpy.run_path(str(ROOT / "deploy/examples/jupyterhub_config.py"), {"c": config})
        return [profile["slug"] for profile in asyncio.run(config.KubeSpawner.profile_list(None))]

    cluster.busy(A.uuids[:1] + B.uuids[:2])
    wait_for(
        "both to agree",
        lambda: http("GET", f"{url}/api/v1/availability").json() == cluster.report("free"),
    )
    room = cluster.report("free")["resources"][GPU]
    assert (room["largest"], room["total"]) == (3, 5)
    assert offered(url) == ["cpu", "gpu-1", "gpu-2"]
    assert offered(f"http://127.0.0.1:{free_port()}") == ["cpu"]


def test_a_pods_name_shows_only_to_a_token_that_may_list_it(cluster, url, team, new_namespace):
    other = new_namespace()
    for namespace, name, uuid in ((team, "mine", A.uuids[0]), (other, "secret", B.uuids[0])):
        namespace.create(pod(name, pin=uuid))
        namespace.wait_until_running(name)

    def names(token, base=url):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        routes = ("availability", "nodes", "gpus", "jobs", "queues")
        pages = "".join(
            http("GET", f"{base}/api/v1/{route}", headers=headers).text for route in routes
        )
        return [name for name in ("mine", "secret", other.name) if name in pages]

    everything = ["mine", "secret", other.name]
    wait_for("an admin to see both", lambda: names(cluster.sandbox.plane.token) == everything)
    assert names(None) == []
    assert names(cluster.user_of(team)[0]) == ["mine"]
    assert (
        http("GET", f"{url}/api/v1/jobs", headers={"Authorization": "Bearer no"}).status_code == 401
    )
    assert http("POST", f"{url}/api/v1/jobs").status_code == 405
    public = cluster.serve("dashboard", "--public-names")
    wait_for("everyone to see both", lambda: names(None, public) == everything)


def test_the_page(cluster, url, browser, team, new_namespace):
    cluster.busy(B.uuids[:1])
    team.create(pod("notebook", pin=A.uuids[0], annotations={USE_ANNOTATION: "3"}))
    browser.get(url)
    wait_for("the idle job", lambda: "name hidden" in text(browser, "#idle"))
    assert (count(browser, ".tile"), count(browser, ".card-of-slices .tile")) == (11, 3)
    assert ("pinned" in text(browser, ".tile.pinned"), "idle" in text(browser, ".tile.pinned")) == (
        True,
        True,
    )
    assert "3 free · up to 3 in one pod" in text(browser, "#room")
    assert "Kueue is not installed" in text(browser, "#queues")

    browser.find_element("css selector", "#sign-in summary").click()
    browser.find_element("id", "token").send_keys(cluster.user_of(team)[0] + "\n")
    browser.find_element("css selector", ".node summary").click()
    wait_for("the node's jobs", lambda: f"{team.name}/notebook" in text(browser, ".node[open]"))
    browser.find_element("id", "filter").send_keys(MIG.uuids[1][:12])
    assert (count(browser, ".node"), MIG.name in text(browser, ".node")) == (1, True)

    unchecked = new_namespace({keys.MODE: "off"})
    unchecked.create(pod("stray", pin=A.uuids[1], nodeName=B.name))
    wait_for(
        "it to refresh itself",
        lambda: f"{A.uuids[1]} is pinned, but gpu-b" in text(browser, "#alerts"),
    )
    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert all(address.startswith(url) for address in loaded)
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def test_a_thousand_nodes_with_markup_in_their_names_on_a_narrow_dark_screen(cluster, url, browser):
    def create(number):
        machine = Machine(f"many-{number}").add(Card(f"{MARKUP}\x1b[2J", 1024), 8)
        manifest = node_manifest(
            machine, labels={"many": "true", "nvidia.com/gpu.present": "false"}
        )
        cluster.kube.create(NODES, manifest)

    cluster.cleanup.callback(cluster.kubectl, "delete", "--raw", f"{NODES}?labelSelector=many")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(1000)))

    def colours(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        return browser.execute_script("return getComputedStyle(document.body).backgroundColor")

    metrics = {"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(url)
    wait_for("all nodes", lambda: "100 of 1003 nodes" in text(browser, "#more"))
    assert colours("light") != colours("dark")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
    assert "1000 of 1003 nodes have no recent readings" in text(browser, "#alerts")
    browser.find_element("id", "filter").send_keys("many-999")
    assert (MARKUP in text(browser, "#nodes"), count(browser, "main img")) == (True, 0)
    assert rf"{MARKUP}\x1b[2J" in cluster.gpupin("nodes", color=True).stdout
    browser.get("about:blank")
