"""The real Codex on a rig's machine, and a user at its keyboard."""

import contextlib
import json

from tests.agents.rig import START_S, starts_up, until

KEY_WAIT_S = 0.7
REFUSAL = "is disabled while a task is in progress"
_CONFIG = """\
# The user's own.
model = "gpt-6-sol"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
tui.animations = false
# Its sandbox would put a .git there, which other tests' tools take for a repository.
sandbox_workspace_write.exclude_slash_tmp = true
{more}
[features]
daemon_updates = false
api_key_model_discovery = false
model_catalog_lookup = false
remote_plugin = false
apps = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"

[projects.{project}]
trust_level = "trusted"
"""


def with_codex(machine, more=""):
    """Install Codex for the scripted model. `more` is top-level lines of its config.toml."""
    machine.provide("codex", "node")
    # Codex does without its helpers if its home is under the temporary folder.
    machine.env |= {"SCRIPTED_KEY": "made-up", "TMPDIR": str(machine.home / "tmp")}
    # It takes its commands' PATH from a login shell.
    (machine.home / ".bash_profile").write_text(f"export PATH={machine.env['PATH']}\n")
    project = json.dumps(str(machine.project))
    (machine.home / ".codex").mkdir()
    config = _CONFIG.format(more=more, url=machine.rig.model.url, project=project)
    (machine.home / ".codex" / "config.toml").write_text(config)
    return machine


def trust_hooks(machine, title):
    """Answer Codex's question about new hooks. It asks once on each machine."""
    question = "Trust all and continue"
    starts_up(machine, title, question)
    # Apart from the Enter, since one pair too many would be a prompt.
    _insist(machine, title, "2", lambda screen: f"› 2. {question}" in screen)  # noqa: RUF001
    answer(machine, title, question)


def answer(machine, title, question):
    machine.sees(title, question)
    _insist(machine, title, "Enter", lambda screen: question not in screen)


def _insist(machine, title, key, shows_it):
    """Codex ignores keys for a moment after it has asked, so this presses until it is heard."""

    def heard():
        machine.press(title, key)
        with contextlib.suppress(AssertionError):
            return until(lambda: shows_it(machine.screen(title)), timeout=KEY_WAIT_S)

    until(heard, f"{title} to take the key {key}")


def first_codex(machine, name, *args, **options):
    """A machine's first `hcom codex`, ready for mail."""
    launch = machine.spawn("codex", "--as", name, "--ready-wait", START_S, *args, **options)
    trust_hooks(machine, name)
    assert launch.communicate() == (f"{name}: ready\n", "")


def submit(machine, title, words):
    """Codex takes an Enter that closely follows typing for part of a paste, so this does paste."""
    machine.tmux("set-buffer", words)
    machine.tmux("paste-buffer", "-p", "-t", f":={title}")
    machine.sees(title, words)
    machine.press(title, "Enter")


def switch_session(machine, title, command, has_switched):
    """Codex refuses this until its turn ends, which is after the hook that tells hcom so.

    `has_switched` is asked of the screen.
    """

    def taken():
        refusals = machine.screen(title).count(REFUSAL)
        submit(machine, title, command)

        def answered():
            screen = machine.screen(title)
            return has_switched(screen) or screen.count(REFUSAL) > refusals

        until(answered, f"Codex to answer {command}")
        if has_switched(machine.screen(title)):
            return True
        machine.press(title, "C-u")
        return False

    until(taken, f"Codex to take {command}")


def new_session(machine, title, said_before):
    switch_session(machine, title, "/new", lambda screen: said_before not in screen)
    machine.sees(title, "GPT-6-Sol")
