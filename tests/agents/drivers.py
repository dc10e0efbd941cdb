"""How the conformance suite sets each tool up, and how the model calls that tool's own tools."""

import contextlib
import json
import subprocess
import sys
import tomllib

from tests.agents import codex, form_server
from tests.agents.codex import answer
from tests.agents.model import ARM, Call, Run
from tests.agents.rig import START_S, starts_up, until, with_claude, with_gemini, with_opencode

# A busy tool may take this long to show that it has had an Esc.
ESC_WAIT_S = 4
COLOURS = [{"label": name, "description": f"Paint it {name}"} for name in ("Red", "Blue")]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": COLOURS}
ERRAND = {"description": "help", "prompt": "an errand"}
DENY_EVENTS = """
[[rule]]
toolName = "run_shell_command"
commandPrefix = "hcom events"
decision = "deny"
priority = 0
"""
ALLOW_SUBAGENT = """
[[rule]]
toolName = "generalist"
decision = "allow"
priority = 1

[[rule]]
toolName = "run_shell_command"
commandPrefix = "mktemp"
decision = "allow"
priority = 1
"""


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


class Driver:
    name: str
    # On its screen once it takes keys, and in its dialog for a command.
    input_box: str
    dialog: str
    send_tool: str
    question: Call
    asks_by_form = False
    run = Run
    # The call that starts a subagent on `ERRAND`, and those with which that one finishes.
    delegation = None
    last_steps_of_a_subagent = ()
    # In the turn that the tool begins by itself once a subagent has ended.
    news_of_a_subagent = ""
    # Makes the call that reads an attachment, if the tool does so unasked.
    read = None
    # What it says of someone else's: '' if it asks its user, and None if it reads anything.
    refusal_to_read = ""
    new_session, last_answer = "/clear", "I remember"
    allows_for_session = ends_at_a_headless_error = is_steered_from_afar = False
    is_woken_by_hand = primes_subagents = True
    asks_for_a_headless_subagent = True
    # The options with which it runs any command, and those of a user who starts it.
    unasked = by_hand = options_of_a_fork = ()
    # Its own switch.
    headless = ("-p", "")

    def install(self, machine):
        """Past its first-run questions, and asking before commands. Returns its settings file."""
        raise NotImplementedError

    def prepare(self, machine, headless):
        """Whatever else the conformance suite needs before the first launch."""

    def kept_of(self, settings):
        """What no launch may change."""
        return settings.read_bytes()

    def launch(self, machine, name, *words, piped=""):
        """`words` are hcom's arguments, which start the agent `name`."""
        launch = machine.spawn(*words, "--ready-wait", START_S, stdin=subprocess.PIPE)
        self.let_in(machine, name, words)
        out, errors = launch.communicate(piped)
        assert out.startswith(f"{name}: ready"), out + errors

    def let_in(self, machine, name, words):
        """Answer what it asks as it starts."""

    def let_in_by_hand(self, machine, title):
        """The same, for a session that its user starts."""

    def allow_joining(self, machine, title):
        """Answer its request to run `hcom start`."""

    def submit(self, machine, title, words):
        machine.submit(title, words)

    def start_afresh(self, machine, title):
        self.submit(machine, title, self.new_session)
        until(lambda: self.last_answer not in machine.screen(title), "an empty session")
        machine.sees(title, self.input_box)

    def press_esc(self, machine, title):
        machine.press(title, "Escape")

    def write(self, path):
        return Call("write", {"path": str(path), "content": "hi\n"})

    def say_yes(self, machine, name):
        answer(machine, name, self.dialog)


class Claude(Driver):
    name, input_box, dialog = "claude", "❯", "Do you want to proceed?"  # noqa: RUF001
    send_tool = "mcp__plugin_hcom_hcom__send"
    question = Call("AskUserQuestion", {"questions": [QUESTION | {"multiSelect": False}]})
    delegation, news_of_a_subagent = Call("Agent", ERRAND), "<task-notification>"
    by_hand, headless = ("--permission-mode", "manual"), ("-p",)
    allows_for_session = is_steered_from_afar = True

    def install(self, machine):
        with_claude(machine, permissions={"allow": ["Bash(hcom start:*)"]})
        return machine.home / ".claude/settings.json"

    def write(self, path):
        return Call("Write", {"file_path": str(path), "content": "hi\n"})

    def read(self, path):
        return Call("Read", {"file_path": path})


