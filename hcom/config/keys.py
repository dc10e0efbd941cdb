"""The table of settings. Reading, writing, help, completion and the reference all come from it.

To add a setting, add one constant here, then run `python -m hcom.config.describe docs/config.md`.
A coding tool's settings come from its manifest.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from hcom import plugins
from hcom.config import kinds
from hcom.config.key import PREFIX, Guard, Key
from hcom.config.kinds import ConfigError, CustomPreset
from hcom.names import BIGBOSS, RESERVED
from hcom.text import suggestion
from relay import DEFAULT_USERNAME

_YEAR = 365 * 86400

# Launched agents

TAG = Key(
    "launch.tag",
    kinds.address("-", "hyphens", RESERVED, can_be_empty=True),
    "",
    "The group that launched agents join.",
    "With the tag dev, luna is shown as dev-luna, and @dev reaches the whole group.",
    "dev",
    per_agent=True,
)
HINTS = Key(
    "launch.hints",
    kinds.TEXT,
    "",
    "Text added to the mail that an agent receives, each time.",
    example="Answer in one paragraph",
    aliases=("instance_hints",),
    per_agent=True,
)
NOTES = Key(
    "launch.notes",
    kinds.TEXT,
    "",
    "Text that an agent is given when it joins.",
    "It follows the primer, so it is given again after /clear or a compaction.",
    "Run hcom list before you start another agent",
    aliases=("first_use_text",),
)
INITIAL_PROMPT = Key(
    "launch.initial_prompt",
    kinds.TEXT,
    "Say hi",
    "The first prompt of an agent that `hcom open` starts with no other.",
    "When it is empty, the agent waits for mail.",
    "Read TODO.md",
)
TIMEOUT = Key(
    "preferences.timeout",
    kinds.integer(1, _YEAR, "seconds"),
    86400,
    "How long an idle headless agent waits for mail before it ends.",
    "An agent in a terminal stays until it is closed.",
    "3600",
    aliases=("wait_timeout",),
    per_agent=True,
)
SUBAGENT_TIMEOUT = Key(
    "launch.subagent_timeout",
    kinds.integer(0, _YEAR, "seconds"),
    30,
    "How long a subagent of Claude Code or Codex that has finished waits for mail.",
    example="60",
    per_agent=True,
)
AUTO_SUBSCRIBE: Key[tuple[str, ...]] = Key(
    "launch.auto_subscribe",
    kinds.some_of("collision", "created", "stopped", "blocked"),
    ("collision",),
    "The events that new agents are told of.",
    "collision: another agent edits the same file. created: an agent joins. stopped: one leaves. "
    "blocked: one waits for approval. An empty value subscribes to nothing.",
    "collision,created,stopped",
)
AUTO_APPROVE = Key(
    "preferences.auto_approve",
    kinds.FLAG,
    False,
    "Let agents run hcom's safe commands without asking you.",
    "These are send, start, list, events, listen, receipts, transcript, archive, status, show, "
    "board, help and --version, and the forms of config and relay that only read and show no "
    "secret. Options that send a file or name another project still ask. Setting a key or making "
    "an invite always needs your approval, since otherwise an injected prompt could run a program "
    "or enrol a machine. So do reset, stop and every launch.",
    "true",
    guard=Guard.RAISING,
)
NAME_EXPORT = Key(
    "preferences.name_export",
    kinds.VARIABLE,
    "",
    "A variable that holds a launched agent's name, for its scripts.",
    example="AGENT_NAME",
    guard=Guard.CHANGING,
)
ENV_OVERRIDES: Key[Mapping[str, str]] = Key(
    "launch.env",
    kinds.VARIABLES,
    MappingProxyType({}),
    "More environment variables for launched agents.",
    "Their values are treated as secrets.",
    "EDITOR=vi TZ=UTC",
    secret=True,
    called="env_overrides",
    guard=Guard.CHANGING,
)
TERMINAL = Key(
    "terminal.active",
    kinds.TERMINAL,
    "default",
    "Where launched agents open.",
    "default (or new_window) picks the terminal that you are in. here (same_terminal) uses this "
    "very window. print (show_commands) prints the command and runs nothing.",
    "tmux-split",
    aliases=("terminal_command", "terminal_mode"),
    called="terminal",
    guard=Guard.CHANGING,
)
_MANIFESTS = {tool: plugins.part(tool) for tool in plugins.TOOLS}
TOOL_ARGS: Mapping[str, Key[tuple[str, ...]]] = {
    tool: Key(
        f"launch.{tool}.args",
        kinds.ARGUMENTS,
        (),
        f"Arguments for every launch of {manifest.TITLE}.",
        "Arguments given at the launch override these.",
        manifest.ARGS_EXAMPLE,
        guard=Guard.CHANGING,
    )
    for tool, manifest in _MANIFESTS.items()
    if hasattr(manifest, "ARGS_EXAMPLE")
}
SYSTEM_PROMPTS: Mapping[str, Key[str]] = {
    tool: Key(
        f"launch.{tool}.system_prompt",
        kinds.TEXT,
        "",
        f"Added to the system prompt of {manifest.TITLE} agents.",
        example=manifest.SYSTEM_PROMPT_EXAMPLE,
    )
    for tool, manifest in _MANIFESTS.items()
    if hasattr(manifest, "SYSTEM_PROMPT_EXAMPLE")
}
_OWN_KEYS = [key for of in plugins.BUILT_IN for key in getattr(_MANIFESTS[of], "own_keys", list)()]
_OF_TOOLS = (*TOOL_ARGS.values(), *SYSTEM_PROMPTS.values(), *_OWN_KEYS)

# The conversation

SENDER_NAME = Key(
    "preferences.sender_name",
    kinds.address("_-", "hyphens or underscores", RESERVED - {BIGBOSS}, can_be_empty=False),
    "bigboss",
    "Your name in the conversation.",
    example="reviewer",
)
SENDER_EMOJI = Key(
    "preferences.sender_emoji",
    kinds.EMOJI,
    "🐳",
    "The mark beside your name in the dashboard.",
    example="🦆",
)
CLI_HINTS = Key(
    "preferences.cli_hints",
    kinds.TEXT,
    "",
    "Text added to the output of hcom's commands.",
    example="Keep messages short",
)
MAX_MESSAGE_SIZE = Key(
    "preferences.max_message_size",
    kinds.integer(1, 1024 * 1024, "bytes"),
    64 * 1024,
    "The largest message that can be sent.",
    "A larger one is refused, never cut.",
    "262144",
)
MAX_MESSAGES_PER_DELIVERY = Key(
    "preferences.max_messages_per_delivery",
    kinds.integer(1, 1000, "messages"),
    20,
    "How many messages an agent is handed at once.",
    "The rest follow in the next delivery.",
    "50",
)
PROMPTS = Key(
    "preferences.prompts",
    kinds.FLAG,
    False,
    "Show the first line of each prompt on the board.",
    "At most 120 characters are shared, with every device of the group.",
    "on",
    guard=Guard.RAISING,
)
RETENTION_DAYS = Key(
    "preferences.retention_days",
    kinds.integer(1, 36500, "days"),
    90,
    "How long messages and agents' events are held for a device that is away.",
    "Mail that is still waiting then becomes undeliverable. Each device's own history, and the "
    "board, are kept for good.",
    "365",
    file_only=True,
)
FILES_QUOTA = Key(
    "preferences.files_quota",
    kinds.integer(1, 10_000_000, "megabytes"),
    5120,
    "The most disk space that attachments may take on this device.",
    "Those longest unused make way for new ones, but never one that is undelivered.",
    "20000",
    file_only=True,
)

# Notifications

NOTIFY = Key(
    "notify.enabled",
    kinds.FLAG,
    True,
    "Tell you when an agent is blocked, asks, fails, or writes to you.",
    "It covers the desktop, the dashboard's bell, notify_url and notify_command.",
    "false",
    file_only=True,
    called="notify",
    guard=Guard.CHANGING,
)
NOTIFY_DESKTOP = Key(
    "notify.desktop",
    kinds.one_of("auto", "always", "never", synonyms={"false": "never", "off": "never"}),
    "auto",
    "Whether notifications show on this device's desktop.",
    "auto shows them unless HOME is not your account's, or HCOM_DIR is a temporary folder.",
    "never",
    file_only=True,
    guard=Guard.CHANGING,
)
NOTIFY_URL: Key[tuple[str, ...]] = Key(
    "notify.url",
    kinds.NOTIFY_URLS,
    (),
    "Where notifications reach your phone or chat, as apprise URLs.",
    "It needs hcom's extra `notify`. Try it with `hcom notify test`.",
    "ntfys://ntfy.example.com/TOPIC",
    file_only=True,
    secret=True,
    guard=Guard.CHANGING,
)
NOTIFY_URL_TEXT = Key(
    "notify.url_text",
    kinds.FLAG,
    False,
    "Let notify_url say what an agent wrote, and not only who needs you.",
    "The service can read it.",
    "true",
    file_only=True,
    guard=Guard.RAISING,
)
NOTIFY_COMMAND = Key(
    "notify.command",
    kinds.TEXT,
    "",
    "A shell command that gets each notification as JSON on standard input.",
    "It is ended after 20 seconds.",
    "cat >> ~/hcom-notifications.jsonl",
    file_only=True,
    secret=True,
    guard=Guard.CHANGING,
)

# The relay

RELAY: Key[tuple[str, ...]] = Key(
    "relay.url",
    kinds.BROKER_URLS,
    (),
    "The address of one of the group's MQTT brokers. `hcom relay brokers` lists them all.",
    "The schemes are mqtts, wss, mqtt and ws. Several URLs are addresses of one broker, tried in "
    "turn. One that ends in #pin=... accepts only that certificate. `hcom relay new` and "
    "`hcom relay join` set this and the other relay keys for you.",
    "mqtts://broker.example.com:8883",
    file_only=True,
    called="relay",
    guard=Guard.CHANGING,
)
RELAY_ID = Key(
    "relay.id",
    kinds.UUID,
    "",
    "The group's id on the broker.",
    "Knowing it admits nobody: devices join by a token, or by `hcom relay trust`.",
    "550e8400-e29b-41d4-a716-446655440000",
    file_only=True,
    abridged=True,
    guard=Guard.CHANGING,
)
RELAY_USERNAME = Key(
    "relay.username",
    kinds.WORD,
    DEFAULT_USERNAME,
    "The user name for the broker.",
    example="team",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_TOKEN = Key(
    "relay.token",
    kinds.TEXT,
    "",
    "The password for the broker.",
    "It is not the token that `hcom relay join` takes, and it decrypts nothing.",
    "PASSWORD",
    file_only=True,
    secret=True,
    guard=Guard.CHANGING,
)
RELAY_CA = Key(
    "relay.ca",
    kinds.PATH,
    "",
    "A PEM or DER file with the authority that signed the broker's certificate.",
    "Without it, the usual public authorities are trusted.",
    "/etc/ssl/team-ca.pem",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_CERT = Key(
    "relay.cert",
    kinds.PATH,
    "",
    "A PEM file with this device's client certificate, for a broker that demands one.",
    "Each device has its own: no token carries it.",
    "/etc/ssl/laptop.crt",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_KEY = Key(
    "relay.key",
    kinds.PATH,
    "",
    "A PEM file with the client certificate's key, not encrypted.",
    "Without it, the key is read from the certificate's file.",
    "/etc/ssl/private/laptop.key",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_LISTEN = Key(
    "relay.listen",
    kinds.HOST_AND_PORT,
    "",
    "Where the embedded broker listens, on the device that hosts it.",
    "Without it, a device that hosts listens on its LAN and VPN addresses only.",
    example="0.0.0.0:8883",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_HOST = Key(
    "relay.host",
    kinds.one_of("on", "off", "auto", synonyms={}),
    "",
    "Whether this device runs a broker: always, never, or when it reaches no other.",
    "Unset, it is on for the device that made the group on its own broker, and auto for the rest. "
    "In a group that uses only outside brokers, auto never hosts. `hcom relay host` sets this.",
    "auto",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_ENABLED = Key(
    "relay.enabled",
    kinds.FLAG,
    False,
    "Whether this device talks to the others.",
    "`hcom relay on` and `hcom relay off` do the same. Mail waits while it is off.",
    "true",
    file_only=True,
    guard=Guard.CHANGING,
)
RELAY_CONTROL = Key(
    "relay.control",
    kinds.CONTROL,
    kinds.Control.NONE,
    "What the group's other devices may do to the agents here.",
    "false: see that an agent is blocked, and on which tool. read: also read its transcript, its "
    "screen and what it is asking. steer: also approve, deny, answer, interrupt and type, which "
    "can run programs as you. true: also launch, resume, fork, stop and kill.",
    "steer",
    file_only=True,
    guard=Guard.RAISING,
)
RELAY_CONTROL_FROM = Key(
    "relay.control_from",
    kinds.DEVICES,
    (),
    "The devices to which relay_control applies; empty for all.",
    "A name stays with the device that has it when you list it, or else with the first to join "
    "under it. A device gains nothing by renaming itself.",
    "laptop,desktop",
    file_only=True,
    guard=Guard.WIDENING,
)

# Every key above, in the order in which it is written.
_DECLARED = [each if each is _OF_TOOLS else [each] for each in list(vars().values())]
ALL: tuple[Key[Any], ...] = tuple(key for each in _DECLARED for key in each if isinstance(key, Key))
RELAY_KEYS = tuple(key for key in ALL if key.section == "relay")
# These keep a device in its group, so a reset leaves them.
MEMBERSHIP = tuple(key for key in RELAY_KEYS if key not in (RELAY_CONTROL, RELAY_CONTROL_FROM))
# No process that hcom starts may inherit these.
SECRET_VARIABLES = frozenset(name for key in ALL if key.secret for name in key.variables)

# Tables that are written by hand, so not among the keys that can be listed or set.
TERMINAL_PRESETS: Key[Mapping[str, CustomPreset]] = Key(
    "terminal.presets",
    kinds.PRESETS,
    MappingProxyType({}),
    "Your own terminals.",
    file_only=True,
    called="terminal.presets",
    guard=Guard.CHANGING,
)

BY_NAME = {name: key for key in ALL for name in (*key.names, key.place)}


def normalize(name: str) -> str:
    return name.strip().lower().replace("-", "_").removeprefix(PREFIX.lower())


def find(name: str) -> Key[Any]:
    """The key with this name, alias, variable or place in the file, in any case."""
    if key := BY_NAME.get(normalize(name)):
        return key
    raise ConfigError(f"there is no setting {name!r}.{near(name)} `hcom config` lists them all.")


def near(name: str) -> str:
    """A sentence that suggests the keys spelt like `name`, or nothing."""
    return suggestion(normalize(name), (name for key in ALL for name in key.names))
