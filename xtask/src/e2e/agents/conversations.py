"""An asyncio server holds 20 deepagents conversations at once, and one of them meets the incident."""

import asyncio
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

import readguard
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from readguard.langchain import ReadguardMiddleware
from session import ADVICE, check

CONVERSATIONS = 20
MAX_GROWTH_MIB = 50
# The limit holds even if the guard does not.
MAX_ADDRESS_SPACE = 6 << 30


class Searcher(BaseChatModel):  # type: ignore[misc, unused-ignore]
    """Searches the directory that the first message names, and ends."""

    @property
    def _llm_type(self) -> str:
        return "mock"

    def bind_tools(self, *_: Any, **__: Any) -> "Searcher":
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        message = AIMessage("done")
        if not isinstance(messages[-1], ToolMessage):
            arguments = {"pattern": "needle", "path": messages[-1].content}
            call = {"name": "grep", "args": arguments, "id": "call"}
            message = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


def grep(pattern: str, path: str) -> bool:
    """Searches one file, and handles no error."""
    with open(path, "rb") as file:
        return pattern.encode() in file.readline(1 << 30)


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


async def serve(root: Path) -> None:
    backend = FilesystemBackend(root_dir=root, virtual_mode=False)
    agent = create_deep_agent(
        Searcher(), backend=backend, middleware=[ReadguardMiddleware()]
    )

    async def converse(place: str) -> str:
        state = await agent.ainvoke({"messages": [str(root / place)]})
        return str(state["messages"][-2].content)

    before = await converse("plain")
    start_mib, started = peak_mib(), time.monotonic()
    others = [converse("plain") for _ in range(CONVERSATIONS - 1)]
    unlucky, *rest = await asyncio.gather(converse("tree"), *others)
    grown, seconds = peak_mib() - start_mib, time.monotonic() - started
    after = await converse("plain")
    state = await asyncio.to_thread(agent.invoke, {"messages": [str(root / "tree")]})

    print(f"{CONVERSATIONS} conversations took {seconds:.1f} s and {grown} MiB")
    for result in unlucky, str(state["messages"][-2].content):
        check(
            "it has its match and the reason",
            "notes.txt" in result and ADVICE in result,
            result,
        )
    check("the others finish", all("notes.txt" in it for it in rest), rest)
    check(
        "earlier and later ones hear nothing", "readguard" not in before + after, after
    )
    check("the server stays small", grown < MAX_GROWTH_MIB)
    careless = create_agent(Searcher(), [grep], middleware=[ReadguardMiddleware()])
    state = await careless.ainvoke({"messages": ["/proc/self/pagemap"]})
    check("a tool's error is explained", ADVICE in state["messages"][-2].content)
    check(
        "`refusals` has it", {it["rule"] for it in readguard.refusals()} == {"pagemap"}
    )
    check("and only once", readguard.refusals() == [])


def run(root: Path) -> None:
    """`isolate.sh` has mounted procfs in the tree."""
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE, MAX_ADDRESS_SPACE))
    os.environ["HOME"] = str(root)
    for place in "plain", "tree":
        (root / place).mkdir(exist_ok=True)
        (root / place / "notes.txt").write_text("a needle\n")
    readguard.protect()
    # With `rg` on the path, the tool would not search in this process.
    os.environ["PATH"] = str(Path(sys.executable).parent)
    asyncio.run(serve(root))
