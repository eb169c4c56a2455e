"""Finds and runs the `readguard` program."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

TIMEOUT_SECONDS = 30


class Error(Exception):
    """readguard could not do what was asked."""


@functools.cache
def program() -> str:
    """The one from this package's wheel, since a server's `PATH` often lacks its environment."""
    try:
        files = metadata.files("readguard") or []
    except metadata.PackageNotFoundError:
        files = []
    installed = [str(it.locate()) for it in files if it.name == "readguard"]
    # After `pip install --target`, the list of files is wrong about this one.
    beside = str(Path(__file__).parents[1] / "bin" / "readguard")
    for name in [*installed, beside, "readguard"]:
        if found := shutil.which(name):
            return os.path.realpath(found)
    raise Error("the `readguard` program is missing: install the wheel again")


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Callers go by the output. The status is lost if the application reaps all its children."""
    try:
        return subprocess.run(
            [program(), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            # Ctrl-C is for the application.
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"cannot run readguard: {error}") from error