class Codex(Driver):
    name, input_box, dialog = "codex", "GPT-6-Sol", "Would you like to run"
    send_tool = "mcp__hcom.send"
    question = Call("request_user_input", {"questions": [QUESTION | {"id": "colour"}]})
    delegation = Call(
        "collaboration.spawn_agent",
        {"task_name": "kid", "message": "an errand", "fork_turns": "none"},
    )
    refusal_to_read = None  # Its sandbox reads the whole disk.
    allows_for_session = True
    headless = ("exec",)

    def install(self, machine):
        codex.with_codex(machine)
        machine.env["HCOM_CODEX_ARGS"] = "-s read-only --enable default_mode_request_user_input"
        return machine.home / ".codex/config.toml"

    def prepare(self, machine, headless):
        if headless:  # Its hooks can be trusted only in a terminal.
            assert "hcom codex` in a terminal" in machine("codex", "--headless", code=1)
            self.launch(machine, "first", "codex", "--as", "first")
            machine("kill", "first")

    def kept_of(self, settings):
        """Codex itself notes there that its user has trusted the hooks, and has seen its tips."""
        return tomllib.loads(settings.read_text()) | {"hooks": None, "tui": None}

    def let_in(self, machine, name, words):
        if "trusted_hash" not in (machine.home / ".codex/config.toml").read_text():
            self.let_in_by_hand(machine, name)

    def let_in_by_hand(self, machine, title):
        codex.trust_hooks(machine, title)

    def allow_joining(self, machine, title):
        self.say_yes(machine, title)

    def submit(self, machine, title, words):
        codex.submit(machine, title, words)

    def start_afresh(self, machine, title):
        codex.new_session(machine, title, self.last_answer)

    def run(self, command, **more):
        asks = {"sandbox_permissions": "require_escalated", "justification": "to work"}
        return Call("exec_command", {"cmd": command, "login": False, **asks, **more})

    def write(self, path):
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+hi\n*** End Patch\n")

    def read(self, path):
        return Run(f"cat {path}")


class Gemini(Driver):
    name, input_box, dialog = "gemini", "Type your message", "Allow once"
    send_tool = "mcp_hcom_send"
    delegation = Call("invoke_agent", {"agent_name": "generalist", "prompt": "an errand"})
    last_steps_of_a_subagent = (Call("complete_task", {"result": {"response": "done"}}),)
    refusal_to_read = "Path not in workspace"
    unasked = by_hand = ("--yolo",)
    is_woken_by_hand = primes_subagents = asks_for_a_headless_subagent = False
    is_steered_from_afar = True

    def install(self, machine):
        with_gemini(machine)("hooks", "add", "gemini")
        return machine.home / ".gemini/settings.json"

    def prepare(self, machine, headless):
        (machine.home / ".gemini/policies").mkdir()
        rules = ALLOW_SUBAGENT if headless else DENY_EVENTS
        (machine.home / ".gemini/policies/mine.toml").write_text(rules)
        if headless:
            return
        with_gemini(machine, wakeable=True)
        machine.env["HCOM_GEMINI_ARGS"] = "-m gemini-2.5-pro"
        machine.env["HCOM_GEMINI_SYSTEM_PROMPT"] = "You write the tests"
        machine.rig.model.always("So that mail can wake you", ARM)

    def write(self, path):
        return Call("write_file", {"file_path": str(path), "content": "hi\n"})

    def read(self, path):
        return Call("read_file", {"file_path": path})

    def say_yes(self, machine, name):
        machine.sees(name, self.dialog)
        machine("screen", name, "--keys", "Enter")


class OpenCode(Driver):
    name, input_box, dialog, send_tool = "opencode", "ctrl+p", "Permission required", "hcom_send"
    question = Call("question", {"questions": [QUESTION]})
    delegation = Call("task", ERRAND | {"subagent_type": "general"})
    new_session, options_of_a_fork = "/new", ("--agent", "plan")
    allows_for_session, headless = True, ("run",)
    rules = {"bash": {"*": "ask", "hcom start *": "allow"}, "edit": "ask"}  # noqa: RUF012

    def install(self, machine):
        with_opencode(machine, permission=self.rules)
        return machine.home / ".config/opencode/opencode.json"

    def start_afresh(self, machine, title):
        self.submit(machine, title, self.new_session)
        machine.sees(title, "Ask anything")

    def press_esc(self, machine, title):
        machine.press(title, "Escape")
        machine.sees(title, "again to interrupt")
        machine.press(title, "Escape")

    def write(self, path):
        return Call("write", {"filePath": str(path), "content": "hi\n"})

    def read(self, path):
        return Call("read", {"filePath": path})


class Kilo(OpenCode):
    name, options_of_a_fork, allows_for_session = "kilo", (), False

    def install(self, machine):
        machine.env["KILO_TELEMETRY_LEVEL"] = "off"
        asked = dict.fromkeys(("touch *", "mktemp *"), "ask")
        rules = {"bash": {"*": "allow", **asked}, "edit": "ask", "hcom_*": "allow"}
        schema = {"$schema": "https://app.kilo.ai/config.json"}
        with_opencode(machine, brand="kilo", permission=rules, **schema)
        return machine.home / ".config/kilo/kilo.json"

    def prepare(self, machine, headless):
        machine("hooks", "add", "opencode")  # Kilo sets OPENCODE, and must not be taken for it.


