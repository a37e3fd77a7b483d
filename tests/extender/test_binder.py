"""Binding through lost replies, freezes and failovers, on a simulated clock."""

import pytest

from gpupin.errors import ApiError, GpupinError
from gpupin.model.formats import stored_assignment
from scheduler_ext.bind.binder import MAX_CHECK_SECONDS
from scheduler_ext.bind.catch_up import PAUSE_SECONDS
from scheduler_ext.bind.term import POLICY_DELAY_SECONDS, TERM_ANNOTATION, Term
from tests.builders import with_relay
from tests.extender.fake_api import LOST, NODE, FakeApi, Replica

TAKEN = f"node n had {NODE.uuids[0]} pinned by another pod"
BEHIND = "lacks a pod on node n"


@pytest.fixture
def api():
    """Two pods pin the same GPU, and four take any."""
    api = FakeApi()
    for name in ("one", "two"):
        api.add_pod(name, pin=NODE.uuids[0])
    for name in ("a", "b", "c", "d"):
        api.add_pod(name, gpus=1)
    return api


@pytest.fixture
def leader(api):
    return Replica(api)


def bind_with_no_reply(replica, name, outcome=LOST):
    replica.api.at_next("bind", outcome)
    with pytest.raises(ApiError, match="no answer"):
        replica.bind(name)


def calls_during(api, action, *arguments):
    before = len(api.calls)
    action(*arguments)
    return api.calls[before:]


# One extender.


def test_a_pod_is_checked_again_at_bind(api, leader):
    leader.bind("one")
    with pytest.raises(GpupinError, match=TAKEN):
        leader.bind("two")
    assert (api.node_of("one"), api.node_of("two")) == ("n", None)


def test_a_new_pod_of_the_same_name_is_not_bound_in_the_old_ones_place(api, leader):
    leader.watch()
    api.add_pod("one", uid="successor", gpus=4)
    with pytest.raises(ApiError, match="conflict"):
        leader.bind("one")
    with pytest.raises(GpupinError, match="team/one has been deleted"):
        Replica(api).bind("one")
    assert (api.node_of("one"), leader.ledger.number_of_bookings()) == (None, 0)


def test_a_pod_that_the_watch_shows_bound_is_not_bound_again(api, leader):
    leader.bind("one")
    leader.watch()
    assert "bind" not in calls_during(api, leader.bind, "one")


def test_a_binding_tells_the_relay_the_devices_that_were_booked(api, leader):
    leader.world.add(NODE, **with_relay(NODE, "exact"))
    leader.bind("a")
    stored = api.bindings[0]["metadata"]["annotations"][stored_assignment.ANNOTATION]
    assert list(stored_assignment.decode(stored).devices()) == NODE.uuids[:1]


def test_a_pod_that_is_gone_is_not_bound(api, leader):
    with pytest.raises(GpupinError, match="team/gone has been deleted"):
        leader.bind("gone")


def test_a_refused_binding_frees_its_devices(api, leader):
    api.at_next("bind", ApiError(429, "too many requests"))
    with pytest.raises(ApiError):
        leader.bind("one")
    leader.binder.resend_unconfirmed()
    leader.bind("two")
    assert (api.node_of("one"), api.node_of("two")) == (None, "n")


def test_checks_that_were_frozen_halfway_bind_nothing(api, leader):
    api.at_next("list pods", lambda: api.clock.sleep(MAX_CHECK_SECONDS))
    with pytest.raises(GpupinError, match="has stalled"):
        leader.bind("one")
    assert api.bindings == []


# A Binding that gets no reply.


def test_its_devices_stay_booked_and_it_is_sent_again_once(api, leader):
    bind_with_no_reply(leader, "one")
    with pytest.raises(GpupinError, match=TAKEN):
        leader.bind("two")
    leader.binder.resend_unconfirmed()
    assert api.node_of("one") == "n"
    assert calls_during(api, leader.binder.resend_unconfirmed) == []


def test_its_pod_is_not_bound_to_another_node_meanwhile(api, leader):
    bind_with_no_reply(leader, "a")
    with pytest.raises(GpupinError, match="may already be bound to n"):
        leader.bind("a", "other")


