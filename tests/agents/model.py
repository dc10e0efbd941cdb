"""A scripted model, served on loopback in each tool's own wire format.

    model.on("fix the bug", Run("make test"), Say("fixed"))

When what a request adds since the model last spoke holds the trigger, the rule's steps answer that
request and the same conversation's next ones. Anything else is answered "ok".

A wire format is a class in `WIRES`. It reads a request into a `Heard` and writes a step.
"""

import contextlib
import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.devices import PATIENCE_S, until

# What every response reports. The cached tokens are among those read, and the thoughts among those
# written; each API has its own way to say so.
READ, CACHED, WRITTEN, THOUGHTS = 10, 4, 5, 2


@dataclass
class Say:
    text: str = "ok"
    # If given, the stream stays open after the text until this is set.
    until: threading.Event | None = None
    # The size of the conversation that is reported to Gemini CLI and OpenCode, which compress it.
    tokens: int = READ


@dataclass
class Run:
    """A shell command, by whatever name the tool has for that."""

    command: str


@dataclass
class Call:
    tool: str
    arguments: dict


# What Gemini CLI's model is asked to do, so that it can be woken.
ARM = Call("run_shell_command", {"command": "hcom hook gemini courier", "is_background": True})


@dataclass
class Fail:
    """An API error, for as long as the tool retries."""

    status: int = 400
    # Whether the trigger is the newest mail. Otherwise mail after it ends the failure.
    even_in_mail: bool = False


@dataclass
class Heard:
    conversation: str
    new: str  # All text since the model last spoke.
    body: dict
    at: float = field(default_factory=time.monotonic)

    @property
    def everything(self):
        return strings(self.body)


def strings(value):
    """Every string in a JSON value, joined."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(filter(None, map(strings, value)))
    return value if isinstance(value, str) else ""


def since_last(items, is_the_models):
    """The items after the model's last one."""
    return list(itertools.takewhile(lambda item: not is_the_models(item), reversed(items)))[::-1]


def event(data, name=None):
    """One server-sent event."""
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


