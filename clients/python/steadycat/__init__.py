"""Check access, spend credits and follow changes on a steadycat server."""

from standardwebhooks import WebhookVerificationError

from ._client import Client
from ._errors import NotEnoughError, RefusedError, SteadycatError, UnavailableError
from ._feed import Change, CustomerChanged, OtherEvent, Page, changes_of, verify_webhook
from ._hold import Hold

__all__ = [
    "Change",
    "Client",
    "CustomerChanged",
    "Hold",
    "NotEnoughError",
    "OtherEvent",
    "Page",
    "RefusedError",
    "SteadycatError",
    "UnavailableError",
    "WebhookVerificationError",
    "changes_of",
    "verify_webhook",
]
