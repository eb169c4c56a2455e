"""Asks whatever guards this process which reads it has refused."""

from __future__ import annotations

import json
import os
import threading
import time
from typing import NamedTuple, TypedDict

from . import _command


class _Always(TypedDict):
    time: str
    action: str
    count: int


class Refusal(_Always, total=False):
    """An event, with the fields of the event log. These are the ones most often wanted."""

    policy: str
    rule: str
    condition: str
    path: str
    pid: int
    comm: str
    cwd: str
    bytes: int
    killed: bool
    message: str


class Answer(NamedTuple):
    refusals: list[Refusal]
    # The same for a model to read, with the workload's own text quoted.
    context: str | None


def now() -> int:
    """The millisecond that has yet to begin. Events are timed to the millisecond."""
    return time.time_ns() // 1_000_000 + 1


def during(start: int, end: int) -> Answer:
    """The refusals from `start` until just before `end`."""
    time.sleep(min(max(end / 1000 - time.time(), 0), 0.001))
    result = _command.run("hook", "refusals", str(start), str(end))
    try:
        reply = json.loads(result.stdout)
    except ValueError:
        raise _command.Error(
            result.stderr.strip() or "readguard gave no answer"
        ) from None
    return Answer(reply["refusals"], reply["context"])


class _Cursor:
    """How far `refusals` has got."""

    def __init__(self, start: int) -> None:
        self.lock, self.time = threading.Lock(), start


_cursor = _Cursor(0)


def refusals() -> list[Refusal]:
    """The reads refused to this process and the others of its run since the last call.

    Only the latest 256 are kept, and repeats within a second are folded into one with a `count`.
    """
    with _cursor.lock:
        end = max(now(), _cursor.time)
        answer = during(_cursor.time, end)
        _cursor.time = end
    return answer.refusals


def _after_fork() -> None:
    """Another thread may have held the lock."""
    global _cursor
    _cursor = _Cursor(now() - 1)


os.register_at_fork(after_in_child=_after_fork)
