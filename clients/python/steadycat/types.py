# Generated from the server's OpenAPI document by clients/generate. Do not edit.

from typing import NotRequired, TypeAlias, TypedDict


class NewHold(TypedDict):
    amounts: dict[str, int]
    """
    The most that the work can cost, by currency.
    """

    reason: NotRequired[str | None]
    """
    Kept in the ledger.
    """

    ttl: NotRequired[str | None]
    """
    From `1s` to `7d`.
    """


class NewTransaction(TypedDict):
    adjustments: dict[str, int]
    """
    Whole amounts by currency: negative to spend, positive to grant.
    """

    expires_at: NotRequired[str | None]
    """
    For a grant: when what is unused of it expires.
    """

    reason: NotRequired[str | None]
    """
    Kept in the ledger.
    """


class Problem(TypedDict):
    detail: str
    status: int
    title: str
    type: str
    """
    Stable, and different for each cause.
    """


class Settlement(TypedDict):
    amounts: dict[str, int]
    """
    What was used, by currency. One that is left out counts as zero.
    """


Timestamp: TypeAlias = str
"""
RFC 3339, in UTC.
"""


class Transaction(TypedDict):
    balances: dict[str, int]
    """
    Right after it.
    """

    expires_at: NotRequired[Timestamp | None]
    id: str
    reversed: bool


class Access(TypedDict):
    active: bool
    expires_at: Timestamp | None
    reason: str
    """
    Why access is or is not given.
    """


class BalancePart(TypedDict):
    amount: int
    expires_at: Timestamp | None
    kind: str
    """
    `sandbox`, `allowance`, `free`, `grant`, `lasting` or `debt`.
    """

    rolls_over: int
    """
    How much of it would be carried into the next allowance.
    """


class Refill(TypedDict):
    amount: int
    at: Timestamp
    kind: str
    """
    `allowance` if it is paid for, `renewal` if the store has yet to charge, or `free`.
    """


class Statement(TypedDict):
    balance: int
    """
    The sum of the parts.
    """

    held: int
    """
    In open holds, and so not in the balance.
    """

    next: Refill | None
    parts: list[BalancePart]
    """
    In the order that spends take them.
    """


class Subscription(Access):
    billing_issue: bool
    entitlements: list[str]
    family_shared: bool
    next_product_id: NotRequired[str | None]
    """
    The product that an announced change leads to.
    """

    original_transaction_id: NotRequired[str | None]
    """
    Null if only RevenueCat's API has told of the purchase.
    """

    period_ends_at: NotRequired[Timestamp | None]
    period_starts_at: Timestamp
    product_id: NotRequired[str | None]
    store: str
    will_renew: bool


class Wallet(TypedDict):
    balances: dict[str, int]
    """
    What may be spent now.
    """

    currencies: dict[str, Statement]


class Customer(TypedDict):
    aliases: list[str]
    """
    Every id of this customer, `id` included.
    """

    balances: dict[str, int]
    entitlements: dict[str, Access]
    environment: str
    erased: NotRequired[bool]
    """
    Only in the feed, when these ids have been erased. Delete what you keep of them.
    """

    id: str
    """
    It can change in a merge. Every alias keeps working.
    """

    subscriptions: list[Subscription]
    """
    Every purchase that gives or gave access, oldest period first.
    """

    version: int
    """
    Only grows, within one environment.
    """


class Changes(TypedDict):
    items: list[Customer]
    next: str
    """
    Pass it as `after` for the next page.
    """
