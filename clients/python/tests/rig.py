"""The real server from $STEADYCAT_BINARY, its sandbox in RevenueCat's place, and a proxy that can misbehave."""

import base64
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from tempfile import mkstemp
from typing import Any, Literal
from urllib.parse import quote

import httpx

from steadycat import Client

SECRET = "whsec_" + base64.b64encode(b"a secret that is only for these tests").decode()
API_KEY = "api-key-for-client-tests"
ADMIN_KEY = "admin-key-for-client-tests"
BINARY = Path(os.environ["STEADYCAT_BINARY"]).resolve()


@dataclass
class Answer:
    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)


# "drop" and "hang" let the server act, and lose its answer. An Answer is given in the server's place.
Fault = Literal["drop", "hang"] | Answer
Handler = Callable[[BaseHTTPRequestHandler, bytes], Answer | None]


class Rig:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.faults: list[Fault] = []
        """What the proxy does to the next requests, one each."""
        self.requests: list[Message] = []
        self.webhooks: Queue[tuple[bytes, Message]] = Queue()
        self._folder, self._cleanup = folder, cleanup
        self._http = cleanup.enter_context(httpx.Client(trust_env=False, timeout=30))
        self._sandbox = self._run("sandbox", "--port=0", "--no-rate-limits")
        self._proxy = self._listen(self._relay)
        self._receiver = self._listen(self._receive)
        self._serve("first.db")

    def client(self, **options: Any) -> Client:
        options = {"url": self._proxy, "api_key": API_KEY} | options
        return self._cleanup.enter_context(Client(**options))

    def act(self, **action: str) -> None:
        """Acts in the sandbox, of which the server hears nothing until it syncs."""
        self._send("POST", f"{self._sandbox}/sandbox/actions", action)

    def fail_revenuecat(self) -> None:
        self._send("POST", f"{self._sandbox}/sandbox/faults", {"fault": "server_error", "status": 503})

    def subscribe(self, user: str, environment: str = "production") -> None:
        """Gives the user `pro` and 50 credits."""
        self.act(user=user, action="purchase", product="pro_monthly", environment=environment)
        self._send("POST", f"{self._server}/v1/customers/{quote(user, safe='')}/sync")

    def credit(self, user: str) -> None:
        """Grants 50 credits, for ids that the sandbox refuses as RevenueCat does."""
        url = f"{self._server}/v1/customers/{quote(user, safe='')}/wallet/transactions"
        self._send("POST", url, {"adjustments": {"credits": 50}})

    def erase(self, user: str) -> None:
        self._send("DELETE", f"{self._server}/v1/customers/{quote(user, safe='')}")

    def back_up(self) -> None:
        subprocess.run([BINARY, "backup", "backup.db"], cwd=self._folder, env={}, check=True)

    def restore(self) -> None:
        self._serve("backup.db")

    def _send(self, method: str, url: str, body: object = None) -> None:
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Idempotency-Key": "set-up"}
        response = self._http.request(method, url, json=body, headers=headers)
        assert response.is_success, response.text

    def _serve(self, database: str) -> None:
        (self._folder / "steadycat.toml").write_text(f"""
            listen = "127.0.0.1:0"
            database_url = "sqlite://{database}"
            webhook_authorization = "unused by these tests"
            api_key = "{API_KEY}"
            admin_key = "{ADMIN_KEY}"
            revenuecat = {{ url = "{self._sandbox}", project_id = "proj_sandbox", api_key = "sk_sandbox_v2" }}
            currencies.credits.products.pro_monthly = 50
            feed.endpoints.app = {{ url = "{self._receiver}", secret = "{SECRET}" }}""")
        self._server = self._run("serve")

    def _run(self, *arguments: str) -> str:
        output, log = mkstemp(dir=self._folder)
        process = subprocess.Popen([BINARY, *arguments], cwd=self._folder, env={}, stdout=output, stderr=output)
        os.close(output)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        deadline = time.monotonic() + 30
        while process.poll() is None and time.monotonic() < deadline:
            if address := re.search(r'(?:"address":"|is at http://)(127\.0\.0\.1:\d+)\D', Path(log).read_text()):
                return f"http://{address[1]}"
            time.sleep(0.02)
        raise AssertionError(Path(log).read_text())

    def _listen(self, handle: Handler) -> str:
        class Adapter(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if answer := handle(self, self.rfile.read(int(self.headers.get("content-length", 0)))):
                    self.send_response_only(answer.status)
                    for name, value in answer.headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(answer.body.encode())

            do_POST = do_GET

        server = self._cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Adapter))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        self._cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def _receive(self, request: BaseHTTPRequestHandler, body: bytes) -> Answer:
        self.webhooks.put((body, request.headers))
        return Answer(200)

    def _relay(self, request: BaseHTTPRequestHandler, body: bytes) -> Answer | None:
        self.requests.append(request.headers)
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, Answer):
            return fault
        answer = self._http.request(
            request.command, self._server + request.path, content=body, headers=request.headers.items()
        )
        if fault == "hang":
            request.rfile.read()
        return None if fault else Answer(answer.status_code, answer.text)
