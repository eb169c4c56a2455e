"""The README's two commands take a user with no Rust from a package to a guarded agent."""

import os
import re
import shutil
from pathlib import Path

from session import SEARCH, Session, check

CHECKOUT = Path(__file__).parents[4]


def commands(label: str) -> tuple[str, str]:
    """How the manual installs and uninstalls this package."""
    manual = (CHECKOUT / "docs/start/install.md").read_text()
    [(install, uninstall)] = re.findall(rf"\| {label} \| `(.*)` \| `(.*)` \|", manual)
    check("the README has it too", install in (CHECKOUT / "README.md").read_text())
    return install, uninstall


def run(label: str, root: Path) -> None:
    install, uninstall = commands(label)
    session = Session("claude", root / "home", [SEARCH])
    for package in Path(os.environ["PACKAGES"]).iterdir():
        (session.work / package.name).symlink_to(package)
    unwanted = "cargo", "rustc", "readguard"
    dirs = [
        place
        for place in os.get_exec_path()
        if not any(shutil.which(it, path=place) for it in unwanted)
    ]
    session.variables["PATH"] = ":".join([f"{session.home}/.local/bin", *dirs])
    original = session.settings()

    session.run("sh", "-c", f"{install} && readguard enable")
    session.run(*session.agent.command)
    check("the model hears", session.heard() == [0, 1], session.output()[-3000:])
    session.run("sh", "-c", f"readguard disable && {uninstall}")
    session.run("sh", "-c", "rm -rf ~/.config/readguard ~/.local/state/readguard")
    left = list((session.home / ".local").rglob("*readguard*"))
    check("nothing is left", session.settings() == original and not left, left)
