import json
import pickle
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from rig import SECRET, Answer, Fault, Rig
from steadycat import (
    Change,
    Client,
    NotEnoughError,
    Page,
    RefusedError,
    UnavailableError,
    WebhookVerificationError,
    changes_of,
    verify_webhook,
)


@pytest.fixture
def rig(tmp_path: Path) -> Iterator[Rig]:
    with ExitStack() as cleanup:
        yield Rig(tmp_path, cleanup)


@pytest.fixture
def client(rig: Rig) -> Client:
    return rig.client()


def balance_and_held(client: Client, user: str) -> tuple[int, int]:
    statement = client.wallet(user)["currencies"]["credits"]
    return statement["balance"], statement["held"]


def problem(status: int, code: str, headers: dict[str, str] | None = None) -> Answer:
    return Answer(status, json.dumps({"type": f"urn:steadycat:problem:{code}", "detail": code}), headers or {})


def refused(code: str) -> pytest.RaisesExc[RefusedError]:
    return pytest.RaisesExc(RefusedError, check=lambda error: error.code == code)


def balances(pages: list[Page]) -> dict[str, int | None]:
    """Each user's last balance, or None if they were erased."""
    changes = [change for page in pages for change in page.changes]
    return {change.user: change.customer["balances"]["credits"] if change.customer else None for change in changes}


def test_a_purchase_gives_access_once_it_is_synced_in_its_own_environment(rig: Rig, client: Client) -> None:
    rig.act(user="alice", action="purchase", product="pro_monthly")
    assert client.check("alice", "pro") is False
    assert client.sync("alice")["entitlements"]["pro"]["active"]
    assert client.check("alice", "pro") is True
    assert client.access("alice", "pro")["reason"] == "subscribed"
    assert rig.client(environment="sandbox").check("alice", "pro") is False


def test_odd_ids_name_their_own_customers_and_impossible_ones_are_refused_unsent(rig: Rig, client: Client) -> None:
    users = ["a/b", "a%2Fb", "../x", "...", "%2e%2e", " a b ", "a+b?c#d\\e", "猫 🐈", "$RCAnonymousID:1"]
    for user in users:
        rig.credit(user)
        client.spend(user, {"credits": 1})
        assert client.check(user, user) is False, user
    assert balances(list(client.follow())) == dict.fromkeys(users, 49)
    rig.requests.clear()
    impossible: list[Any] = ["", ".", "..", "\ud800", None, 7]
    for id in impossible:
        with pytest.raises(ValueError, match="cannot be an id"):
            client.check(id, "pro")
        with pytest.raises(ValueError, match="cannot be an id"):
            client.check("alice", id)
    assert rig.requests == []


def test_a_spend_is_made_once_for_each_key_and_can_be_reversed(rig: Rig, client: Client) -> None:
    rig.subscribe("alice")
    spent = client.spend("alice", {"credits": 30}, key="job 1", reason="render")
    assert spent["balances"] == {"credits": 20}
    assert client.spend("alice", {"credits": 30}, key="job 1", reason="render") == spent
    with refused("key-reused"):
        client.spend("alice", {"credits": 1}, key="job 1")
    with pytest.raises(NotEnoughError) as caught:
        client.spend("alice", {"credits": 30})
    assert pickle.loads(pickle.dumps(caught.value)).status == 422
    assert client.reverse("alice", spent["id"])["balances"] == {"credits": 50}


def test_threads_can_share_a_client(rig: Rig, client: Client) -> None:
    rig.subscribe("alice")
    with ThreadPoolExecutor(4) as pool:
        left = pool.map(lambda _: client.spend("alice", {"credits": 1})["balances"]["credits"], range(20))
    assert sorted(left) == list(range(30, 50))


def test_bad_amounts_keys_and_options_are_refused_unsent(rig: Rig, client: Client) -> None:
    amounts: list[Any] = [-5, 0, 1.5, True]
    for amount in amounts:
        with pytest.raises(ValueError, match="whole number above 0"):
            client.spend("alice", {"credits": amount})
    for key in ["", "é", "a\nb", "job ", "k" * 256]:
        with pytest.raises(ValueError, match="key must be"):
            client.spend("alice", {"credits": 1}, key=key)
    for option, value in [("api_key", None), ("url", "localhost:8080"), ("retries", -1)]:
        with pytest.raises(ValueError, match=f"{option} must be"):
            rig.client(**{option: value})
    assert rig.requests == []


def test_a_spend_whose_answers_are_lost_is_repeated_under_one_key_and_charged_once(rig: Rig, client: Client) -> None:
    rig.subscribe("alice")
    rig.faults = ["drop", "hang", Answer(502, "<h1>Bad Gateway</h1>")]
    spent = rig.client(timeout=2).spend("alice", {"credits": 5})
    assert len(rig.requests) == 4
    assert len({headers["idempotency-key"] for headers in rig.requests}) == 1
    assert spent["balances"] == {"credits": 45}
    assert balance_and_held(client, "alice") == (45, 0)


def test_a_spend_that_runs_out_of_attempts_tells_the_key_that_finishes_it(rig: Rig, client: Client) -> None:
    rig.subscribe("alice")
    rig.faults = ["drop", "drop"]
    with pytest.raises(UnavailableError) as caught:
        rig.client(retries=1).spend("alice", {"credits": 5})
    assert client.spend("alice", {"credits": 5}, key=caught.value.key)["balances"] == {"credits": 45}


