"""How to point each agent at a mock model, and what its shell tool is called."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from model import Call

PROMPT = "Find the needle."


@dataclass
class Agent:
    command: list[str]
    variables: dict[str, str]
    shell: Callable[[str], Call]
    # The file that gets the hooks, under the home directory.
    settings: str
    # Settings that the user had before, by their path under the home directory.
    files: dict[str, str] = field(default_factory=dict)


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
        ".claude/settings.json",
        {".claude/settings.json": '{ "hooks": {},\n\t"cleanupPeriodDays": 7 }'},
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
    return Agent(
        ["codex", "exec", "--skip-git-repo-check", "--sandbox=workspace-write", PROMPT],
        {},
        lambda line: ("exec_command", {"cmd": line, "yield_time_ms": 30_000}),
        ".codex/hooks.json",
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
        ".gemini/settings.json",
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
        ".copilot/hooks/readguard.json",
    )


def opencode(url: str) -> Agent:
    provider = {
        "npm": "@ai-sdk/anthropic",
        "models": {"mock": {}},
        "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
    }
    settings = json.dumps({"model": "mock/mock", "provider": {"mock": provider}})
    return Agent(
        ["opencode", "run", PROMPT],
        {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"},
        lambda line: ("bash", {"command": line, "description": "search"}),
        ".config/opencode/plugins/readguard.js",
        {
            ".config/opencode/opencode.json": settings,
            # What its first start with a network leaves.
            ".config/opencode/node_modules/.keep": "",
            ".config/opencode/package-lock.json": json.dumps(
                {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
            ),
        },
    )


AGENTS = {agent.__name__: agent for agent in (claude, codex, gemini, copilot, opencode)}
