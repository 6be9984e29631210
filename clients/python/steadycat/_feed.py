from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict, cast

from standardwebhooks import Webhook

from .types import Customer


@dataclass(frozen=True)
class Change:
    """The state of one user id. Store it if its `version` is higher than the one that you have."""

    user: str
    version: int
    customer: Customer | None
    """None if the user has been erased."""


@dataclass(frozen=True)
class Page:
    """A step of the feed. Apply it and store its cursor in one transaction."""

    reset: bool
    """The feed has started again from the beginning, so discard your copy before you apply `changes`."""
    changes: list[Change]
    cursor: str


class CustomerChanged(TypedDict):
    type: Literal["customer.changed"]
    timestamp: str
    data: Customer


class OtherEvent(TypedDict):
    type: Literal["recovery.message", "recovery.case_closed", "alert.fired", "alert.resolved"]
    timestamp: str
    data: dict[str, Any]


class Headers(Protocol):
    """What the header classes of web frameworks have in common; not all of them are mappings."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def changes_of(customer: Customer) -> list[Change]:
    """One change for each of a customer's ids, since your app may know them by any."""
    state = None if customer.get("erased") else customer
    return [Change(user, customer["version"], state) for user in customer["aliases"]]


def verify_webhook(secret: str, body: bytes | str, headers: Headers) -> CustomerChanged | OtherEvent:
    """Returns the event that steadycat sent, or raises `WebhookVerificationError` if its signature is wrong or old.

    `body` must be exactly what arrived, not JSON that was parsed and written again.
    """
    return cast(CustomerChanged | OtherEvent, Webhook(secret).verify(body, dict(headers.items())))
