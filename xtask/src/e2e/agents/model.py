"""A model that asks for the tool calls that it is given, in each vendor's wire format."""

import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
# A tool's name and its arguments, or None for the final answer.
Call = tuple[str, Json] | None


def anthropic_message(call: Call, step: int) -> Json:
    block: Json = {"type": "text", "text": "done"}
    if call:
        block = {
            "type": "tool_use",
            "id": f"toolu_{step}",
            "name": call[0],
            "input": call[1],
        }
    return {
        "id": f"msg_{step}",
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": [block],
        "stop_reason": "tool_use" if call else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def anthropic(call: Call, step: int) -> Iterator[Json]:
    message = anthropic_message(call, step)
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    if call:
        block = message["content"][0] | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    yield {
        "type": "message_start",
        "message": message | {"content": [], "stop_reason": None},
    }
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    end = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": end, "usage": message["usage"]}
    yield {"type": "message_stop"}


def openai(call: Call, step: int) -> Iterator[Json]:
    text = [{"type": "output_text", "text": "done"}]
    item: Json = {"type": "message", "role": "assistant", "content": text}
    if call:
        item = {"type": "function_call", "call_id": f"call_{step}", "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    yield {"type": "response.created", "response": {"id": f"response_{step}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"response_{step}"}}


def google(call: Call, _step: int) -> Iterator[Json]:
    part: Json = (
        {"functionCall": {"name": call[0], "args": call[1]}}
        if call
        else {"text": "done"}
    )
    yield {
        "candidates": [
            {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        ]
    }


class Model(ThreadingHTTPServer):
    """Serves one conversation on loopback, and keeps each request that is a turn of it."""

    def __init__(self, calls: list[Call], on_turn: Callable[[int], None]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.on_turn = calls, on_turn
        self.turns: list[str] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_call(self, request: Json) -> tuple[Call, int]:
        step = len(self.turns)
        # A request without tools is a side job, such as naming the conversation.
        if not request.get("tools"):
            return None, step
        self.turns.append(json.dumps(request))
        self.on_turn(step)
        return (self.calls[step] if step < len(self.calls) else None), step


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        formats = {
            "messages": anthropic,
            "responses": openai,
            "streamGenerateContent": google,
        }
        endpoint = self.path.split("?")[0].replace(":", "/").rsplit("/")[-1]
        if endpoint not in formats:
            return self.send_error(404)
        call, step = self.server.next_call(request)
        if endpoint == "messages" and not request.get("stream"):
            return self.reply(
                "application/json", json.dumps(anthropic_message(call, step))
            )
        events = (
            (f"event: {it['type']}\n" if "type" in it else "")
            + f"data: {json.dumps(it)}\n\n"
            for it in formats[endpoint](call, step)
        )
        self.reply("text/event-stream", "".join(events))

    def reply(self, kind: str, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *arguments: object) -> None:
        pass