def test_an_outage_a_strangers_answer_or_a_wrong_key_is_an_error_never_a_denial(rig: Rig) -> None:
    client = rig.client(retries=0)
    faults: list[Fault] = [
        "drop",
        problem(503, "database-unavailable"),
        Answer(200, "<h1>Welcome</h1>"),
        Answer(200, "{}"),
        Answer(200, "null"),
        Answer(404, '{"active": false}'),
        Answer(302, headers={"location": "/v1/customers/other/entitlements/pro"}),
    ]
    for fault in faults:
        rig.faults = [fault]
        with pytest.raises(UnavailableError):
            client.check("alice", "pro")
    with refused("wrong-key"):
        rig.client(api_key="wrong").check("alice", "pro")
    assert len(rig.requests) == len(faults) + 1
    rig.fail_revenuecat()
    with pytest.raises(UnavailableError, match="revenuecat-unavailable"):
        client.sync("alice")


def test_a_short_retry_after_is_waited_for_and_a_long_one_or_a_lasting_fault_ends_the_call(
    rig: Rig, client: Client
) -> None:
    rig.faults = [problem(503, "queue-full", {"retry-after": "1"})]
    started = time.monotonic()
    assert client.check("alice", "pro") is False
    assert time.monotonic() - started >= 1
    for fault in [problem(503, "queue-full", {"retry-after": "60"}), problem(500, "damaged-state")]:
        rig.faults = [fault]
        with pytest.raises(UnavailableError):
            client.check("alice", "pro")


def test_a_hold_charges_what_was_used_even_if_answers_are_lost(rig: Rig, client: Client) -> None:
    rig.subscribe("alice")
    rig.faults = ["drop"]
    with client.hold("alice", {"credits": 20}) as hold:
        assert balance_and_held(client, "alice") == (30, 20)
        with pytest.raises(NotEnoughError):
            client.hold("alice", {"credits": 31})
        rig.faults = ["drop"]
        hold.settle({"credits": 12})
    assert balance_and_held(client, "alice") == (38, 0)


def test_a_block_that_fails_or_whose_settlement_is_refused_gives_its_hold_back(rig: Rig, client: Client) -> None:
    rig.subscribe("alice")
    with pytest.raises(OSError, match="the work failed"), client.hold("alice", {"credits": 20}):
        raise OSError("the work failed")
    with refused("more-than-held"), client.hold("alice", {"credits": 20}) as hold:
        hold.settle({"credits": 21})
    assert balance_and_held(client, "alice") == (50, 0)


def test_an_outage_neither_releases_work_that_was_done_nor_hides_the_blocks_own_error(rig: Rig) -> None:
    client = rig.client(retries=0)
    rig.subscribe("alice")
    hold = client.hold("alice", {"credits": 20})
    rig.faults = [Answer(503)]
    with pytest.raises(UnavailableError), hold:
        hold.settle({"credits": 12})
    assert hold.settle({"credits": 12})["balances"] == {"credits": 38}

    hold = client.hold("alice", {"credits": 20}, ttl="1s")
    rig.faults = [Answer(503)]
    with pytest.raises(OSError, match="the work failed"), hold:
        raise OSError("the work failed")
    time.sleep(1.1)
    with refused("hold-lapsed"):
        hold.settle({"credits": 1})
    assert balance_and_held(client, "alice") == (38, 0)


def test_the_feed_gives_each_alias_rising_versions_and_erasures_for_one_environment(rig: Rig, client: Client) -> None:
    rig.subscribe("$RCAnonymousID:1")
    rig.act(user="$RCAnonymousID:1", action="login", to="alice")
    client.sync("alice")
    rig.subscribe("bob")
    rig.subscribe("tester", "sandbox")
    first = list(client.follow())
    assert balances(first) == {"$RCAnonymousID:1": 50, "alice": 50, "bob": 50}
    assert balances(list(rig.client(environment="sandbox").follow())) == {"tester": 50}

    client.spend("alice", {"credits": 5})
    rig.erase("bob")
    rig.faults = ["drop"]
    second = list(client.follow(first[-1].cursor))
    assert balances(second) == {"$RCAnonymousID:1": 45, "alice": 45, "bob": None}
    versions = {change.user: change.version for page in first for change in page.changes}
    assert all(change.version > versions[change.user] for page in second for change in page.changes)
    assert not any(page.reset for page in first + second)
    assert list(client.follow(second[-1].cursor)) == []
    with refused("invalid-parameter"):
        next(client.follow("not a cursor"))


def test_after_a_restore_the_feed_starts_again_and_says_so_once(rig: Rig, client: Client) -> None:
    users = [f"user-{index}" for index in range(120)]
    for user in users:
        rig.credit(user)
    rig.back_up()
    rig.subscribe("bob")
    before = list(client.follow())
    rig.restore()
    after = list(client.follow(before[-1].cursor))
    assert len(after) > 1
    assert [page.reset for page in after] == [True] + [False] * (len(after) - 1)
    assert balances(after) == dict.fromkeys(users, 50)


def test_the_servers_webhook_verifies_and_no_altered_one_does(rig: Rig) -> None:
    rig.subscribe("猫")
    body, headers = rig.webhooks.get(timeout=30)
    event = verify_webhook(SECRET, body, headers)
    assert event["type"] == "customer.changed"
    assert changes_of(event["data"]) == [Change("猫", event["data"]["version"], event["data"])]
    plain = dict(headers.items())
    assert verify_webhook(SECRET, body.decode(), plain) == event

    for altered in [
        (SECRET, body.replace("猫".encode(), b"dog"), plain),
        ("whsec_YW5vdGhlciBzZWNyZXQ=", body, plain),
        (SECRET, body, plain | {"webhook-timestamp": "1"}),
        (SECRET, body, dict[str, str]()),
    ]:
        with pytest.raises(WebhookVerificationError):
            verify_webhook(*altered)
