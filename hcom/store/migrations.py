"""The store's schema, as numbered steps.

A step that has been released never changes. Each runs in one transaction together with the new
version number, so a step that fails leaves the store as it was.
"""

import sqlite3

from hcom.errors import HcomError

# A `device` or `origin` is a fingerprint, or '' for this device, whose keys can change.
_CONVERSATION = """
CREATE TABLE devices (fingerprint TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE agents (
    id INTEGER PRIMARY KEY,
    device TEXT NOT NULL,
    uid TEXT NOT NULL,
    name TEXT NOT NULL,
    tag TEXT NOT NULL DEFAULT '',
    tool TEXT NOT NULL DEFAULT '',
    status TEXT NOT NULL DEFAULT '',
    detail TEXT NOT NULL DEFAULT '',
    since REAL NOT NULL DEFAULT 0,
    directory TEXT NOT NULL DEFAULT '',
    branch TEXT NOT NULL DEFAULT '',
    live INTEGER NOT NULL DEFAULT 0,
    unread INTEGER NOT NULL DEFAULT 0,
    UNIQUE (device, uid)
);
CREATE INDEX agents_live ON agents (id) WHERE live;
CREATE INDEX agents_by_name ON agents (name);

CREATE TABLE agent_settings (
    agent INTEGER NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (agent, key)
) WITHOUT ROWID;

-- Every name under which a person has written, so that each can be answered.
CREATE TABLE aliases (
    agent INTEGER NOT NULL, name TEXT NOT NULL, PRIMARY KEY (agent, name)
) WITHOUT ROWID;

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    uid BLOB NOT NULL,
    origin TEXT NOT NULL,
    kind TEXT NOT NULL,
    ts REAL NOT NULL,
    actor INTEGER NOT NULL,
    thread TEXT,
    body TEXT NOT NULL,
    UNIQUE (uid, origin)
);
CREATE INDEX events_by_kind ON events (kind);
CREATE INDEX events_by_actor ON events (actor);
CREATE INDEX events_by_thread ON events (thread) WHERE thread IS NOT NULL;

-- What a newer hcom sent, kept until this one understands it.
CREATE TABLE unapplied (
    origin TEXT NOT NULL, uid BLOB NOT NULL, kind TEXT NOT NULL, body BLOB NOT NULL,
    UNIQUE (uid, origin)
);

-- state: 0 queued, 1 arrived, 2 undeliverable, 3 delivered. It only rises.
CREATE TABLE deliveries (
    event INTEGER NOT NULL, agent INTEGER NOT NULL, state INTEGER NOT NULL,
    PRIMARY KEY (event, agent)
) WITHOUT ROWID;
CREATE INDEX deliveries_unread ON deliveries (agent, event) WHERE state < 2;
CREATE TRIGGER count_unread AFTER INSERT ON deliveries WHEN new.state < 2
BEGIN UPDATE agents SET unread = unread + 1 WHERE id = new.agent; END;
CREATE TRIGGER count_read AFTER UPDATE ON deliveries WHEN old.state < 2 AND new.state >= 2
BEGIN UPDATE agents SET unread = unread - 1 WHERE id = new.agent; END;

CREATE TABLE thread_members (
    thread TEXT NOT NULL, agent INTEGER NOT NULL, PRIMARY KEY (thread, agent)
) WITHOUT ROWID;

-- Requests to this device's agents that have had no answer yet.
CREATE TABLE open_requests (
    agent INTEGER NOT NULL, event INTEGER NOT NULL, asker INTEGER NOT NULL,
    PRIMARY KEY (agent, event)
) WITHOUT ROWID;

CREATE VIRTUAL TABLE trigrams USING fts5 (
    text, content = '', detail = none, tokenize = 'trigram case_sensitive 1'
);

CREATE TABLE archives (
    number INTEGER PRIMARY KEY, ts REAL NOT NULL,
    after_id INTEGER NOT NULL, last_id INTEGER NOT NULL, messages INTEGER NOT NULL
);

CREATE TABLE subscriptions (
    agent INTEGER NOT NULL, id TEXT NOT NULL, filter TEXT NOT NULL, once INTEGER NOT NULL,
    PRIMARY KEY (agent, id)
) WITHOUT ROWID;
"""

