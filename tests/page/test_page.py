"""The page in a real browser, over the real routes and a ledger that is filled by hand."""

import json
import time
from urllib.parse import parse_qs, urlsplit

import msgspec
import pytest
import yaml
from selenium.webdriver import Keys
from werkzeug import Response

from gpupin.model.cluster.reasons import State
from gpupin.model.formats import keys
from gpupin.model.formats.signals import Signals
from gpupin.model.reports.device_status import Caveat
from gpupin.sources.objects.pods import WirePod
from sandbox.hardware import A100, L4, Card, Machine
from sandbox.processes import wait_for
from tests.browser import chromium
from tests.builders import GPU, with_relay
from tests.page import scenes
from tests.page.scenes import PINNED, SPLIT
from tests.page.site import Site

MARKUP = '<img src=x onerror=alert(1)>": x'
VIEWS = ("start", "nodes&open=gpu-1&open=gpu-3", "jobs", "waiting", "waste")


@pytest.fixture(scope="module")
def any_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture
def browser(any_browser):
    yield any_browser
    any_browser.driver.get("about:blank")
    # A refused request is the test's own doing. Anything else is a fault of the page.
    assert [each for each in any_browser.errors() if each["source"] != "network"] == []


@pytest.fixture
def site():
    with Site(public_names=True) as running:
        scenes.lab(running)
        yield running


@pytest.fixture
def private_site():
    with Site() as running:
        scenes.lab(running)
        yield running


def node(name):
    return f".node[data-key={name}]"


def query(browser):
    return parse_qs(urlsplit(browser.driver.current_url).query)


def test_the_four_questions_have_their_answers(site, browser):
    browser.open(site.url)
    assert browser.texts("#questions b") == [
        "10 GPUs free, up to 6 in a pod",
        "5 jobs, 7 nodes",
        "3 pods wait, 1 queue stopped",
        "1 idle job, 1 in outside use",
    ]
    cards = browser.texts(".card")
    assert "Largest in one pod 6 Free in all 8 of 16" in cards[2]
    assert "4 more are behind the taint “team”" in cards[3]
    assert "Free replicas 7 of 8" in cards[-1]

    browser.click("#questions a:nth-child(3)")
    assert f"8 × {GPU} 3 h It waits for GPUs: 2 nodes have" in browser.text("main")  # noqa: RUF001
    assert "is pinned by another pod (vision/notebook)" in browser.text("main")
    assert "even when empty" not in browser.text("main")
    browser.click(".never summary")
    assert f"too few {GPU} even when empty" in browser.text(".never")
    assert "12 of 12 gpu, and 2 borrowed" in browser.text("tr[data-key=speech]")
    assert "stopped its stopPolicy is Hold" in browser.text("tr[data-key=vision]")

    browser.click("#questions a:nth-child(4)")
    idle, outside, suspects, usage, by_user, by_model = browser.texts("section")
    assert "vision/notebook gpu-3 1 0% 36.0 GiB 5 h 5" in idle
    assert "2 h 80% 71.7 GiB blender pid 4242, user root speech/debug" in outside
    assert "speech/debug gpu-2 all" in suspects
    assert "Share used vision 620 240 380 39% speech" in usage
    assert "ada vision 420 200 220 48% grace" in by_user
    assert f"{A100.model} 420" in by_model


def test_a_tile_is_green_only_if_it_can_be_had_and_shows_its_own_figure(site, browser):
    browser.open(f"{site.url}?view=nodes&open=gpu-2&open=gpu-4")
    assert browser.count(".tile.green") == 10 + 2  # the GPUs and the slices that are free
    assert browser.texts(f"{node('gpu-20')} .count") == ["0 of 4 free cordoned"]
    assert browser.texts(f"{node('gpu-3')} .tile") == [
        "#0 0% pinned idle",
        "#1 95% pinned",
        "#2 1% pinned idle",
        "#3 0% pin only",
    ]
    assert "XID 48" in browser.text(f"{node('gpu-2')} table")
    assert f"2 · MIG 3g.20gb {SPLIT.uuids[4]} in use vision/embed 58%" in browser.text("main")
    assert "not in use on #2: 2g.10gb" in browser.text(node("gpu-4"))

    site.world.ledger.observe("gpu-2", {}, time.time() + 3600)
    browser.refresh()
    browser.wait_for("1 of 7 nodes has no recent readings", "#alerts")
    assert [browser.count(f"{node('gpu-2')} .tile.{tone}") for tone in ("green", "unknown")] == [
        0,
        7,
    ]

    known = browser.run("return import('./static/words.js').then((m) => Object.keys(m.STATUSES))")
    assert set(known) == {*State, *Caveat}


