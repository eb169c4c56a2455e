"""Runs the named scenarios: real agents meet `pagemap`, and their mock model must hear why."""

import functools
import json
import shutil
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

import codex
import packages
from agents import PROMPT
from model import Call
from session import SEARCH, Failed, Session, check, processes_named, wait_until

HERE = Path(__file__).parent
OPENCODE_2_CALLS: list[Call] = [("shell", {"command": SEARCH})]


def wait_for(file: str) -> str:
    return f"until [ -e {file} ]; do sleep 0.1; done"


def set_up(session: Session, *command: str) -> None:
    session.run("readguard", *command, session.name)
    if session.name == "codex":
        codex.trust_hooks(session)


def disable(session: Session, original: bytes | None) -> None:
    session.run("readguard", "disable")
    check("the settings are as they were", session.settings() == original)
    check("no watcher is left", not processes_named("readguard"))


def side_by_side(name: str, is_enabled: bool, root: Path) -> None:
    """Two copies of an agent run at once. One meets `pagemap`, and only it may hear why."""
    rows = []

    def note_turn(step: int) -> None:
        if step == 1:
            rows.extend(bystander.ask("ps"))
        (root / f"work/turn-{step}").touch()

    # The bystander's hook runs between the refusal and the searcher's hook.
    searches = [
        f"{SEARCH}; touch searched; {wait_for('turn-1')}",
        "echo fine",
        f"{SEARCH}; false",
    ]
    searcher = Session(name, root / "searcher", searches)
    bystander = Session(name, root / "bystander", [wait_for("searched")], note_turn)
    original = searcher.settings()
    for session in searcher, bystander:
        set_up(session, *(["enable"] if is_enabled else ["hook", "install"]))
        check("`doctor` knows", session.is_enabled() == is_enabled, session.output())
    wrapper = [] if is_enabled else ["readguard", "exec", "--"]
    running = [it.start(*wrapper, *it.agent.command) for it in (searcher, bystander)]
    statuses = [it.wait() for it in running]

    logs = searcher.output()[-3000:] + bystander.output()[-1000:]
    check("both agents live", statuses == [0, 0], logs)
    heard = searcher.heard(), bystander.heard()
    check(
        "only the searcher hears", heard == ([0, 1, 1, 2], [0, 0]), f"{heard}\n{logs}"
    )
    check("it has its match", "notes.txt:a needle" in searcher.model.turns[1])
    check("`ps` shows both", [it["state"] for it in rows] == ["guarded"] * 2, rows)
    [report] = searcher.ask("report")
    places = {(it["cwd"], it["rule"]) for it in report["rows"]}
    check("the history has it", places == {(str(searcher.work), "pagemap")}, report)
    if is_enabled:
        disable(searcher, original)


def for_every_user(name: str, root: Path) -> None:
    """`isolate.sh` has given this scenario a private /etc and /usr/local/bin."""
    session = Session(name, root / "home", [SEARCH])
    command = session.agent.command
    if name == "opencode":
        session.model.calls, command = OPENCODE_2_CALLS, ["opencode2", *command[1:]]
    program = shutil.copy(shutil.which("readguard") or "", "/usr/local/bin")
    as_root = ["unshare", "--map-root-user", program]
    session.run(*as_root, "enable", "--system", name)
    check("`doctor` knows", session.is_enabled(), session.output())
    # Some agents insist that root owns their settings, and it does only in that namespace.
    session.run(*as_root[:2], *command)
    wait_until("the model gets the tool's result", lambda: len(session.heard()) > 1)
    check("the model hears", session.heard()[:2] == [0, 1], session.output()[-3000:])
    session.run(*as_root, "disable", "--system")
    check("no record is left", not Path("/var/lib/readguard").exists())


def behind_a_server(session: Session, original: bytes | None, *command: str) -> None:
    """The tools run in a server, which is still there when `disable` comes."""
    session.run(*command)
    wait_until("the model gets the tool's result", lambda: len(session.heard()) > 1)
    check("the model hears", session.heard()[:2] == [0, 1], session.output()[-3000:])
    watched = [it for it in session.ask("ps") if it.get("startedBy") == session.name]
    check(
        "`ps` shows the server", [it["state"] for it in watched] == ["guarded"], watched
    )
    disable(session, original)
    check("the server lives", Path(f"/proc/{watched[0]['pid']}/cwd").exists())


def codex_server(root: Path) -> None:
    session = Session("codex", root / "home", [SEARCH])
    original = session.settings()
    session.run("codex", "app-server", "daemon", "start")
    warning = session.run("readguard", "exec", "--", "codex", "--version")
    check("`exec` says that the server is unguarded", "NOT guarded" in warning, warning)
    set_up(session, "enable")
    behind_a_server(session, original, "codex", "exec", "--remote=unix://", PROMPT)


def claude_background(root: Path) -> None:
    session = Session("claude", root / "home", [SEARCH])
    original = session.settings()
    set_up(session, "enable")
    trust = {"projects": {str(session.work): {"hasTrustDialogAccepted": True}}}
    key = {
        "customApiKeyResponses": {"approved": ["dummy"]},
        "hasCompletedOnboarding": True,
    }
    (session.home / ".claude.json").write_text(json.dumps(trust | key))
    arguments = [it for it in session.agent.command if it != "-p"]
    behind_a_server(session, original, *arguments, "--bg")


def opencode_server(root: Path) -> None:
    """This is opencode 2, whose tools run in a shared server."""
    session = Session("opencode", root / "home", [])
    session.model.calls = OPENCODE_2_CALLS
    set_up(session, "enable")
    behind_a_server(session, None, "opencode2", *session.agent.command[1:])


def claude_plugin(root: Path) -> None:
    session, checkout = Session("claude", root / "home", [SEARCH]), HERE.parents[3]
    for part in checkout, checkout / "packaging/claude-plugin":
        session.run("claude", "plugin", "validate", "--strict", str(part))
    session.run("claude", "plugin", "marketplace", "add", str(checkout))
    session.run("claude", "plugin", "install", "readguard@readguard")
    stream = session.run(
        *session.agent.command, "--verbose", "--output-format=stream-json"
    )
    check("the model hears", session.heard() == [0, 1], stream[-3000:])
    check("the person hears", "To allow it" in stream, stream[-3000:])
    check(
        "the model is not told how to allow it",
        "To allow it" not in session.model.turns[1],
    )
    session.run("claude", "plugin", "marketplace", "remove", "readguard")


def deepagents(root: Path) -> None:
    import conversations

    conversations.run(root)


SCENARIOS: dict[str, Callable[[Path], None]] = {
    "codex-server": codex_server,
    "claude-bg": claude_background,
    "claude-plugin": claude_plugin,
    "opencode-server": opencode_server,
    "deepagents": deepagents,
    "wheel": functools.partial(packages.run, "The wheel"),
    "npm": functools.partial(packages.run, "npm"),
}
for agent in "claude", "codex", "gemini", "copilot", "opencode":
    SCENARIOS[agent] = functools.partial(side_by_side, agent, True)
    SCENARIOS[f"{agent}-system"] = functools.partial(for_every_user, agent)
    SCENARIOS[f"{agent}-exec"] = functools.partial(side_by_side, agent, False)


def main(name: str, root: Path) -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("agents run only in a network namespace with nothing but loopback")
    started = time.monotonic()
    try:
        SCENARIOS[name](root)
        verdict = "ok"
    except Failed as failure:
        verdict = "FAILED"
        print(failure)
    print(f"{name}: {verdict} after {time.monotonic() - started:.0f} s", flush=True)
    return verdict != "ok"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
