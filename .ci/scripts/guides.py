"""Follows the guides in docs/guides, and fails if one does not do what it shows.

Each `sh` block runs as it stands, in one shell for each guide. A `text` block straight after it is its output, in which
runs of blanks count as one, `…` stands for any part of a line, and `…` alone for any lines. A block with no `text`
block must print nothing. A comment on the line before a block changes how it is run:

    <!-- exits 1 -->      It must end with that status, and not with 0.
    <!-- eventually -->   It only reads, and is repeated until it prints what the guide shows.

Each guide has a network of its own, so it can use its fixed ports, and can reach only what it has started.
"""

import os
import re
import select
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

GUIDE_SECONDS = 150
EVENTUALLY_SECONDS = 30
POLL_SECONDS = 0.2

FENCE = re.compile(r"^```", re.MULTILINE)
STEP = re.compile(
    r"^(?:<!-- (?:exits (?P<status>\d+)|(?P<eventually>eventually)) -->\n)?"
    r"```sh\n(?P<script>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
# The shell is the first process of its namespace, so all that it has started ends with it.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]


class GuideError(Exception):
    pass


@dataclass(frozen=True)
class Step:
    line: int
    script: str
    output: str
    status: int
    eventually: bool

    def accepts(self, status: int, output: str) -> bool:
        pattern = "".join(
            r"(?:.*\n)*" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
            for line in lines(self.output)
        )
        return status == self.status and bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(output))))


def lines(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def parse(text: str) -> list[Step]:
    if FENCE.search(STEP.sub("", text)):
        raise GuideError("a code block is neither `sh` nor the output of one, so nothing would check it")
    steps = [
        Step(
            line=text.count("\n", 0, found.start("script")) + 1,
            script=found["script"],
            output=found["output"] or "",
            status=int(found["status"] or 0),
            eventually=bool(found["eventually"]),
        )
        for found in STEP.finditer(text)
    ]
    if not any(step.output for step in steps):
        raise GuideError("it shows no output to check")
    return steps


class Shell:
    """One bash, whose variables, functions and background jobs last from step to step."""

    def __init__(self, process: subprocess.Popen[bytes], scratch: Path) -> None:
        assert process.stdin and process.stdout
        self.commands, self.statuses = process.stdin, process.stdout
        self.script, self.output = scratch / "script", scratch / "output"
        self.deadline = time.monotonic() + GUIDE_SECONDS
        self.commands.write(b"ip link set lo up || exit; set -o pipefail\n")

    def run(self, script: str) -> tuple[int, str]:
        """Gives the status of the last command that failed, or 0, and all that was printed."""
        self.script.write_text(f"trap 'step_status=$?' ERR\n{script}trap - ERR\n")
        self.output.write_text("")
        command = f"step_status=0; source '{self.script}' </dev/null >'{self.output}' 2>&1; echo $((step_status | $?))"
        self.commands.write(f"{command}\n".encode())
        ready, _, _ = select.select([self.statuses], [], [], max(0, self.deadline - time.monotonic()))
        status = self.statuses.readline() if ready else b""
        output = self.output.read_text()
        if not status:
            raise GuideError(f"the shell ended or ran out of time in:\n{script}\nIt had printed:\n{output}")
        return int(status), output


def take(step: Step, shell: Shell) -> None:
    patience = time.monotonic() + (EVENTUALLY_SECONDS if step.eventually else 0)
    while True:
        status, output = shell.run(step.script)
        if step.accepts(status, output):
            return
        if time.monotonic() >= patience:
            raise GuideError(
                f"line {step.line}\n{step.script}\n"
                f"Expected status {step.status} and:\n{step.output}\nGot status {status} and:\n{output}"
            )
        time.sleep(POLL_SECONDS)


def follow(guide: Path, binary: Path) -> None:
    steps = parse(guide.read_text())
    with tempfile.TemporaryDirectory(prefix="steadycat-guide-") as name:
        scratch = Path(name)
        for folder in ("bin", "home", "work"):
            (scratch / folder).mkdir()
        (scratch / "bin/steadycat").symlink_to(binary)
        environment = {"PATH": f"{scratch}/bin:{os.environ['PATH']}", "HOME": f"{scratch}/home", "TMPDIR": name}
        with subprocess.Popen(
            [*ISOLATED, "bash"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=scratch / "work",
            env=environment,
        ) as process:
            try:
                shell = Shell(process, scratch)
                for step in steps:
                    take(step, shell)
            except GuideError as error:
                logs = "".join(f"\n{log.name}:\n{log.read_text()}" for log in scratch.glob("work/*.log"))
                raise GuideError(f"{error}{logs}") from None
            finally:
                process.kill()


def passes(guide: Path, binary: Path) -> bool:
    start = time.monotonic()
    try:
        follow(guide, binary)
    except GuideError as error:
        print(f"FAIL  {guide}: {error}", flush=True)
        return False
    print(f"ok    {guide}, {time.monotonic() - start:.0f} s", flush=True)
    return True


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(f"Usage: {sys.argv[0]} BINARY GUIDE...")
    binary, *guides = map(Path, sys.argv[1:])
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda guide: passes(guide, binary.resolve(strict=True)), guides))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
