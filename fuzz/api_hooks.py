"""Gives Schemathesis real credentials and ids. `fuzz/api` loads it, in the folder of the server under test."""

import base64
import hmac
import json
import os
import sqlite3
import time
import tomllib
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import requests
import schemathesis
from schemathesis import Case, CheckContext, HookContext, Response

SETTINGS = tomllib.loads(Path("steadycat.toml").read_text())
CUSTOMER = "in-grace"
STEP = {"after": "1h", "channel": "email"}
EMAIL = "reader@example.com"
# Bodies that chance would not find.
BODIES: dict[str, Any] = {
    "create_hold": {"amounts": {"credits": 20}},
    "create_transaction": {"adjustments": {"credits": 1000}},
    "edit_campaign": {"steps": [STEP]},
    "grant_access": {"entitlement": "pro", "expires_at": "2099-01-01T00:00:00Z", "reason": "A gift"},
    "lift_suppression": {"email": EMAIL},
    "preview_step": {"step": STEP},
    "receive_postmark": {"RecordType": "Bounce", "Type": "HardBounce", "Email": EMAIL},
    "receive_resend": {"type": "email.complained", "data": {"to": [EMAIL]}},
    "revoke_access": {"entitlement": "pro", "reason": "A mistake"},
    "suppress": {"email": EMAIL},
    "test_step": {"step": STEP, "to": "tester@example.com"},
}
turns = Counter[str]()


def authenticate(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Signatures cover the bytes that are sent, so this comes last."""
    now, body, email = str(int(time.time())), request.body or b"", SETTINGS["email"]
    signed = f"{now}.".encode() + (body if isinstance(body, bytes) else str(body).encode())
    match request.path_url.partition("?")[0]:
        case "/webhooks/revenuecat":
            tag = hmac.digest(SETTINGS["webhook_secret"].encode(), signed, "sha256")
            request.headers["X-RevenueCat-Webhook-Signature"] = f"t={now},v1={tag.hex()}"
        case "/webhooks/resend":
            tag = hmac.digest(base64.b64decode(email["resend_secret"].removeprefix("whsec_")), b"1." + signed, "sha256")
            signature = f"v1,{base64.b64encode(tag).decode()}"
            request.headers.update({"svix-id": "1", "svix-timestamp": now, "svix-signature": signature})
        case "/webhooks/postmark":
            request.prepare_auth(("postmark", email["postmark_password"]))
        case _:
            request.headers["Authorization"] = f"Bearer {SETTINGS['admin_key']}"
    return request


def call(path: str, body: Any = None) -> Any:
    method, url = "POST" if body else "GET", os.environ["ORIGIN"] + path
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    response = requests.request(method, url, json=body, headers=headers, auth=authenticate, timeout=30)
    response.raise_for_status()
    return response.json()


def unsubscribe_token() -> str:
    """Real ones are only in emails, so this signs one with the server's key."""
    with closing(sqlite3.connect("demo.db")) as database:
        (key,) = database.execute("SELECT value FROM notes WHERE name = 'unsubscribe_key'").fetchone()
    payload = b"somebody"
    tag = hmac.digest(bytes(json.loads(key)), b"steadycat unsubscribe v1\0" + payload, "sha256")
    return base64.urlsafe_b64encode(payload + tag).decode().rstrip("=")


def real_ids(path: str) -> dict[str, str]:
    wallet = f"/v1/customers/{CUSTOMER}/wallet"
    match path.split("/")[1:]:
        case ["unsubscribe", _]:
            return {"token": unsubscribe_token()}
        case [_, "campaigns", *_]:
            return {"name": "price_consent"}  # The demo's other campaigns are read-only.
        case [_, "endpoints", *_]:
            return {"name": "app"}
        case [_, "templates", *_]:
            return {"name": "billing_issue.at_risk"}
        case [_, "events", *_]:
            return {"id": call("/v1/events?limit=1")["items"][0]["id"]}
        case [_, "customers", _]:
            return {"id": "churned"}  # This one gets erased.
        case [*_, "{message}", _]:
            customers = (case["customer"] for case in call("/v1/cases?status=open&limit=1000")["items"])
            return next(
                {"id": c, "message": m["id"]} for c in customers for m in call(f"/v1/customers/{c}/messages")["items"]
            )
        case [*_, "{hold}", _]:
            call(f"{wallet}/transactions", {"adjustments": {"credits": 20}})
            return {"id": CUSTOMER, "hold": call(f"{wallet}/holds", BODIES["create_hold"])["id"]}
        case [*_, "{transaction}", _]:
            spend = {"adjustments": {"credits": -1}}
            call(f"{wallet}/transactions", BODIES["create_transaction"])
            return {"id": CUSTOMER, "transaction": call(f"{wallet}/transactions", spend)["id"]}
        case _:
            return {"id": CUSTOMER, "key": "pro"}


def name_of(case: Case[Any]) -> str:
    return str(case.operation.definition.raw["operationId"])


@schemathesis.hook
def before_call(_: HookContext, case: Case[Any], kwargs: dict[str, Any]) -> None:
    """Of every four requests, the first has real ids and a good body, two have real ids, and one is left as it is."""
    name = name_of(case)
    turn = turns[name] % 4
    turns[name] += 1
    kwargs["auth"] = authenticate
    if turn < 3 and "{" in case.path:
        case.path_parameters = {key: value for key, value in real_ids(case.path).items() if f"{{{key}}}" in case.path}
    if turn < 3 and "Idempotency-Key" in case.headers:
        case.headers["Idempotency-Key"] = str(uuid.uuid4())
    if turn == 0 and name in BODIES:
        case.body, case.query = BODIES[name], {}
    if turn == 0 and name == "export_customers":
        case.query = {"status": "active"}


@schemathesis.hook
def after_call(_: HookContext, case: Case[Any], response: Response) -> None:
    with open("answers", "a") as answers:
        print(name_of(case), response.status_code, file=answers)


@schemathesis.check
def no_server_error(_: CheckContext, response: Response, case: Case[Any]) -> None:
    """The sweep and `sync` can use up the stand-in's rate limit, and then to say when to come back is right."""
    is_told_to_wait = "retry-after" in response.headers and b"problem:revenuecat-rate-limited" in response.content
    assert response.status_code < 500 or is_told_to_wait, f"{name_of(case)} answered {response.status_code}"


paths = call("/openapi.json")["paths"].values()
Path("operations").write_text("".join(f"{operation['operationId']}\n" for path in paths for operation in path.values()))
call(f"/v1/customers/{CUSTOMER}/wallet/transactions", BODIES["create_transaction"])
