from collections.abc import Mapping
from contextlib import suppress
from typing import Self, cast

from ._errors import RefusedError, UnavailableError
from ._transport import Transport
from .types import Settlement, Transaction


class Hold:
    """Credits that are set aside, from `Client.hold`. Leaving its `with` block without settling gives them back."""

    def __init__(self, transport: Transport, path: str, transaction: Transaction) -> None:
        self.transaction = transaction
        """The hold's id, when it lapses, and the balances without what it holds."""
        self._transport = transport
        self._path = path
        self._maybe_settled = False

    def settle(self, used: Mapping[str, int]) -> Transaction:
        """Charges what the work used, and gives the rest back. It is safe to repeat with the same amounts."""
        # A settlement whose answer was lost may still be on its way, and a release must not overtake it.
        before, self._maybe_settled = self._maybe_settled, True
        try:
            return self._post("settle", {"amounts": dict(used)})
        except (RefusedError, TypeError, ValueError):
            self._maybe_settled = before
            raise

    def release(self) -> Transaction:
        """Gives everything back. It does nothing to a hold that has ended."""
        return self._post("release")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._maybe_settled:
            # The hold lapses by itself, and this error would hide the one that ended the block.
            with suppress(UnavailableError):
                self.release()

    def _post(self, action: str, body: Settlement | None = None) -> Transaction:
        return cast(Transaction, self._transport.call("POST", f"{self._path}/{action}", body=body, expect="balances"))