# The relay's tables as first released. If the relay changes them, that takes a new step.
_RELAY = """
CREATE TABLE relay_records (
    kind TEXT NOT NULL,     -- group, roster, log, peer or rescued
    key BLOB NOT NULL,
    value BLOB NOT NULL,    -- MessagePack
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
CREATE TABLE relay_entries (
    position INTEGER PRIMARY KEY,   -- the log's local number << 40 | the entry's number
    id BLOB,                        -- of the event that this entry completes
    stored REAL NOT NULL,           -- Unix time, used only for pruning
    hash BLOB NOT NULL,
    signature BLOB,                 -- the author's, where a received run ended
    data BLOB NOT NULL
);
CREATE INDEX relay_entries_id ON relay_entries (id) WHERE id IS NOT NULL;
"""

_BOARD = """
-- Every operation, once. The other board tables are what these mean.
CREATE TABLE board_changes (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    item TEXT NOT NULL,
    clock INTEGER NOT NULL,
    ts REAL NOT NULL,
    actor INTEGER NOT NULL,
    action TEXT NOT NULL,
    noted INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX board_by_item ON board_changes (item, action, clock, ts, noted);
CREATE INDEX board_by_time ON board_changes (ts);
CREATE TABLE board_links (id TEXT PRIMARY KEY, clock INTEGER NOT NULL, body BLOB NOT NULL);

CREATE TABLE board_items (
    key TEXT NOT NULL UNIQUE,
    id TEXT NOT NULL DEFAULT '',
    project TEXT NOT NULL,
    list TEXT NOT NULL,
    heading TEXT NOT NULL,
    state TEXT NOT NULL,
    rank INTEGER NOT NULL,
    holder INTEGER NOT NULL,
    about TEXT,
    unmerged INTEGER NOT NULL,
    changed REAL NOT NULL,
    notes INTEGER NOT NULL,
    item BLOB NOT NULL
);
CREATE INDEX board_in_order ON board_items (project, list, heading, state, rank, key);
CREATE INDEX board_held ON board_items (holder) WHERE holder > 0;
CREATE INDEX board_about ON board_items (about) WHERE about IS NOT NULL;
CREATE INDEX board_unmerged ON board_items (project) WHERE unmerged;

CREATE TABLE board_counts (
    project TEXT NOT NULL, list TEXT NOT NULL, heading TEXT NOT NULL, state TEXT NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (project, list, heading, state)
) WITHOUT ROWID;
CREATE TRIGGER count_item AFTER INSERT ON board_items BEGIN
    INSERT INTO board_counts VALUES (new.project, new.list, new.heading, new.state, 1)
    ON CONFLICT DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER recount_item AFTER UPDATE OF project, list, heading, state ON board_items BEGIN
    UPDATE board_counts SET size = size - 1
    WHERE (project, list, heading, state) = (old.project, old.list, old.heading, old.state);
    INSERT INTO board_counts VALUES (new.project, new.list, new.heading, new.state, 1)
    ON CONFLICT DO UPDATE SET size = size + 1;
END;

-- From here to `workplaces`, nothing leaves this device.
CREATE TABLE board_salt AS SELECT randomblob(16) AS salt;
CREATE TABLE board_folders (
    home BLOB PRIMARY KEY,
    top BLOB NOT NULL,
    root TEXT NOT NULL DEFAULT '',
    marks TEXT NOT NULL DEFAULT '',
    connected INTEGER NOT NULL DEFAULT 0,
    off INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE board_watches (
    item TEXT PRIMARY KEY,
    turn TEXT NOT NULL,
    agent INTEGER NOT NULL,
    home BLOB NOT NULL,
    top BLOB NOT NULL,
    bookmark BLOB NOT NULL,
    branch BLOB,
    has_commits INTEGER NOT NULL,
    settled INTEGER NOT NULL
);

CREATE TABLE workplaces (agent INTEGER PRIMARY KEY, body BLOB NOT NULL);
-- Each agent's last edit of each path.
CREATE TABLE edits (
    path TEXT NOT NULL, agent INTEGER NOT NULL, folder TEXT NOT NULL, marks TEXT NOT NULL,
    project TEXT, branch TEXT NOT NULL, ts REAL NOT NULL, parent INTEGER NOT NULL,
    PRIMARY KEY (path, agent, folder)
) WITHOUT ROWID;
CREATE INDEX edits_by_time ON edits (ts);
-- The pairs of agents that have been warned of a path.
CREATE TABLE collisions (
    one INTEGER NOT NULL, other INTEGER NOT NULL, path TEXT NOT NULL, PRIMARY KEY (one, other, path)
) WITHOUT ROWID;
"""