def test_a_devices_row_tells_what_its_tile_has_no_room_for(site, browser):
    machine = Machine("gpu-9").add(A100, 2, nvlink=True)
    worn = Signals(remap_pending=True)
    machine.gpus[1] = msgspec.structs.replace(machine.gpus[1], health=worn)
    note = {machine.uuids[0]: {"since": "2020-06-01T00:00:00Z", "reason": MARKUP}}
    marks = {keys.CORDONED: machine.uuids[0], keys.CORDON_NOTES: json.dumps(note)}
    hidden = {0: {"hidden": True, "reason": "cordoned"}}
    site.world.add(machine, **with_relay(machine, "fence", hidden, marks))
    site.read("gpu-9")
    browser.open(f"{site.url}?q=gpu-9")
    cordoned, degraded = browser.texts("[data-heading=State]")
    assert f"{MARKUP} hidden from the kubelet (cordoned)" in cordoned
    assert "2020" in cordoned
    assert degraded.startswith("free degraded")
    assert degraded.endswith("reset the GPU")
    assert browser.texts("[data-heading='NVLink to']") == ["1", "0"]


def test_the_search_finds_what_was_meant(site, browser):
    lookalike = Machine("gpu-7").add(Card("NVIDIA L40S", 46068))
    lookalike.gpus[0] = msgspec.structs.replace(
        lookalike.gpus[0], uuid=f"GPU-2{PINNED.uuids[0][5:]}"
    )
    site.world.add(lookalike)
    ready = site.world.ledger.directory.nodes["gpu-1"]
    site.world.ledger.directory.put_node(msgspec.structs.replace(ready, ready=False))
    browser.open(f"{site.url}?view=nodes")

    def found(words):
        browser.search(words)
        return browser.texts(".who b")

    assert found("gpu-2") == ["gpu-2"]
    assert found("L4") == ["gpu-5", "gpu-21"]
    assert (found("cordoned"), found("not ready"), found("sick")) == (
        ["gpu-20"],
        ["gpu-1"],
        ["gpu-2"],
    )
    assert found("a100 free") == ["gpu-4"]
    for uuid in (PINNED.uuids[2], PINNED.uuids[2][4:12].upper()):
        assert found(uuid) == ["gpu-3"]
        assert browser.texts(".tile.marked") == ["#2 1% pinned idle"]
        assert browser.texts("[open] .marked .uuid") == [PINNED.uuids[2]]
    assert (found("vision/render"), browser.count(".tile.marked")) == (["gpu-3"], 2)
    assert found("vision/large (") == []
    assert found("vision/large") == []
    assert "1 match under “Why does my pod wait?”" in browser.text("main")

    browser.open(site.url)
    browser.search("sweep")
    assert [row.split()[0] for row in browser.texts("tbody tr")] == ["speech/sweep"]


def test_the_search_takes_what_people_paste(site, browser):
    browser.open(f"{site.url}?view=jobs")

    def found(words):
        browser.search(words)
        return browser.texts("[data-heading=Pod] b")

    assert found(PINNED.uuids[0][-12:]) == found("pod/notebook") == ["vision/notebook"]
    assert found(f"{PINNED.uuids[0]}, {PINNED.uuids[1]}") == ["vision/notebook", "vision/render"]
    assert found("h100") == ["speech/train-0"]


def test_a_link_or_a_search_brings_its_row_into_view(site, browser):
    many = Machine("gpu-8")
    for _ in range(8):
        many.add(A100, slices=["1g.5gb"] * 7)
    site.world.add(many)
    is_in_view = """const box = document.querySelector('tr.marked').getBoundingClientRect();
        return scrollY > 0 && box.top >= 0 && box.bottom <= innerHeight"""
    browser.open(f"{site.url}?q={many.uuids[-1]}")
    assert browser.run(is_in_view)
    browser.open(site.url, 390)
    browser.search(many.uuids[-2])
    assert browser.run(is_in_view)


def test_show_nodes_leads_to_the_free_ones(site, browser):
    browser.open(site.url)
    browser.click(f".card[data-key='{GPU} {A100.model}'] a")
    assert browser.texts(".who b") == ["gpu-4"]


def test_every_table_can_be_sorted(site, browser):
    browser.open(f"{site.url}?view=jobs")

    def by(position):
        browser.click(f"th:nth-child({position}) a")
        return browser.texts("[data-heading=Pod] b")

    assert (by(1)[0], by(1)[0]) == ("speech/demo", "vision/render")
    assert (by(6)[0], query(browser)["sort"]) == ("speech/train-0", ["-Memory"])
    assert by(6)[0] == "vision/embed"


