"""How to point each agent at a mock model, and what its shell tool is called."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from model import Call

PROMPT = "Find the needle."


@dataclass
class Agent:
    command: list[str]
    variables: dict[str, str]
    shell: Callable[[str], Call]
    # Settings that the user had before, by their path under the home directory.
    files: dict[str, str] = field(default_factory=dict)
    has_hooks: bool = True


def claude(url: str) -> Agent:
    return Agent(
        [
            "claude",
            "-p",
            PROMPT,
            "--allowedTools",
            "Bash",
            "--permission-mode",
            "default",
        ],
        {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
        lambda line: ("Bash", {"command": line}),
    )


def codex(url: str) -> Agent:
    settings = f"""
        model = "mock"
        model_provider = "mock"
        [model_providers.mock]
        name = "mock"
        base_url = "{url}/v1"
        wire_api = "responses"
    """
    # The last flag stands in for the user's review in `/hooks`.
    flags = "--skip-git-repo-check --sandbox workspace-write --dangerously-bypass-hook-trust"
    return Agent(
        ["codex", "exec", *flags.split(), PROMPT],
        {},
        lambda line: ("exec_command", {"cmd": line, "yield_time_ms": 30_000}),
        {".codex/config.toml": settings},
    )


def gemini(url: str) -> Agent:
    settings = """{
        // Gemini CLI allows comments.
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false}
    }"""
    return Agent(
        [
            "gemini",
            "--yolo",
            "--skip-trust",
            "--model",
            "gemini-2.5-pro",
            "--prompt",
            PROMPT,
        ],
        {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"},
        lambda line: ("run_shell_command", {"command": line}),
        {".gemini/settings.json": settings},
    )


def copilot(url: str) -> Agent:
    return Agent(
        ["copilot", "--allow-all", "--prompt", PROMPT],
        {
            "COPILOT_PROVIDER_BASE_URL": url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": "dummy",
            "COPILOT_MODEL": "mock",
            "COPILOT_OFFLINE": "true",
        },
        lambda line: (
            "bash",
            {"command": line, "description": "search", "initial_wait": 120},
        ),
    )


def deepagents(url: str) -> Agent:
    manual = (Path(__file__).parents[4] / "docs/start/agents.md").read_text()
    example = manual.split("```python")[1].split("```")[0]
    program = f"""{example}
from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend

backend = LocalShellBackend(root_dir=".", virtual_mode=False, inherit_env=True)
agent = create_deep_agent("anthropic:mock", backend=backend, middleware=[tell_of_refusals])
agent.invoke({{"messages": [{PROMPT!r}]}})
"""
    return Agent(
        [sys.executable, "-c", program],
        {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"},
        lambda line: ("execute", {"command": line}),
        has_hooks=False,
    )


AGENTS = {
    agent.__name__: agent for agent in (claude, codex, gemini, copilot, deepagents)
}
