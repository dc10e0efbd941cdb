"""Calls for the dashboard. It acts as the human, and only `seen` marks any mail."""

from collections.abc import Sequence
from functools import partial

import msgspec

from hcom import text
from hcom.agents.registry import HUMAN, SYSTEM
from hcom.board.ledger import Project
from hcom.chat.history import Filter, Line, Query
from hcom.chat.mail import DELIVERIES
from hcom.config import keys
from hcom.daemon.wiring import Service
from hcom.errors import HcomError
from hcom.events.log import HISTORY
from hcom.events.records import Life, Message, Unanswered
from hcom.ipc.caller import Caller
from hcom.operations.dashboard_views import (
    BURST,
    PREVIEW,
    WINDOW,
    YOU,
    BoardView,
    Cursor,
    DeliveryCounts,
    Post,
    PostLog,
    Snapshot,
    View,
)

_LIFE = {"created": "joined", "blocked": "is waiting for permission"}
# The threads that the dashboard offers to choose from.
MAX_THREADS = 200
# Rows of one list of the board, and of each part of the Overview. A search finds the others.
MAX_ROWS, GLANCE = 200, 5


def admit(service: Service, caller: Caller) -> None:
    """Refuse a dashboard inside an agent, which could speak through it as the human."""
    if agent := service.agents.inside(caller):
        raise HcomError(
            f"the dashboard acts as the human, and this is {agent.full_name}'s shell. "
            "Open it beside the agent with `hcom panel`, or read with `hcom watch --logs`."
        )


def watch(
    service: Service, caller: Caller, view: object, cursor: object, unsettled: list[int]
) -> Snapshot:
    """Wait until something has changed since `cursor`, then show `view`.

    `unsettled` are the posts, of those that the dashboard has, whose marks can still change.
    """
    wanted, had = msgspec.convert(view, View), msgspec.convert(cursor, Cursor)
    if had.epoch != service.started:
        had = Cursor()

    def moved() -> Cursor | None:
        now = Cursor(service.started, _stamp(service), service.history.newest_id())
        return now if now.stamp != had.stamp else None

    # The cursor is taken before anything is read, so a change during the reading is not missed.
    now = service.store.wait(caller.waiter, [HISTORY, DELIVERIES, *service.board.topics], moved)
    assert now
    log, board, problem = None, None, ""
    try:
        if wanted.tab in ("chat", "you"):
            log = _log(service, wanted, had.upto, now.upto, unsettled)
        elif wanted.tab not in ("agents", "devices"):
            board = _board(service, caller, wanted)
    except HcomError as error:
        problem, now = str(error), msgspec.structs.replace(now, upto=had.upto)
    views, projects = service.board.views, service.board.ledger.projects()
    asked = (row for each in projects for row in views.questions(each, MAX_ROWS))
    held = (row for each in projects for row in views.claimed(each))
    return Snapshot(
        cursor=now,
        me=service.agents.human().name,
        emoji=service.config.last_good().overlay(caller.env)[keys.SENDER_EMOJI],
        agents=service.directory.cards(),
        relay=service.group.report(),
        waiting=_waiting(service, projects),
        log=log,
        board=board,
        questions=[views.detail(row.id) for row in asked] if wanted.tab == "you" else [],
        held=list(held) if wanted.tab == "agents" else [],
        problem=problem,
    )


def older(service: Service, caller: Caller, view: object, before: int) -> PostLog:
    return _log(service, msgspec.convert(view, View), 0, before - 1, ())


def message(service: Service, caller: Caller, event_id: int) -> str:
    """The whole text of one."""
    return service.letters.get(event_id).text


def threads(service: Service, caller: Caller) -> list[str]:
    """Those of the current conversation, the latest first."""
    rows = service.store.all(
        "SELECT thread FROM events INDEXED BY events_by_thread WHERE thread IS NOT NULL"
        " GROUP BY thread HAVING max(id) > ? ORDER BY max(id) DESC LIMIT ?",
        *(service.history.floor(), MAX_THREADS),
    )
    return [thread for (thread,) in rows]


def seen(service: Service, caller: Caller, event_ids: list[int]) -> None:
    """These have been on the human's screen."""
    service.mail.mark_delivered(service.agents.human(), event_ids)


def _stamp(service: Service) -> str:
    """The store's count of changes, and what only the relay's memory knows."""
    relay = service.group.report()
    peers = [(peer.online, peer.backlog, peer.unheard_removals) for peer in relay.devices]
    steady = msgspec.structs.replace(relay, devices=[])
    return repr((service.store.db.total_changes, steady, peers))


def _waiting(service: Service, projects: list[Project]) -> int:
    """A question comes with a notice from hcom, and the two count as one."""
    human = service.agents.human()
    if questions := sum(service.board.views.tally(each).questions for each in projects):
        questions += service.store.one(
            "SELECT count(*) FROM deliveries JOIN events ON events.id = event"
            " JOIN agents ON agents.id = actor WHERE agent = ? AND state < 2 AND agents.uid != ?",
            *(human.id, SYSTEM),
        )[0]
    return max(questions, human.unread)