class Anthropic:
    def handles(self, path):
        return path.partition("?")[0] == "/v1/messages"

    def read(self, headers, body):
        """None for a side call, such as for a title, which stays out of the script."""
        if not body.get("tools"):
            return None
        who = headers.get("x-claude-code-agent-id") or headers.get("x-claude-code-session-id", "")
        new = since_last(body["messages"], lambda message: message["role"] == "assistant")
        return Heard(who, strings([message["content"] for message in new]), body)

    def write(self, step, number, path):
        """The pieces of the answer. The last is held back by `Say.until`."""
        if isinstance(step, Run):
            step = Call("Bash", {"command": step.command})
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": step.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}
        usage = {"input_tokens": READ - CACHED, "cache_read_input_tokens": CACHED}
        usage["output_tokens"] = WRITTEN
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock"}
        stop = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
        events = [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
        pieces = [event(each, each["type"]) for each in events]
        return ["".join(pieces[:3]), "".join(pieces[3:])]


class ChatCompletions:
    def handles(self, path):
        return path == "/v1/chat/completions"

    def read(self, headers, body):
        if not body.get("tools"):
            return None
        talk = [message for message in body["messages"] if message["role"] != "system"]
        new = since_last(talk, lambda message: message["role"] == "assistant")
        names = [each.get("function", {}).get("name") for each in body["tools"]]
        # Where no header names the session, its first tools at least tell the programs apart.
        who = headers.get("x-session-affinity") or str(names[:3])
        return Heard(who, strings([message.get("content") for message in new]), body)

    def write(self, step, number, path):
        if isinstance(step, Run):
            step = Call("bash", {"command": step.command, "description": "Scripted"})
        if isinstance(step, Call):
            function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
            call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        else:
            delta, reason = {"content": step.text}, "stop"
        first = {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        tokens = step.tokens if isinstance(step, Say) else READ
        last["usage"] = {
            "prompt_tokens": tokens,
            "completion_tokens": WRITTEN,
            "total_tokens": tokens + WRITTEN,
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens_details": {"reasoning_tokens": THOUGHTS},
        }
        return [event(first), event(last) + "data: [DONE]\n\n"]


class GenerateContent:
    def handles(self, path):
        return path.startswith("/v1beta/models/")

    def read(self, headers, body):
        if not any(each.get("functionDeclarations") for each in body.get("tools", ())):
            return None
        new = since_last(body["contents"], lambda content: content["role"] == "model")
        # No header names the session, but its first message names the machine's folders.
        who = strings([body["systemInstruction"], body["contents"][0]["parts"][0]])
        return Heard(str(hash(who)), strings([content["parts"] for content in new]), body)

    def write(self, step, number, path):
        if isinstance(step, Run):
            step = Call("run_shell_command", {"command": step.command})
        if isinstance(step, Call):
            part = {"functionCall": {"name": step.tool, "args": step.arguments}}
        else:
            part = {"text": step.text}
        said = {"content": {"role": "model", "parts": [part]}}
        tokens = step.tokens if isinstance(step, Say) else READ
        counts = {"promptTokenCount": tokens, "cachedContentTokenCount": CACHED}
        counts |= {"candidatesTokenCount": WRITTEN - THOUGHTS, "thoughtsTokenCount": THOUGHTS}
        usage = {"usageMetadata": counts | {"totalTokenCount": READ + WRITTEN}}
        if "stream" not in path:
            return [json.dumps({"candidates": [said | {"finishReason": "STOP"}]} | usage)]
        last = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"}
        return [event({"candidates": [said]}), event({"candidates": [last]} | usage)]


class Responses:
    """OpenAI's Responses API, as Codex uses it."""

    def handles(self, path):
        return path == "/v1/responses"

    def read(self, headers, body):
        if body.get("text", {}).get("format"):
            return None
        new = since_last(
            body["input"],
            lambda item: item.get("role") == "assistant" or item.get("type", "").endswith("_call"),
        )
        return Heard(headers.get("thread-id", ""), strings(new), body)

    def write(self, step, number, path):
        if isinstance(step, Run):
            step = Call("exec_command", {"cmd": step.command, "login": False})
        if isinstance(step, Say):
            content = [{"type": "output_text", "text": step.text}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif isinstance(step.arguments, str):
            item = {"type": "custom_tool_call", "input": step.arguments}
        else:
            item = {"type": "function_call", "arguments": json.dumps(step.arguments)}
        if isinstance(step, Call):
            namespace, _, name = step.tool.rpartition(".")
            item |= {"call_id": f"call_{number}", "name": name, "namespace": namespace or None}
        usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
        usage["input_tokens_details"] = {"cached_tokens": CACHED}
        usage["output_tokens_details"] = {"reasoning_tokens": THOUGHTS}
        events = [
            {"type": "response.created", "response": {"id": f"resp_{number}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
        ]
        return [event(each, each["type"]) for each in events]


WIRES = [ChatCompletions(), GenerateContent(), Anthropic(), Responses()]


class Model:
    def __init__(self, listener):
        self.heard = []
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._rules, self._playing, self._lock = [], {}, threading.Lock()
        self._numbers, self._habits = itertools.count(1), {}
        self._server = ThreadingHTTPServer(None, _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.model = listener, self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def on(self, trigger, *steps, times=1):
        """A step may be a function of the `Heard` that returns one, and may take its time."""
        with self._lock:
            self._rules += [(trigger, steps)] * times

    def always(self, trigger, step):
        """Each time, and ahead of any other rule's steps."""
        self._habits[trigger] = step

    def forget(self, trigger):
        with self._lock:
            self._rules = [each for each in self._rules if each[0] != trigger]

    def hears(self, words):
        """The first request that newly holds `words`, once there is one."""
        return until(lambda: next(iter(self.all(words)), None), f"the model to hear {words!r}")

    def all(self, words):
        return [each for each in self.heard if words in each.new]

    def step_for(self, heard):
        if not heard:
            return Say()
        with self._lock:
            self.heard.append(heard)
            rule = next((each for each in self._rules if each[0] in heard.new), None)
            steps = self._playing.setdefault(heard.conversation, [])
            if rule and not isinstance(rule[1][0], Fail):
                self._rules.remove(rule)
                steps[:0] = rule[1]
            elif rule and heard.new.rfind(rule[0]) > heard.new.rfind(
                "[#" if rule[1][0].even_in_mail else "[hcom mail"
            ):
                return rule[1][0]
            steps[:0] = [step for words, step in self._habits.items() if words in heard.new]
            step = steps.pop(0) if steps else Say()
        return step(heard) if callable(step) else step

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        wire = next((each for each in WIRES if each.handles(self.path)), None)
        step = model.step_for(wire.read(self.headers, body)) if wire else Fail(404)
        if isinstance(step, Fail):
            error = {"type": "invalid_request_error", "message": "scripted failure"}
            status, pieces = step.status, [json.dumps({"type": "error", "error": error})]
        else:
            status, pieces = 200, wire.write(step, next(model._numbers), self.path)
        with contextlib.suppress(ConnectionError):  # The user pressed Esc.
            self.send_response(status)
            is_json = pieces[0].startswith("{")
            self.send_header("Content-Type", "application/json" if is_json else "text/event-stream")
            self.end_headers()
            self.wfile.write("".join(pieces[:-1]).encode())
            if getattr(step, "until", None):
                step.until.wait(3 * PATIENCE_S)  # Longer than a test waits for the turn to end.
            self.wfile.write(pieces[-1].encode())

    def log_message(self, *_):
        pass
