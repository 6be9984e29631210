from collections.abc import Iterator, Mapping
from typing import Literal, Self, cast
from uuid import uuid4

from ._errors import RefusedError
from ._feed import Page, changes_of
from ._hold import Hold
from ._transport import Transport, segment
from .types import Access, Changes, Customer, NewHold, NewTransaction, Transaction, Wallet


class Client:
    """A steadycat server, as your backend sees it. `user` is always any of a customer's app user ids.

    Make one and share it between threads. `timeout` is how many seconds an attempt may wait to connect, send or
    receive, and `retries` is how many attempts may follow the first.
    """

    def __init__(
        self,
        url: str,
        api_key: str,
        *,
        environment: Literal["production", "sandbox"] = "production",
        timeout: float = 10,
        retries: int = 3,
    ) -> None:
        if environment not in ("production", "sandbox"):
            raise ValueError("environment is production or sandbox")
        self._transport = Transport(url, api_key, timeout, retries)
        self._environment = environment
        self._query = {"environment": str(environment)}

    def check(self, user: str, entitlement: str) -> bool:
        """Whether the user has the entitlement now. An outage raises, and never gives `False`."""
        return self.access(user, entitlement)["active"]

    def access(self, user: str, entitlement: str) -> Access:
        """The same as `check`, with the reason and the time when access ends."""
        path = f"{_customer_path(user)}/entitlements/{segment(entitlement)}"
        return cast(Access, self._transport.call("GET", path, query=self._query, expect="active"))

    def sync(self, user: str) -> Customer:
        """Has the server read RevenueCat now. Call it after a login, a restore or a purchase in the app."""
        path = f"{_customer_path(user)}/sync"
        return cast(Customer, self._transport.call("POST", path, query=self._query, expect="entitlements"))

    def wallet(self, user: str) -> Wallet:
        """The user's balances, with what expires and what comes next."""
        path = f"{_customer_path(user)}/wallet"
        return cast(Wallet, self._transport.call("GET", path, query=self._query, expect="balances"))

    def spend(
        self, user: str, amounts: Mapping[str, int], *, key: str | None = None, reason: str | None = None
    ) -> Transaction:
        """Takes all of the amounts, or raises `NotEnoughError` and takes none.

        With your job's id as the `key`, a job that runs twice pays once.
        """
        body: NewTransaction = {"adjustments": _debits(amounts), "reason": reason}
        return self._write(f"{_customer_path(user)}/wallet/transactions", body, str(uuid4()) if key is None else key)

    def reverse(self, user: str, transaction: str) -> Transaction:
        """Gives back a spend or a settled hold, by its id. It is safe to repeat."""
        path = f"{_customer_path(user)}/wallet/transactions/{segment(transaction)}/reverse"
        return cast(Transaction, self._transport.call("POST", path, expect="balances"))

    def hold(self, user: str, amounts: Mapping[str, int], *, ttl: str | None = None, reason: str | None = None) -> Hold:
        """Sets aside the most that some work can cost, or raises `NotEnoughError`. `ttl` is from `1s` to `7d`.

        with client.hold(user, {"credits": 20}) as hold:
            hold.settle({"credits": work()})
        """
        body: NewHold = {"amounts": dict(amounts), "ttl": ttl, "reason": reason}
        path = f"{_customer_path(user)}/wallet/holds"
        # Always a new key: under an old one the server repeats its first answer, even if that hold has ended since.
        held = self._write(path, body, str(uuid4()))
        return Hold(self._transport, f"{path}/{segment(held['id'])}", held)

    def follow(self, cursor: str | None = None) -> Iterator[Page]:
        """Yields what has changed since `cursor`, or everything without one, and ends when it has caught up."""
        after, reset = cursor or "", False
        while True:
            try:
                page = cast(Changes, self._transport.call("GET", "/v1/changes", query={"after": after}, expect="next"))
            except RefusedError as error:
                if error.code != "cursor-pruned" or not after:
                    raise
                after, reset = "", True
                continue
            if page["next"] == after:
                return
            customers = [item for item in page["items"] if item["environment"] == self._environment]
            yield Page(reset, [change for customer in customers for change in changes_of(customer)], page["next"])
            after, reset = page["next"], False

    def close(self) -> None:
        """Closes its connections."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, path: str, body: NewHold | NewTransaction, key: str) -> Transaction:
        answer = self._transport.call("POST", path, query=self._query, body=body, key=key, expect="balances")
        return cast(Transaction, answer)


def _customer_path(user: str) -> str:
    return f"/v1/customers/{segment(user)}"


def _debits(amounts: Mapping[str, int]) -> dict[str, int]:
    """The route takes signed amounts, so a negative cost would be a grant."""
    for currency, amount in amounts.items():
        if isinstance(amount, bool) or not isinstance(amount, int) or amount <= 0:
            raise ValueError(f"the amount of {currency} must be a whole number above 0, not {amount!r}")
    return {currency: -amount for currency, amount in amounts.items()}