def _board(service: Service, caller: Caller, view: View) -> BoardView | None:
    """Of the project that the view names, or else the caller's folder's, or else the first."""
    ledger, views = service.board.ledger, service.board.views
    if not (projects := ledger.projects()):
        return None
    if view.project is None:
        project = service.board.places.locate(caller.origin.cwd).project or projects[0]
    elif named := ledger.project_named(view.project):
        project = named
    else:
        raise HcomError(f"there is no project {view.project!r}.")
    service.board.follower.refresh(project)  # A merge that this finds comes with the next snapshot.
    board = partial(
        BoardView,
        project=project.name,
        projects=[each.name for each in projects],
        tally=views.tally(project),
    )
    match view.tab:
        case "overview":
            return board(
                questions=views.questions(project, GLANCE),
                claimed=views.claimed(project, MAX_ROWS),
                ready=views.ready(project, GLANCE),
                changes=views.recent(project, GLANCE),
            )
        case "map" if view.search:
            return board(found=views.search(project, view.search.split(), MAX_ROWS))
        case "map":
            return board(lists=views.lists(project, limit=MAX_ROWS))
        case "quiet":
            return board(found=views.quiet(project))
        case "changes":
            return board(
                changes=views.recent(project, MAX_ROWS), edited=views.edited(project, MAX_ROWS)
            )
    return board(branches=views.branches(project), workers=views.workers(project))


def _query(service: Service, view: View) -> Query:
    """`@nova` is by or to her, `from:nova` by her, and every other word must be in the text."""
    words = view.search.split()
    agents = [word for word in words if word.startswith("@") and word != "@"]
    senders = [word for word in words if word.startswith("from:") and word != "from:"]
    query = service.history.compile(
        Filter(
            agents=agents,
            senders=[word.removeprefix("from:") for word in senders],
            threads=[] if view.thread is None else [view.thread],
            words=[word for word in words if word not in agents + senders],
        )
    )
    if view.tab == "you":
        human = service.agents.human().id
        where = (
            "(EXISTS (SELECT 1 FROM deliveries WHERE event = id AND agent = ?)"
            " OR actor = ? AND kind = 'message' AND json_extract(body, '$.reply_to') IS NOT NULL)"
        )
        return Query(f"{where} AND {query.where}", (human, human, *query.values), query.sieve)
    # The + keeps SQLite walking back by id, which stops as soon as it has enough.
    kinds = (Message.kind, Life.kind, Unanswered.kind)
    return Query(f"+kind IN (?, ?, ?) AND {query.where}", (*kinds, *query.values), query.sieve)


def _log(service: Service, view: View, after: int, upto: int, unsettled: Sequence[int]) -> PostLog:
    floor = service.history.floor()
    if view.tab == "you":  # `hcom clear` does not hide mail that has yet to be read.
        sql = "SELECT min(event) FROM deliveries WHERE agent = ? AND state < 2"
        if first := service.store.one(sql, service.agents.human().id)[0]:
            floor = min(floor, first - 1)
    count = BURST if after else WINDOW
    pages = service.history.last(_query(service, view), count, max(floor, after), upto)
    humans = {service.agents.label_of(each) for each in service.agents.select("uid = ?", HUMAN)}
    posts = [_post(line, humans) for page in pages for line in page]
    marks = _marks(service, [*unsettled, *(post.id for post in posts)])
    return PostLog(posts, marks, floor, complete=len(posts) < count)


def _post(line: Line, humans: set[str]) -> Post:
    data = line.data
    if line.type == Message.kind:
        to = dict.fromkeys(YOU if each in humans else each for each in data["to"])
        return Post(
            id=line.id,
            ts=line.ts,
            sender=line.instance,
            kind=data["sender_kind"],
            text=data["text"][:PREVIEW],
            clipped=len(data["text"]) > PREVIEW,
            to=[] if data["broadcast"] else list(to),
            intent=data["intent"],
            thread=data["thread"],
            reply_to=data["reply_to"],
        )
    if line.type == Life.kind:
        words = _LIFE.get(data["action"], data["action"])
        words += f" ({data['reason']})" if data.get("reason") else ""
    else:
        words = f"{data['reason']} without answering a request"
    return Post(
        id=line.id, ts=line.ts, sender=line.instance, kind="event", text=text.one_line(words)
    )


def _marks(service: Service, event_ids: list[int]) -> dict[int, DeliveryCounts]:
    """The human is a recipient on every device, and counts once, at the best of those states."""
    humans = [agent.id for agent in service.agents.select("uid = ?", HUMAN)]
    rows = service.store.all(
        "SELECT event, sum(state = 0 AND other), sum(state = 1 AND other),"
        " sum(state = 2 AND other), sum(state = 3 AND other),"
        " max(agent = ? AND state < 2), max(iif(other, NULL, state))"
        " FROM (SELECT *, agent NOT IN (SELECT value FROM json_each(?)) AS other FROM deliveries"
        " WHERE event IN (SELECT value FROM json_each(?))) GROUP BY event",
        *(service.agents.human().id, text.json_line(humans), text.json_line(event_ids)),
    )
    marks = {}
    for event_id, *counts, unread, humans_state in rows:
        if humans_state is not None:
            counts[humans_state] += 1
        marks[event_id] = DeliveryCounts(counts[0], counts[1], counts[2], counts[3], bool(unread))
    return marks