# `record` is a `tools.session.Session`. The other columns are the parts of it that it is found by.
_SESSIONS = """
CREATE TABLE sessions (
    agent INTEGER PRIMARY KEY,
    token TEXT NOT NULL, session_id TEXT NOT NULL, subagent TEXT NOT NULL, record TEXT NOT NULL
);
CREATE INDEX sessions_by_token ON sessions (token);
CREATE INDEX sessions_by_id ON sessions (session_id);
CREATE INDEX sessions_by_subagent ON sessions (subagent);
"""

# A room is a project's key, '' for no project, or '*' for all. An event in none is private.
_ROOMS = """
ALTER TABLE agents ADD COLUMN room TEXT NOT NULL DEFAULT '';
-- An `agents.records.Exposure`.
ALTER TABLE agents ADD COLUMN exposure INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN room TEXT;
UPDATE events SET room = (SELECT project FROM board_items WHERE key = json_extract(body, '$.item'))
WHERE kind = 'board';
UPDATE events SET room = json_extract(body, '$.project') WHERE kind IN ('edit', 'project');
CREATE TABLE ties (agent INTEGER PRIMARY KEY, record TEXT NOT NULL);
"""

# `relay_id` is a group's. Nothing in these tables leaves this device.
_SHARING = """
CREATE TABLE shared_projects (
    relay_id TEXT NOT NULL, project TEXT NOT NULL, PRIMARY KEY (relay_id, project)
) WITHOUT ROWID;
-- The group gets an item's changes after the `seq` in `since`. Those from `owed` on, and up to
-- `owed_until`, have yet to be put in the relay's log.
CREATE TABLE shared_items (
    relay_id TEXT NOT NULL, item TEXT NOT NULL, since INTEGER NOT NULL,
    owed INTEGER, owed_until INTEGER,
    PRIMARY KEY (relay_id, item)
) WITHOUT ROWID;
CREATE INDEX shared_items_owed ON shared_items (relay_id) WHERE owed IS NOT NULL;
-- Until now a group got everything. '' stands for the group that the device is in, if any.
INSERT INTO shared_projects
    SELECT DISTINCT '', json_extract(CAST(body AS TEXT), '$.project') FROM board_links;
INSERT INTO shared_items SELECT DISTINCT '', item, 0, NULL, NULL FROM board_changes;

-- Each agent's last edit under each hash. Only this device's own have a `path`.
CREATE TABLE hashed_edits (
    hash TEXT NOT NULL, agent INTEGER NOT NULL, remote TEXT NOT NULL, path TEXT,
    ts REAL NOT NULL, parent INTEGER NOT NULL,
    PRIMARY KEY (hash, agent, remote)
) WITHOUT ROWID;
CREATE INDEX hashed_edits_by_time ON hashed_edits (ts);

ALTER TABLE board_watches ADD COLUMN named INTEGER NOT NULL DEFAULT 0;
UPDATE board_watches SET named = 1 WHERE settled AND NOT has_commits
    AND item IN (SELECT key FROM board_items WHERE holder > 0);

ALTER TABLE board_folders ADD COLUMN identity TEXT NOT NULL DEFAULT '';
-- Where each clone's default branch was at the last look.
CREATE TABLE board_defaults (home BLOB PRIMARY KEY, tips TEXT NOT NULL) WITHOUT ROWID;
"""

# The search index has a file of its own.
_NO_TRIGRAMS = "DROP TABLE trigrams"

# Times here are by the relay's stopwatch, which no wrong clock moves.
_AGES_AND_RESTORES = """
ALTER TABLE edits ADD COLUMN seen REAL NOT NULL DEFAULT 0;
CREATE INDEX edits_by_arrival ON edits (seen);
ALTER TABLE hashed_edits RENAME COLUMN ts TO seen;
UPDATE hashed_edits SET seen = 0;

-- Files that are deleted once they have been out of use for long enough.
CREATE TABLE idle_files (
    name BLOB PRIMARY KEY, modified INTEGER NOT NULL, since REAL NOT NULL
) WITHOUT ROWID;

-- Messages that were read before a restore, and that have yet to arrive again.
CREATE TABLE read_before (
    uid BLOB NOT NULL, origin TEXT NOT NULL, agent TEXT NOT NULL, PRIMARY KEY (uid, origin, agent)
) WITHOUT ROWID;

CREATE TABLE store_stamp (stamp TEXT NOT NULL);
"""