class Pi(Driver):
    name, input_box, send_tool = "pi", "m1", "mcp__hcom__send"
    new_session, headless = "/new", ("-p",)

    def install(self, machine):
        machine.provide("pi", "node")
        machine.env["PI_OFFLINE"] = "1"
        mock = {"baseUrl": f"{machine.rig.model.url}/v1", "api": "openai-completions"}
        mock |= {"apiKey": "made-up", "models": [{"id": "m1"}]}
        folder = machine.home / ".pi/agent"
        write_json(folder / "models.json", {"providers": {"mock": mock}})
        settings = {"defaultProvider": "mock", "defaultModel": "m1"}
        return write_json(folder / "settings.json", settings | {"lastChangelogVersion": "1.11.0"})


class Qwen(Driver):
    name, input_box, dialog = "qwen", "Type your message", "Allow execution"
    send_tool = "mcp__hcom__send"
    # One in the background is denied whatever it would have to ask for.
    in_front = {"subagent_type": "general-purpose", "run_in_background": False}  # noqa: RUF012
    delegation = Call("agent", ERRAND | in_front)
    ends_at_a_headless_error = True
    is_woken_by_hand = False
    unasked = ("--yolo",)

    def install(self, machine):
        machine.provide("qwen", "node")
        machine.env |= {"OPENAI_API_KEY": "made-up", "OPENAI_MODEL": "m1"}
        machine.env["OPENAI_BASE_URL"] = f"{machine.rig.model.url}/v1"
        settings = {
            "$version": 4,
            "security": {"auth": {"selectedType": "openai"}},
            "tools": {"approvalMode": "default"},
            "permissions": {"allow": ["Bash(hcom start *)", "Agent"]},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "memory": {"enableManagedAutoMemory": False},
            "ui": {"enableFollowupSuggestions": False},
        }
        return write_json(machine.home / ".qwen/settings.json", settings)

    def run(self, command):
        return Call("run_shell_command", {"command": command, "is_background": False})

    def write(self, path):
        return Call("write_file", {"file_path": str(path), "content": "hi\n"})


class Copilot(Driver):
    name, dialog, send_tool = "copilot", "Do you want to run", "hcom-send"
    input_box = "commands"
    delegation = Call("task", ERRAND | {"agent_type": "general-purpose", "name": "kid"})
    unasked = ("--allow-all-tools",)
    form = {"properties": {"colour": {"type": "string", "enum": ["Red", "Blue"]}}}  # noqa: RUF012
    question = Call("ask_user", {"message": "Which colour?", "requestedSchema": form})
    asks_by_form = True

    def install(self, machine):
        machine.provide("copilot", "node")
        machine.env |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": f"{machine.rig.model.url}/v1",
            "COPILOT_PROVIDER_API_KEY": "made-up",
            "COPILOT_MODEL": "gpt-4.1",
            "COPILOT_AUTO_UPDATE": "false",
        }
        folder = machine.home / ".copilot"
        write_json(folder / "config.json", {"trustedFolders": [str(machine.project)]})
        server = {"command": sys.executable, "args": ["-S", form_server.__file__], "tools": ["*"]}
        write_json(folder / "mcp-config.json", {"mcpServers": {"f": server}})
        return write_json(folder / "settings.json", {"banner": "never"})

    def let_in(self, machine, name, words):
        if {*self.unasked, "--headless", "-p"}.isdisjoint(words):  # Those ask nothing.
            starts_up(machine, name, "elevated permissions")
            answer(machine, name, "elevated permissions")

    def start_afresh(self, machine, title):
        before = machine.session(title)["session_id"]
        self.submit(machine, title, self.new_session)
        answer(machine, title, "elevated permissions")
        until(lambda: machine.session(title)["session_id"] != before, "a new session")

    def press_esc(self, machine, title):
        """It takes two within half a second. Two more, once it is idle, would open a dialog."""

        def is_idle():
            return "Working" not in machine.screen(title)

        def has_stopped():
            with contextlib.suppress(AssertionError):
                machine.press(title, "Escape")
                until(lambda: "again to interrupt" in machine.screen(title), timeout=ESC_WAIT_S)
                machine.press(title, "Escape")
                until(is_idle, timeout=ESC_WAIT_S)
            return is_idle()

        until(has_stopped, "Copilot CLI to stop")

    def write(self, path):
        return Call("create", {"path": str(path), "file_text": "hi\n"})


DRIVERS = [Claude(), Codex(), Gemini(), OpenCode(), Kilo(), Pi(), Qwen(), Copilot()]