def test_a_conflict_with_itself_is_a_success(api, leader):
    bind_with_no_reply(leader, "one", api.lose_the_reply)
    leader.bind("one")
    assert (len(api.bindings), leader.ledger.is_booked("one")) == (2, True)


def test_a_conflict_that_cannot_be_looked_into_keeps_the_booking(api, leader):
    leader.watch()
    api.at_next("bind", ApiError(409, "conflict"))
    api.at_next("get pod", ApiError(429, "too many requests"))
    with pytest.raises(ApiError, match="too many"):
        leader.bind("one")
    assert leader.ledger.is_booked("one")


def test_a_refusal_of_the_resend_says_nothing_of_the_first_try(api, leader):
    bind_with_no_reply(leader, "one")
    api.at_next("bind", ApiError(429, "too many requests"))
    leader.binder.resend_unconfirmed()
    assert leader.ledger.is_booked("one")


@pytest.mark.parametrize("fate", ["deleted", "bound elsewhere"])
def test_unless_it_shows_that_the_first_try_cannot_succeed(api, leader, fate):
    bind_with_no_reply(leader, "one")
    api.pods["one"]["spec"]["nodeName"] = "other"
    if fate == "deleted":
        del api.pods["one"]
    leader.binder.resend_unconfirmed()
    assert not leader.ledger.is_booked("one")
    assert calls_during(api, leader.binder.resend_unconfirmed) == []


def test_it_is_not_sent_again_once_the_watch_has_shown_the_pod_bound(api, leader):
    bind_with_no_reply(leader, "one", api.lose_the_reply)
    leader.watch()
    leader.binder.resend_unconfirmed()
    assert (len(api.bindings), leader.ledger.is_booked("one")) == (1, False)
    assert calls_during(api, leader.binder.resend_unconfirmed) == []


def test_nor_if_the_scheduler_has_had_it_bound_while_the_resend_was_being_checked(api, leader):
    bind_with_no_reply(leader, "one")
    api.at_next("read term", lambda: leader.bind("one"))
    leader.binder.resend_unconfirmed()
    assert len(api.bindings) == 2


def test_nor_once_another_extender_has_taken_over(api, leader):
    bind_with_no_reply(leader, "one")
    Replica(api).bind("a", "other")
    leader.binder.resend_unconfirmed()
    assert (len(api.bindings), leader.ledger.number_of_bookings()) == (2, 0)


def test_nor_before_the_node_has_been_checked(api, leader):
    bind_with_no_reply(leader, "one")
    api.pods["two"]["spec"]["nodeName"] = "n"  # by a release that knows no terms
    leader.binder.resend_unconfirmed()
    assert (api.node_of("one"), leader.ledger.is_booked("one")) == (None, True)


def test_once_given_up_it_cannot_arrive_late_and_take_the_next_pods_gpu(api, leader):
    bind_with_no_reply(leader, "one")
    api.add_pod("stranger", pin=NODE.uuids[0], nodeName="n")
    leader.watch()
    leader.bind("a", "other")
    leader.binder.resend_unconfirmed()
    del api.pods["stranger"]
    leader.watch()
    leader.bind("two")
    with pytest.raises(ApiError, match="taken over"):
        api.apply_binding(api.bindings[0])


# Catching up.


def test_a_new_leader_binds_nothing_on_a_node_until_its_watch_has_that_nodes_pods(api, leader):
    leader.bind("one")
    successor = Replica(api)
    with pytest.raises(GpupinError, match=BEHIND):
        successor.bind("two")
    successor.watch()
    with pytest.raises(GpupinError, match=TAKEN):
        successor.bind("two")


def test_it_waits_a_moment_for_the_watch(api, leader, monkeypatch):
    api.pods["a"]["spec"]["nodeName"] = "n"
    leader.binder.catch_up.before_bind("other")
    monkeypatch.setattr(api.clock, "sleep", lambda seconds: seconds > 0.01 and leader.watch())
    leader.bind("b")
    assert api.node_of("b") == "n"


def test_a_pod_that_it_has_booked_on_another_node_does_not_count_as_seen(api, leader):
    api.at_next("bind", LOST)
    with pytest.raises(ApiError):
        leader.bind("a", "other")
    api.pods["a"]["spec"]["nodeName"] = "n"
    with pytest.raises(GpupinError, match=BEHIND):
        leader.bind("b")