_CONTROL_PINS = """
-- Whether a name in relay_control_from means a device. Each pair is judged once.
CREATE TABLE control_pins (
    name TEXT NOT NULL, device TEXT NOT NULL, is_meant INTEGER NOT NULL, PRIMARY KEY (name, device)
) WITHOUT ROWID;
"""

_ONE_PERSON = """
CREATE INDEX events_by_short_id ON events (substr(uid, 7)) WHERE kind = 'message';

-- Every message to the human, on whichever device. state: a `chat.human_mail.Reading`.
CREATE TABLE human_mail (event INTEGER PRIMARY KEY, state INTEGER NOT NULL);
CREATE INDEX human_mail_unread ON human_mail (event) WHERE state = 0;
INSERT INTO human_mail
    SELECT event, iif(max(state) = 3, 2, iif(max(device = '' AND state < 2), 0, 1))
    FROM deliveries JOIN agents ON id = agent WHERE uid = 'human' GROUP BY event;
-- Messages that the human has read, and that have yet to come here.
CREATE TABLE read_early (uid BLOB PRIMARY KEY) WITHOUT ROWID;

-- The deliveries that outlast their agent's stop, and the agents that were resumed as others.
CREATE TABLE held_mail (
    agent INTEGER NOT NULL, event INTEGER NOT NULL, PRIMARY KEY (agent, event)
) WITHOUT ROWID;
CREATE TABLE successors (agent INTEGER PRIMARY KEY, successor INTEGER NOT NULL);
CREATE TRIGGER count_handed_on AFTER UPDATE OF agent ON deliveries WHEN new.state < 2 BEGIN
    UPDATE agents SET unread = unread - 1 WHERE id = old.agent;
    UPDATE agents SET unread = unread + 1 WHERE id = new.agent;
END;

-- The alerts that each outlet has been given, by this device or another.
CREATE TABLE notified (outlet TEXT NOT NULL, alert TEXT NOT NULL, UNIQUE (outlet, alert));
"""

_SCHEDULING = """
-- The uid of an item's assignee, and whether a prerequisite holds it back.
ALTER TABLE board_items ADD COLUMN assignee TEXT NOT NULL DEFAULT '';
ALTER TABLE board_items ADD COLUMN blocked INTEGER NOT NULL DEFAULT 0;
CREATE INDEX board_assigned ON board_items (project, state, assignee, rank, key)
    WHERE assignee != '';
CREATE TABLE board_dependencies (
    item TEXT NOT NULL, prerequisite TEXT NOT NULL, clock INTEGER NOT NULL,
    ignored INTEGER NOT NULL,
    PRIMARY KEY (item, prerequisite)
) WITHOUT ROWID;
CREATE INDEX board_dependents ON board_dependencies (prerequisite);
CREATE INDEX board_circular ON board_dependencies (item) WHERE ignored;
-- This device's agents that are told when an item is ready, and the last change that each knows of.
CREATE TABLE board_waiters (
    item TEXT NOT NULL, agent INTEGER NOT NULL, PRIMARY KEY (item, agent)
) WITHOUT ROWID;
CREATE TABLE board_seen (agent INTEGER PRIMARY KEY, project TEXT NOT NULL, seq INTEGER NOT NULL);

-- What this device waits for, and what any device has asked it to report of its own agents.
CREATE TABLE triggers (
    id TEXT PRIMARY KEY, owner INTEGER NOT NULL, agent INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE TABLE lookouts (
    agent INTEGER NOT NULL, device TEXT NOT NULL, id TEXT NOT NULL, state TEXT NOT NULL,
    once INTEGER NOT NULL, armed INTEGER NOT NULL, reports INTEGER NOT NULL,
    PRIMARY KEY (agent, device, id)
) WITHOUT ROWID;
"""

