"""One user with a scratch home and a mock model, and the commands that they run."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agents import AGENTS
from model import Model

ADVICE = "Leave /proc out of searches and copies"
# The limits hold even if the guard does not. Without `cat`, bash would quote a killed command, and
# Gemini CLI refuses to run again what it has seen in a tool's output.
SEARCH = (
    "ulimit -v 500000; "
    "timeout 20 grep -s needle notes.txt /proc/self/pagemap --line-buffered | cat"
)
PATIENCE_SECONDS = 1500 if "READGUARD_GUEST" in os.environ else 60


class Failed(Exception):
    pass


def check(claim: str, holds: object, evidence: object = "") -> None:
    if not holds:
        raise Failed(f"not true: {claim}\n{evidence}")


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        check(what, time.monotonic() < deadline)
        time.sleep(0.1)


def processes_named(name: str) -> list[int]:
    """The living ones. There are few, since a scenario has a pid namespace of its own."""
    found = subprocess.run(
        ["pgrep", "--exact", "--runstates=D,R,S,T,t", name], capture_output=True
    )
    return [int(pid) for pid in found.stdout.split()]


class Session:
    def __init__(
        self,
        name: str,
        home: Path,
        lines: list[str],
        on_turn: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.name, self.home = name, home
        self.work, self.log = home.parent / "work", home.with_suffix(".log")
        self.model = Model([], on_turn)
        self.agent = AGENTS[name](self.model.url)
        self.model.calls = [self.agent.shell(line) for line in lines]
        self.work.mkdir(exist_ok=True)
        (self.work / "notes.txt").write_text("a needle\n")
        home.mkdir()
        for path, text in self.agent.files.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(text)
        self.variables = self.agent.variables | {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "PWD": str(self.work),
            "READGUARD_ENGINE": "watch",
        }

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        with self.log.open("a") as log:
            return subprocess.Popen(
                ["timeout", str(PATIENCE_SECONDS), *command],
                cwd=self.work,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def run(self, *command: str) -> str:
        """Returns all that it printed, once it has succeeded."""
        start = len(self.output())
        status = self.start(*command).wait()
        check(f"{command[:3]} succeeds", status == 0, self.output()[-3000:])
        return self.output()[start:]

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def ask(self, *arguments: str) -> list[dict[str, Any]]:
        lines = self.run("readguard", *arguments, "--output=json").splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def is_enabled(self) -> bool:
        [doctor] = self.ask("doctor", "--engine=watch")
        return any(
            it["agent"] == self.name and it["enabled"] for it in doctor["agents"]
        )

    def settings(self) -> bytes | None:
        path = self.home / self.agent.settings
        return path.read_bytes() if path.exists() else None

    def heard(self) -> list[int]:
        """How often the advice is in each request. A request repeats the conversation so far."""
        return [turn.count(ADVICE) for turn in self.model.turns]
