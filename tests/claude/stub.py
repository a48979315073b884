"""A scripted Messages API on loopback, for the real Claude Code client.

A script gives each agent one reply for each turn, and the last reply repeats. A reply is a list of
content blocks, an `ErrorResponse`, `STALL`, or a function that takes the `ApiRequest` and returns
one of those.
"""

import json
import os
import re
import sys
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from autoops.agents.cycles import CYCLE_STEPS
from tests.support.container_engine import NO_ENGINE_ENVIRONMENT

STALL = object()
"""A reply that sends the response headers and then no data."""


def has_client():
    spec = find_spec("claude_agent_sdk")
    return bool(spec and list(Path(spec.origin).parent.glob("_bundled/claude*")))


def build_environment(url, home):
    """Return a new environment, so that no key, login or client of this machine is used."""
    home.mkdir(exist_ok=True)
    return {
        "PATH": os.defpath,
        **NO_ENGINE_ENVIRONMENT,
        **{name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ},
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(home)),
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "ANTHROPIC_API_KEY": "dummy-key",
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def build_text_reply(value):
    return [{"type": "text", "text": json.dumps(value)}]


def build_tool_call(tool, /, **arguments):
    return [{"type": "tool_use", "name": tool, "input": arguments}]


def build_mcp_call(tool, /, **arguments):
    return build_tool_call(f"mcp__autoops__{tool}", **arguments)


def build_delegation(agent, prompt="Do your step.", **extra):
    return build_tool_call("Agent", subagent_type=agent, description=agent, prompt=prompt, **extra)


def build_structured_output(**fields):
    return build_tool_call("StructuredOutput", **fields)


OK_REPORT = {"status": "OK", "summary": "all is well"}


def build_step_delegations(cycle):
    """Return one Lead reply for each step of `cycle`, which delegates that step."""
    return [
        build_delegation(f"{s.role}-agent", f"Call: {', '.join(s.tools)}.")
        for s in CYCLE_STEPS[cycle]
    ]


def build_compliant_script(cycle):
    """Return the script of a model that follows the workspace's instructions."""

    def build_agent_reply(request):
        tools = re.search(r"Call: ([\w ,-]+)\.", json.dumps(request.body["messages"]))[1].split(
            ", "
        )
        return (
            build_mcp_call(tools[request.turn])
            if request.turn < len(tools)
            else build_text_reply(OK_REPORT)
        )

    turns = (
        [list(chain(*build_step_delegations(cycle)))]
        if cycle == "redteam"
        else build_step_delegations(cycle)
    )
    agents = {f"{step.role}-agent": [build_agent_reply] for step in CYCLE_STEPS[cycle]}
    return {"lead": [*turns, build_structured_output(**OK_REPORT)], **agents}


@dataclass(frozen=True)
class ErrorResponse:
    status: int


@dataclass(frozen=True)
class ToolCallResult:
    """The result of a tool call, as the client sent it to the model."""

    is_error: bool
    text: str


@dataclass(frozen=True)
class ApiRequest:
    raw_body: bytes
    api_key: str

    @property
    def body(self):
        return json.loads(self.raw_body)

    @property
    def agent(self):
        return re.search(r"You are the ([\w-]+) of autoops", str(self.body["system"]))[1].lower()

    @property
    def turn(self):
        """The turn index. It is counted from the messages, so that a retry gets the same reply."""
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def tool_names(self):
        return {tool["name"].removeprefix("mcp__autoops__") for tool in self.body["tools"]}

    @property
    def tool_results(self):
        contents = (message["content"] for message in self.body["messages"])
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        results_by_id = {
            block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"
        }
        return [
            ToolCallResult(
                bool(results_by_id[block["id"]].get("is_error")),
                str(results_by_id[block["id"]]["content"]),
            )
            for block in blocks
            if block["type"] == "tool_use"
        ]


class ApiStub(ThreadingHTTPServer):
    def __init__(self, script=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.output_tokens = script or {}, [], 100
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.shutdown_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()

    @property
    def received_bytes(self):
        return b"".join(request.raw_body for request in self.requests)

    def get_last_request(self, agent):
        return [request for request in self.requests if request.agent == agent][-1]

    def handle_error(self, request, client_address):
        # the client may disconnect at any time
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        raw_body = self.rfile.read(int(self.headers["Content-Length"]))
        request = ApiRequest(raw_body, self.headers.get("X-Api-Key", ""))
        self.server.requests.append(request)
        replies = self.server.script[request.agent]
        reply = replies[min(request.turn, len(replies) - 1)]
        reply = reply(request) if callable(reply) else reply
        if reply is STALL:
            self._send_headers(200, "text/event-stream", 1_000_000)
            self.server.shutdown_event.wait()
        elif isinstance(reply, ErrorResponse):
            error = {"type": "api_error", "message": f"refused with {reply.status}"}
            self._send_body(reply.status, "application/json", json.dumps({"error": error}))
        else:
            events = _generate_events(request, reply, self.server.output_tokens)
            stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
            self._send_body(200, "text/event-stream", stream)

    def _send_headers(self, status, content_type, length):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def _send_body(self, status, content_type, text):
        self._send_headers(status, content_type, len(text.encode()))
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _generate_events(request, blocks, output_tokens):
    usage = {"input_tokens": len(request.raw_body) // 4, "output_tokens": output_tokens}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    message |= {"model": request.body["model"], "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = {**block, "id": f"toolu_{uuid.uuid4().hex}", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}
