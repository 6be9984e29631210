# Each error passes all of its arguments up, so that it survives pickling, as between Celery's processes.


class SteadycatError(Exception):
    """The parent of the errors that a call to the server can end in."""

    def __str__(self) -> str:
        return str(self.args[0])


class RefusedError(SteadycatError):
    """The server understood the request and said no. Repeating it will not help."""

    def __init__(self, message: str, status: int, code: str) -> None:
        super().__init__(message, status, code)
        self.status = status
        self.code = code
        """The cause, such as `key-reused`."""


class NotEnoughError(RefusedError):
    """The balance does not cover a spend or a hold, and nothing was taken."""


class UnavailableError(SteadycatError):
    """There is no answer. This does not mean "no access", and a write may or may not have been applied."""

    def __init__(self, message: str, key: str | None) -> None:
        super().__init__(message, key)
        self.key = key
        """For a spend, repeat it under this key to learn what became of it."""