def test_a_sick_gpu_is_on_the_first_screen_and_marks_its_job(site, browser):
    lost = Machine("gpu-9").add(A100, 2)
    site.world.add(lost)
    site.run("vision/unlucky", "gpu-9", gpus=1)
    site.read("gpu-9", {0: (90, "vision/unlucky")})
    lost.gpus[0] = msgspec.structs.replace(lost.gpus[0], lost=True)
    site.world.add(lost)
    site.world.ledger.observe("gpu-9", {}, time.time() + 3600)
    browser.open(site.url)
    assert "2 GPUs are sick, and 1 job is on them" in browser.text("#alerts")
    browser.click("#alerts a")
    assert "vision/unlucky" in browser.text(f"tr[data-key={lost.uuids[0]}]")
    assert "sick GPU" in browser.text("tr[data-key='vision/unlucky']")


def test_without_prometheus_waste_is_not_known(site, browser):
    site.state.waste.averages.clear()
    site.state.usage, site.state.feed.telemetry.problem = None, "Prometheus is away"
    browser.open(f"{site.url}?view=waste")
    assert browser.texts("#questions b")[3].startswith("Not known")
    assert [text[:9] for text in browser.texts(".empty")] == ["Not known"] * 2


def test_cancel_clears_the_token(private_site, browser):
    browser.open(private_site.url)
    browser.click("[data-action=sign-in]")
    browser.press("secret")
    browser.click("#sign-in [data-action=close]")
    wait_for(
        "an empty field", lambda: browser.run("return !document.querySelector('#token').value")
    )


def test_by_keyboard_every_step_is_in_the_address(site, browser):
    browser.open(site.url)
    browser.press("/", "a100", Keys.TAB, Keys.TAB, Keys.ENTER)
    assert query(browser) == {"view": ["nodes"], "q": ["a100"]}
    assert browser.texts("[open] .who b") == ["gpu-3", "gpu-4", "gpu-20"]
    browser.press(*[Keys.TAB] * 6, Keys.ENTER)
    assert query(browser)["closed"] == ["gpu-3"]
    assert browser.run("return document.activeElement.parentNode.dataset.key") == "gpu-3"

    browser.driver.refresh()
    wait_for("the same rows", lambda: browser.texts("[open] .who b") == ["gpu-4", "gpu-20"])
    for _ in range(3):
        browser.driver.back()
    browser.wait_for("Any model", "main")
    assert (query(browser), browser.run("return document.querySelector('#search').value")) == (
        {},
        "",
    )


def test_a_refresh_keeps_the_selection_the_focus_and_the_scroll_position(site, browser):
    browser.open(f"{site.url}?view=nodes&open=gpu-1&open=gpu-3")
    row = f"tr[data-key={PINNED.uuids[1]}]"
    browser.run(
        "const row = document.querySelector(arguments[0]); row.querySelector('button').focus();"
        "getSelection().selectAllChildren(row.querySelector('.uuid'))",
        row,
    )
    place = (
        "return [String(getSelection()), document.activeElement.dataset.text,"
        "Math.round(document.activeElement.getBoundingClientRect().top)]"
    )
    before = browser.run(place)
    assert (before[:2], browser.run("return scrollY > 0")) == ([PINNED.uuids[1]] * 2, True)

    site.read("gpu-3", {1: (77, None)})
    site.world.add(Machine("gpu-0").add(L4))
    site.read("gpu-0")
    browser.refresh()
    browser.wait_for("77%", row)
    assert browser.run(place) == pytest.approx(before, abs=1)


