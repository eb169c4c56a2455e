"""Runs two copies of each named agent side by side. One meets `pagemap`, and only it may hear why."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from agents import AGENTS
from model import Model

ADVICE = "Leave /proc out of searches and copies"
# The limits hold even if the guard does not.
SEARCH = "ulimit -v 500000; timeout 20 grep -rs needle /proc/self/pagemap notes.txt"
PATIENCE_SECONDS = 300
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def wait_for(file: str) -> str:
    return f"until [ -e {file} ]; do sleep 0.1; done"


class Run:
    """One agent, with a home and a model of its own, set up as the README says."""

    def __init__(
        self, name: str, home: Path, lines: list[str], on_turn: Callable[[int], None]
    ) -> None:
        self.model = Model([], on_turn)
        agent = AGENTS[name](self.model.url)
        self.model.calls = [agent.shell(line) for line in lines]
        home.mkdir()
        for path, text in agent.files.items():
            (home / path).parent.mkdir()
            (home / path).write_text(text)
        variables = agent.variables | {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "READGUARD_ENGINE": "watch",
        }
        if agent.has_hooks:
            install = ["readguard", "hook", "install", name]
            subprocess.run(
                install, env=variables, check=True, stdout=subprocess.DEVNULL
            )
        self.log = home / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [
                    "readguard",
                    "exec",
                    "--timeout",
                    f"{PATIENCE_SECONDS}s",
                    "--",
                    *agent.command,
                ],
                cwd=home.parent / "work",
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def heard(self) -> list[int]:
        """How often the advice is in each request. A request repeats the conversation so far."""
        self.process.wait()
        return [turn.count(ADVICE) for turn in self.model.turns]


def passes(name: str, root: Path) -> bool:
    work = root / "work"
    work.mkdir()
    (work / "notes.txt").write_text("a needle\n")

    def note_turn(step: int) -> None:
        (work / f"turn-{step}").touch()

    # The bystander's hook runs between the refusal and the searcher's hook.
    searches = [
        f"{SEARCH}; touch searched; {wait_for('turn-1')}",
        "echo fine",
        f"{SEARCH}; false",
    ]
    searcher = Run(name, root / "searcher", searches, lambda _: None)
    bystander = Run(name, root / "bystander", [wait_for("searched")], note_turn)
    heard = searcher.heard(), bystander.heard()
    if (
        heard == ([0, 1, 1, 2], [0, 0])
        and "notes.txt:a needle" in searcher.model.turns[1]
    ):
        return True
    print(
        f"{name}: the searcher and the bystander heard the advice {heard} times, turn by turn"
    )
    for run in (searcher, bystander):
        print(run.log.read_text()[-3000:])
    return False


def main(names: list[str]) -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("agents run only in a network namespace with nothing but loopback")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    failures = 0
    for name in names:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
            verdict = "ok" if passes(name, Path(root)) else "FAILED"
        failures += verdict != "ok"
        print(f"{name}: {verdict} after {time.monotonic() - started:.0f} s", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
