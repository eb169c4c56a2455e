"""Tells a LangChain or deepagents model why a read was refused."""

from __future__ import annotations

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Union

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from . import _refusals
from ._command import Error

__all__ = ["ReadguardMiddleware"]

ToolResult = Union[ToolMessage, Command[Any]]

_log = logging.getLogger("readguard")


class ReadguardMiddleware(AgentMiddleware):  # type: ignore[misc, unused-ignore]
    """Adds to a tool's result the refusals that happened while that tool ran.

    It only explains. `readguard.protect()` or `readguard exec` does the guarding.
    """

    def wrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], ToolResult],
    ) -> ToolResult:
        start = _refusals.now() - 1
        outcome: ToolResult | OSError
        try:
            outcome = handler(request)
        except OSError as error:
            outcome = error
        return _annotate(outcome, request, _context(start, _refusals.now()))

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolResult]],
    ) -> ToolResult:
        start = _refusals.now() - 1
        outcome: ToolResult | OSError
        try:
            outcome = await handler(request)
        except OSError as error:
            outcome = error
        # The loop's own executor may be full of other conversations' tools.
        executor = ThreadPoolExecutor(1, "readguard")
        context = executor.submit(_context, start, _refusals.now())
        executor.shutdown(wait=False)
        return _annotate(outcome, request, await asyncio.wrap_future(context))


def _context(start: int, end: int) -> str | None:
    """A missing or broken readguard must not fail the tool call."""
    try:
        return _refusals.during(start, end).context
    except Error as error:
        _log.warning("the model cannot be told of refusals: %s", error)
        return None


def _annotate(
    result: ToolResult | OSError, request: ToolCallRequest, context: str | None
) -> ToolResult:
    if isinstance(result, OSError):
        # A refusal that the tool does not handle would end the whole conversation.
        if not context or result.errno not in (errno.EFBIG, errno.EACCES, errno.ENOMEM):
            raise result
        call = request.tool_call
        result = ToolMessage(
            str(result), tool_call_id=call["id"], name=call["name"], status="error"
        )
    for message in _tool_messages(result) if context else ():
        if message.tool_call_id != request.tool_call["id"]:
            continue
        if isinstance(message.content, str):
            message.content = f"{message.content}\n\n{context}"
        else:
            message.content = [*message.content, {"type": "text", "text": context}]
    return result


def _tool_messages(result: object) -> Iterator[ToolMessage]:
    if isinstance(result, ToolMessage):
        yield result
    elif isinstance(result, Command) and isinstance(result.update, dict):
        yield from _tool_messages(result.update.get("messages"))
    elif isinstance(result, list):
        for item in result:
            yield from _tool_messages(item)