_FILES = """
-- When each file on the shelf was last used, by the relay's stopwatch.
CREATE TABLE files (stem TEXT PRIMARY KEY, used REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE file_loans (
    sha256 TEXT NOT NULL, device TEXT NOT NULL, since REAL NOT NULL, PRIMARY KEY (sha256, device)
) WITHOUT ROWID;
CREATE TABLE attachments (
    sha256 TEXT NOT NULL, event INTEGER NOT NULL, size INTEGER NOT NULL, since REAL NOT NULL,
    PRIMARY KEY (sha256, event)
) WITHOUT ROWID;
CREATE INDEX attachments_by_event ON attachments (event);
-- How much of each file a broker holds for a device.
CREATE TABLE file_parcels (
    device TEXT NOT NULL, sha256 TEXT NOT NULL, broker TEXT NOT NULL, size INTEGER NOT NULL,
    parked INTEGER NOT NULL, PRIMARY KEY (device, sha256, broker)
) WITHOUT ROWID;
-- Why a device is not getting a message's files, or ''.
CREATE TABLE file_stalls (
    event INTEGER NOT NULL, device TEXT NOT NULL, why TEXT NOT NULL, PRIMARY KEY (event, device)
) WITHOUT ROWID;

-- Mail that is queued on its recipient's own device waits for its files, and is not yet unread.
CREATE TRIGGER count_awaited AFTER INSERT ON deliveries WHEN new.state = 0
BEGIN UPDATE agents SET unread = unread - 1 WHERE id = new.agent AND device = ''; END;
CREATE TRIGGER count_awaited_change AFTER UPDATE ON deliveries WHEN old.state = 0 BEGIN
    UPDATE agents SET unread = unread + 1 WHERE id = old.agent AND device = '';
    UPDATE agents SET unread = unread - 1 WHERE id = new.agent AND device = '' AND new.state = 0;
END;
"""

_MOVES = """
-- Agents that are leaving this device or coming to it, and the last that did.
CREATE TABLE moves (
    side TEXT NOT NULL, id TEXT NOT NULL, tidy INTEGER NOT NULL, record BLOB NOT NULL,
    UNIQUE (side, id)
);
CREATE INDEX successors_by_successor ON successors (successor);
"""

_ROLES = """
ALTER TABLE agents ADD COLUMN role TEXT NOT NULL DEFAULT '';
"""

_USAGE = """
-- What each agent has used: on one item or, where that is '', in all. `owed` until it is reported.
CREATE TABLE usage_totals (
    agent INTEGER NOT NULL, item TEXT NOT NULL, input INTEGER NOT NULL, cached INTEGER NOT NULL,
    output INTEGER NOT NULL, cost INTEGER NOT NULL, unpriced INTEGER NOT NULL,
    context INTEGER NOT NULL, "window" INTEGER NOT NULL, owed INTEGER NOT NULL,
    PRIMARY KEY (agent, item)
) WITHOUT ROWID;
CREATE INDEX usage_owed ON usage_totals (owed) WHERE owed;
-- How much of each response has been counted.
CREATE TABLE usage_responses (
    key INTEGER PRIMARY KEY, input INTEGER NOT NULL, cached INTEGER NOT NULL,
    output INTEGER NOT NULL, cost INTEGER NOT NULL
);
"""

_GATHERED_RECEIPTS = """
CREATE TABLE gathered_receipts (
    event INTEGER NOT NULL, agent INTEGER NOT NULL, state INTEGER NOT NULL,
    PRIMARY KEY (event, agent)
) WITHOUT ROWID;
"""

_FILE_HOLDERS = """
-- The members that have fetched all of a file which has yet to reach some recipient.
CREATE TABLE file_holders (
    sha256 TEXT NOT NULL, device TEXT NOT NULL, PRIMARY KEY (sha256, device)
) WITHOUT ROWID;
"""

# They are in a file, which outlasts the store.
_NO_CONTROL_PINS = "DROP TABLE control_pins"

STEPS = [
    _CONVERSATION,
    _RELAY,
    _BOARD,
    _SESSIONS,
    _ROOMS,
    _SHARING,
    _NO_TRIGRAMS,
    _AGES_AND_RESTORES,
    _CONTROL_PINS,
    _ONE_PERSON,
    _SCHEDULING,
    _FILES,
    _MOVES,
    _ROLES,
    _USAGE,
    _GATHERED_RECEIPTS,
    _FILE_HOLDERS,
    _NO_CONTROL_PINS,
]


def migrate(db: sqlite3.Connection) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(STEPS):
        raise HcomError(
            f"the store has format {version}, and this hcom reads up to {len(STEPS)}. "
            "Install the newer hcom again."
        )
    for number, step in enumerate(STEPS[version:], version + 1):
        try:
            db.executescript(f"BEGIN IMMEDIATE; {step}; PRAGMA user_version = {number}; COMMIT;")
        except sqlite3.Error as error:
            db.rollback()
            raise HcomError(
                f"upgrading the store to format {number} failed ({error}). Nothing was lost."
            ) from error