def test_what_is_copied_asks_for_what_was_shown_whatever_the_names(site, browser):
    odd = Machine("odd").add(Card(MARKUP, 1024))
    site.world.add(odd, taints=[{"key": "sku", "value": "gpu", "effect": "NoSchedule"}])
    browser.open(f"{site.url}?q=onerror")
    permissions = {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    browser.driver.execute_cdp_cmd("Browser.grantPermissions", permissions)

    browser.click(".card .copy")
    browser.wait_for("Copied", "#announcement")
    asking = yaml.safe_load(browser.run("return navigator.clipboard.readText()"))
    assert asking["metadata"]["annotations"] == {
        "gpupin.io/model": MARKUP,
        "gpupin.io/kind": "whole",
    }
    assert asking["spec"]["tolerations"] == [{"key": "sku", "value": "gpu"}]
    assert msgspec.convert(asking, WirePod).demand().requested == ((GPU, 1),)

    browser.click(".card a")
    assert (MARKUP in browser.text(".who"), browser.count("main img")) == (True, 0)
    browser.run("delete Navigator.prototype.clipboard")  # as over plain HTTP
    browser.click(".copy + .copy")
    pinning = yaml.safe_load(browser.run("return document.activeElement.value"))
    assert msgspec.convert(pinning, WirePod).demand().pins == tuple(odd.uuids)


@pytest.mark.parametrize("width", [390, 1280])
def test_long_names_push_nothing_off_the_screen(browser, width):
    cut_off = """return [...document.querySelectorAll('main *')].filter((each) =>
        each.getBoundingClientRect().right > document.documentElement.clientWidth
        || each.matches('td, .tile') && each.scrollWidth > each.clientWidth + 1
    ).map((each) => each.outerHTML.slice(0, 80))"""
    with Site(public_names=True) as site:
        scenes.lab(site, long_names=True)
        browser.open(site.url, width)
        for view in VIEWS:
            browser.go(f"?view={view}")
            assert browser.run(cut_off) == []
        # A figure is on one line, however little room the names leave it.
        browser.go("?view=jobs")
        heights = "return [...document.querySelectorAll('[data-heading=Memory] div')]"
        assert max(browser.run(f"{heights}.map((each) => each.offsetHeight)")) < 25


@pytest.mark.parametrize("width", [1280, 360])
def test_the_timeline_shows_two_weeks_of_reservations(site, browser, width):
    scenes.reserve(site)
    browser.open(site.url, width)
    rectangles = "[...document.querySelectorAll(arguments[0])]"
    bars = f"return {rectangles}.map((each) => parseFloat(each.getAttribute('width')))"
    (week,), classes = (
        browser.run(bars, f"[data-key={name}] rect") for name in ("deadline", "class")
    )
    assert (round(week), len(classes) in (3, 4, 5)) == (50, True)
    assert "4 GPUs, for students: <b>CS 101" in browser.text("[data-key=class]")
    assert "Only 15 such GPUs are healthy" in browser.text("[data-key=deadline]")
    assert "4 more can be borrowed" in browser.text(".cards")
    assert browser.run("return document.documentElement.scrollWidth <= innerWidth")
    browser.click("[data-key=own-cards] a")
    browser.wait_for("reservation own-cards, which lends")


def test_names_follow_the_token_and_the_page_outlives_the_api_server(private_site, browser):
    site = private_site
    browser.open(f"{site.url}?view=waste")
    assert ("name hidden" in browser.text(), "vision" in browser.text()) == (True, False)
    browser.sign_in("wrong")
    browser.wait_for("does not accept this token", "#alerts")
    browser.sign_in(" Bearer ada-token ")
    browser.wait_for("Signed in as ada", "#viewer")
    assert [word in browser.text() for word in ("vision", "speech", "blender")] == [
        True,
        False,
        False,
    ]
    browser.click("[data-action=sign-out]")
    assert "vision" not in browser.text()

    site.api.is_down, site.state.cluster_at = True, 1e9
    browser.sign_in("admin-token")
    browser.driver.refresh()
    browser.wait_for("names are hidden for now", "#alerts")
    assert "lost touch with the Kubernetes API" in browser.text("#alerts")
    assert ("1 idle job" in browser.text(), "Errno" in browser.text()) == (True, False)
    assert "2001" in browser.text("#updated .stale")


def test_old_figures_stay_and_say_so_when_something_else_answers(site, browser):
    browser.open(site.url)
    site.impostor = Response("<html>Bad Gateway</html>", 502)
    browser.refresh()
    browser.wait_for("Out of date: something other than gpupin answered, with status 502")
    assert (browser.count("#updated .stale"), browser.count(".out-of-date .card")) == (2, 7)

    site.impostor = Response(json.dumps({"error": "gpupin is not ready"}), 503)
    browser.driver.refresh()
    browser.wait_for("Nothing to show yet: gpupin is not ready", "#alerts")
    site.impostor = None
    browser.refresh()
    browser.wait_for(A100.model, "main")
    assert browser.text("#alerts") == "Problem: 1 GPU is sick. Show it"


def test_many_nodes_come_a_page_at_a_time(browser):
    with Site(public_names=True) as site:
        scenes.fleet(site, 160)
        browser.open(f"{site.url}?view=nodes")
        assert browser.text(".more") == "Show more (50 of 160 shown)"
        browser.click(".more")
        assert (browser.count(".node"), query(browser)["rows"]) == (150, ["150"])
        browser.search("job-159-2")
        assert (browser.texts("[open] .who b"), browser.count(".tile.marked")) == (["gpu-159"], 2)
