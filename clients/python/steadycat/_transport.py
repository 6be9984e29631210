import math
import random
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from ._errors import NotEnoughError, RefusedError, UnavailableError

FIRST_WAIT = 0.25
LONGEST_WAIT = 10.0
PROBLEM_PREFIX = "urn:steadycat:problem:"
# These last until an operator acts.
LASTING = ("damaged-state", "revenuecat-refused")
# What a header carries unchanged: printable ASCII, with no space at either end.
HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class _Failure(Exception):
    def __init__(self, reason: str, wait: float) -> None:
        super().__init__(reason)
        self.wait = wait
        """The least time until another attempt is worth making."""


class Transport:
    """Makes calls and repeats them. Every route that it is given must be safe to repeat."""

    def __init__(self, url: str, api_key: str, timeout: float, retries: int) -> None:
        if not isinstance(url, str) or not re.fullmatch(r"https?://[^/?#@][^?#@]*", url):
            raise ValueError("url must be an http:// or https:// address with no query or password")
        if not _is_header_value(api_key):
            raise ValueError("api_key must be printable ASCII, with no space at either end")
        if not timeout > 0:
            raise ValueError("timeout must be above 0")
        if retries < 0:
            raise ValueError("retries must be 0 or more")
        self._http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {api_key}"}, timeout=timeout)
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        *,
        expect: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        key: str | None = None,
    ) -> Any:
        """`expect` is a field that the answer must have, so that some other server's 200 is not taken for one."""
        if key is not None and not (_is_header_value(key) and len(key) <= 255):
            raise ValueError("key must be 1 to 255 printable ASCII characters, with no space at either end")
        headers = {"Idempotency-Key": key} if key else {}
        request = self._http.build_request(method, path, params=query, json=body, headers=headers)
        retry = 0
        while True:
            try:
                return self._attempt(request, expect)
            except _Failure as failure:
                if retry >= self._retries or failure.wait > LONGEST_WAIT:
                    raise UnavailableError(f"steadycat is unavailable: {failure}", key) from failure.__cause__
                backoff = min(FIRST_WAIT * 2**retry, LONGEST_WAIT) * random.uniform(0.5, 1)
                time.sleep(max(backoff, failure.wait))
                retry += 1

    def _attempt(self, request: httpx.Request, expect: str) -> Any:
        try:
            response = self._http.send(request)
        except httpx.RequestError as error:
            raise _Failure(repr(error), 0) from error

        status, body = response.status_code, _parse_object(response)
        if status == 200 and body.get(expect) is not None:
            return body
        passing = status >= 500 or status in (408, 429)
        retry_after = response.headers.get("retry-after", "")
        wait = (int(retry_after) if retry_after.isdecimal() else 0) if passing else math.inf
        if not str(body.get("type")).startswith(PROBLEM_PREFIX):
            raise _Failure(f"an answer with status {status} is not steadycat's", wait)
        code = body["type"].removeprefix(PROBLEM_PREFIX)
        if not passing:
            raise (NotEnoughError if code == "not-enough" else RefusedError)(body["detail"], status, code)
        raise _Failure(f"{body['detail']} ({code})", math.inf if code in LASTING else wait)


def _is_header_value(value: object) -> bool:
    return isinstance(value, str) and HEADER_VALUE.fullmatch(value) is not None


def _parse_object(response: httpx.Response) -> dict[str, Any]:
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def segment(id: str) -> str:
    """Encodes one part of a path. Proxies drop `.` and `..` however they are encoded, which would name another route."""
    if not isinstance(id, str) or id in ("", ".", "..") or re.search("[\ud800-\udfff]", id):
        raise ValueError(f'{id!r} cannot be an id: it must be Unicode text other than "", "." and ".."')
    return quote(id, safe="")