def test_nodes_are_listed_until_the_watch_has_shown_a_pod_that_this_extender_bound(api, leader):
    leader.bind("a")
    assert "list pods" in calls_during(api, leader.bind, "b")
    leader.watch()
    assert calls_during(api, leader.bind, "c") == ["bind"]
    assert calls_during(api, leader.bind, "d") == ["bind"]


def test_a_pod_without_gpus_proves_nothing_about_the_watch(api, leader):
    api.add_pod("cpu")
    leader.bind("cpu")
    assert "list pods" in calls_during(api, leader.bind, "a")


def test_nor_does_a_binding_that_was_sent_before_a_pause(api, leader):
    def pause_and_try_another():
        api.clock.sleep(PAUSE_SECONDS + 1)
        with pytest.raises(GpupinError, match=TAKEN):
            leader.bind("two")

    api.at_next("bind", pause_and_try_another)
    leader.bind("one")
    leader.watch()
    assert "list pods" in calls_during(api, leader.bind, "a", "other")


def test_after_a_pause_a_former_leader_catches_up_like_a_new_one(api, leader):
    leader.bind("a", "other")
    leader.watch()
    api.clock.sleep(PAUSE_SECONDS)
    Replica(api).bind("one")
    with pytest.raises(GpupinError, match=BEHIND):
        leader.bind("two")


def test_so_it_does_with_no_pause_once_a_binding_has_been_refused(api, leader):
    leader.bind("a", "other")
    leader.watch()
    Replica(api).bind("one")
    with pytest.raises(ApiError, match="taken over"):
        leader.bind("two")
    with pytest.raises(GpupinError, match=BEHIND):
        leader.bind("two")


# The term.


def test_a_new_term_waits_for_the_policy_and_a_running_one_is_kept(api):
    term, started = Term(api, api.clock), api.clock.now
    term.claim()
    assert (term.number, api.clock.now - started >= POLICY_DELAY_SECONDS) == (api.term_number, True)
    assert calls_during(api, term.claim) == ["read term"]


def test_of_two_extenders_that_claim_at_once_only_one_gets_a_term(api):
    slow, quick = Term(api, api.clock), Term(api, api.clock)
    slow.claim()
    quick.claim()
    api.at_next("write term", Term(api, api.clock).claim)
    with pytest.raises(ApiError, match="modified"):
        slow.claim()
    assert slow.number is None


def test_a_term_is_later_than_the_last_even_if_the_clock_is_behind(api):
    api.term["metadata"]["annotations"][TERM_ANNOTATION] = str(10**15)
    Term(api, api.clock).claim()
    assert api.term_number == 10**15 + 1


@pytest.mark.parametrize("stored", [{}, {TERM_ANNOTATION: "x"}, {TERM_ANNOTATION: "9" * 19}])
def test_and_even_if_the_object_has_been_made_anew_or_spoilt(api, stored):
    Term(api, api.clock).claim()
    last, api.term["metadata"]["annotations"] = api.term_number, stored
    Term(api, api.clock).claim()
    assert last < api.term_number < 2**63


def test_ending_a_past_term_leaves_the_present_one_running(api):
    term = Term(api, api.clock)
    term.claim()
    past = term.number
    term.end(past)
    assert not term.is_running(past)
    term.claim()
    term.end(past)
    assert (term.number > past, term.is_running(term.number)) == (True, True)


def test_without_the_object_bindings_name_no_term(api, leader):
    leader.bind("a")
    api.term = None
    api.clock.sleep(PAUSE_SECONDS + 1)
    leader.bind("b")
    assert [TERM_ANNOTATION in b["metadata"]["annotations"] for b in api.bindings] == [True, False]


def test_without_the_object_a_binding_is_still_resent_and_the_log_says_so_once(api, leader, caplog):
    api.term = None
    bind_with_no_reply(leader, "one")
    leader.binder.resend_unconfirmed()
    assert (api.node_of("one"), caplog.text.count("cannot refuse a former leader")) == ("n", 1)


def test_an_api_server_that_does_not_answer_is_not_taken_for_one_without_terms(api, leader):
    api.at_next("read term", LOST)
    with pytest.raises(ApiError):
        leader.bind("one")
    assert api.bindings == []
