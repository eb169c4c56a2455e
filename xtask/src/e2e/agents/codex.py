"""Stands in for a person who trusts Codex's hooks in `/hooks`."""

import json
import subprocess

from session import Session, check


def trust_hooks(session: Session) -> None:
    """Codex itself gives the hashes, so this also tests how `doctor` computes them."""
    check("untrusted hooks are not shown as enabled", not session.is_enabled())
    requests = [
        {
            "id": 1,
            "method": "initialize",
            "params": {"clientInfo": {"name": "e2e", "version": "1"}},
        },
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(session.work)]}},
    ]
    with subprocess.Popen(
        ["codex", "app-server"],
        env=session.variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        assert server.stdin and server.stdout
        server.stdin.write("".join(json.dumps(it) + "\n" for it in requests))
        server.stdin.flush()
        replies = (json.loads(line) for line in server.stdout)
        listing = next(it for it in replies if it.get("id") == 2)
    with (session.home / ".codex/config.toml").open("a") as config:
        for hook in listing["result"]["data"][0]["hooks"]:
            config.write(f"\n[hooks.state.{json.dumps(hook['key'])}]\n")
            config.write(f"trusted_hash = {json.dumps(hook['currentHash'])}\n")
