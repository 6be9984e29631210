"""Check access, spend credits and follow the feed. Set STEADYCAT_URL and STEADYCAT_API_KEY.

python3 client.py check USER ENTITLEMENT
python3 client.py spend USER AMOUNT JOB_ID
python3 client.py follow
"""

import json
import os
import sqlite3
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen


def call(path: str, body: object = None, idempotency_key: str = "") -> Any:
    headers = {"Authorization": f"Bearer {os.environ['STEADYCAT_API_KEY']}"}
    if idempotency_key:
        headers["Idempotency-Key"] = idempotency_key
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(os.environ["STEADYCAT_URL"] + path, data, headers), timeout=30) as response:
        return json.load(response)


def has_access(user: str, entitlement: str) -> bool:
    return bool(call(f"/v1/customers/{quote(user, safe='')}/entitlements/{quote(entitlement, safe='')}")["active"])


def spend(user: str, amount: int, job_id: str) -> int | None:
    """Returns the credits left, or None if there were too few. With the job's id as the key, a retry is free."""
    path = f"/v1/customers/{quote(user, safe='')}/wallet/transactions"
    try:
        return int(call(path, {"adjustments": {"credits": -amount}}, job_id)["balances"]["credits"])
    except HTTPError as error:
        if json.load(error)["type"].endswith(":not-enough"):
            return None
        raise


def next_page(cursor: str) -> Any:
    """Returns None if the cursor has been pruned, or the server's database restored."""
    try:
        return call(f"/v1/changes?after={cursor}")
    except HTTPError as error:
        if error.code == 410:
            return None
        raise


def follow() -> None:
    """Brings a copy in copy.db up to date. Run it in a loop."""
    db = sqlite3.connect("copy.db")
    db.execute("CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, version INTEGER, state TEXT)")
    db.execute("CREATE TABLE IF NOT EXISTS feed AS SELECT '' AS cursor")
    cursor = db.execute("SELECT cursor FROM feed").fetchone()[0]
    while (page := next_page(cursor)) is None or page["next"] != cursor:
        if page is None:
            # The new copy replaces the old in the commit of its first page.
            db.execute("DELETE FROM users")
            cursor = ""
            continue
        cursor = page["next"]
        with db:
            for customer in (item for item in page["items"] if item["environment"] == "production"):
                if customer.get("erased"):
                    db.executemany("DELETE FROM users WHERE id = ?", [(alias,) for alias in customer["aliases"]])
                    continue
                db.executemany(
                    """INSERT INTO users VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE
                    SET version = excluded.version, state = excluded.state WHERE excluded.version > version""",
                    [(alias, customer["version"], json.dumps(customer)) for alias in customer["aliases"]],
                )
                active = [name for name, access in customer["entitlements"].items() if access["active"]]
                print(f"{customer['id']}: {' '.join(active)}, {customer['balances'].get('credits', 0)} credits")
            db.execute("UPDATE feed SET cursor = ?", [cursor])


match sys.argv[1:]:
    case ["check", user, entitlement]:
        print("access" if has_access(user, entitlement) else "no access")
    case ["spend", user, amount, job_id]:
        left = spend(user, int(amount), job_id)
        print("not enough" if left is None else f"{left} left")
    case ["follow"]:
        follow()
    case _:
        sys.exit(__doc__)
