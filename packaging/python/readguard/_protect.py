"""Attaches a watcher to this process."""

from __future__ import annotations

import json
import os
import warnings
from typing import Callable

from . import _command

PR_SET_PTRACER = 0x59616D61

_name_tracer: Callable[[], object] | None = None


def protect() -> None:
    """Guards this process and its descendants, until the last of them has ended.

    It does nothing if they are guarded already. Raises `Error` if they cannot be guarded.
    """
    pid = str(os.getpid())
    message = _command.run("attach", "--started-by=python", pid).stderr.strip()
    status = _command.run("status", "--output=json", "--pid", pid).stdout
    workload = json.loads(status or "{}").get("workload", {})
    runs = workload.get("execs", [])
    if not any(it.get("enforced") or it.get("audited") for it in [workload, *runs]):
        raise _command.Error(message or "this process could not be guarded")
    if runs and (watcher := runs[0].get("watcher")):
        _allow_tracing(watcher)
    if message:
        warnings.warn(f"readguard: {message}", RuntimeWarning, stacklevel=2)


def _allow_tracing(watcher: int) -> None:
    """Under Yama, the watcher could otherwise only kill this process, and not fail its read."""
    import ctypes

    global _name_tracer
    prctl = ctypes.CDLL(None).prctl
    arguments = [ctypes.c_ulong(it) for it in (watcher, 0, 0, 0)]
    _name_tracer = lambda: prctl(PR_SET_PTRACER, *arguments)  # noqa: E731
    _name_tracer()


def _after_fork() -> None:
    """A child does not inherit the permission."""
    if _name_tracer:
        _name_tracer()


os.register_at_fork(after_in_child=_after_fork)
