"""The one place where the subjects are made and connected."""

from functools import partial
from pathlib import Path

from hcom.agents.presence import Presence
from hcom.agents.records import Life
from hcom.agents.registry import Agents
from hcom.agents.table import AgentTable
from hcom.board.activity import Activity
from hcom.board.audience import Audience
from hcom.board.claims import Claims
from hcom.board.collisions import Collisions
from hcom.board.dealer import Dealer
from hcom.board.folders import Folders
from hcom.board.git_follower import GitFollower
from hcom.board.ledger import Ledger
from hcom.board.news import BoardNews
from hcom.board.notices import BoardNotices
from hcom.board.parts import Board
from hcom.board.readiness import Readiness
from hcom.board.records import Bid, Change, Edit, HashedEdit, ProjectLink, Vote, Workplace
from hcom.board.rooms import ProjectRooms
from hcom.board.secluded_folders import SecludedFolders
from hcom.board.sharing import Sharing
from hcom.board.summons import Summons
from hcom.board.views import Views
from hcom.board.work_tracker import WorkTracker
from hcom.chat.archives import Archives
from hcom.chat.bots import Bots
from hcom.chat.crossings import Crossings
from hcom.chat.deliveries import Deliveries
from hcom.chat.file_mail import FileMail
from hcom.chat.history import History
from hcom.chat.letters import Letters
from hcom.chat.lookouts import Lookout, LookoutReport, Lookouts
from hcom.chat.mail import Mail
from hcom.chat.open_requests import OpenRequests
from hcom.chat.records import Message, PassedOn, Receipt, Resumed, Stalled, Unanswered
from hcom.chat.rooms import Rooms
from hcom.chat.seclusion import Seclusion
from hcom.chat.sending import Chat
from hcom.chat.subscriptions import Subscriptions
from hcom.chat.triggers import Triggers
from hcom.config import ConfigFile
from hcom.devices.calls import Calls
from hcom.devices.group import Group
from hcom.devices.permissions import Permissions
from hcom.devices.registry import Devices
from hcom.devices.remote_control import ControlRequest, ControlStep, RemoteControl
from hcom.devices.replication import Replication
from hcom.devices.uplink import Uplink
from hcom.eventlog.log import EventLog
from hcom.files.parts import Files
from hcom.metering.meter import Meter
from hcom.metering.summaries import UsageSummaries
from hcom.metering.totals import Metered, UsageTotals
from hcom.moves.belongings import Belongings
from hcom.moves.parts import Moves
from hcom.moves.records import MoveCalledOff, MoveConfirmed, Moved, MoveStalled
from hcom.notifications.causes import Causes
from hcom.notifications.notifier import Notifier
from hcom.notifications.outlets import Outlets
from hcom.notifications.records import Notified
from hcom.operations import moving, screens, stopped, web_page, workspaces
from hcom.operations.hub import Hub
from hcom.platform.home import SECLUDED_FILE
from hcom.platform.waiting import Shutdown
from hcom.sessions.attachments import AgentFiles
from hcom.sessions.callers import Callers
from hcom.sessions.handover import Handover
from hcom.sessions.hooks import Hooks
from hcom.sessions.registry import Sessions
from hcom.sessions.resuming import Resuming
from hcom.sessions.ties import Ties
from hcom.steering.approvals import Approvals
from hcom.steering.elsewhere import Elsewhere
from hcom.steering.interrupts import Interrupts
from hcom.steering.last_words import LastWords
from hcom.steering.requests import Requests
from hcom.store import Store


def assemble(home: Path) -> Hub:
    """Open the store, and start nothing."""
    config, store = ConfigFile(home), Store(home)
    table = AgentTable(store)
    events = EventLog(store, table.id_for)

    devices = Devices(store)
    replication = Replication(home, store, events, devices)
    uplink = Uplink(home, config, store, replication)
    group = Group(config, store, replication, uplink)
    elapsed = replication.node.elapsed
    permissions = Permissions(config, store, devices)
    calls = Calls(
        store, devices, permissions, replication.node.send_direct, uplink.why_away, elapsed
    )
    remote_control = RemoteControl(home, events, devices, calls)

    audience = Audience(store, lambda: replication.node.relay_id)
    ledger = Ledger(store, events, audience)
    presence = Presence(store, table, replication.node, ledger.is_withheld)
    agents = Agents(store, table, events, devices, presence)

    folders = Folders(store, ledger)
    secluded = SecludedFolders(home / SECLUDED_FILE, store, ledger)
    projects = ProjectRooms(events, agents, ledger, folders, secluded)

    files = Files(home, config, store, devices, replication.node)
    rooms = Rooms(projects.keys_of)
    letters, deliveries = (
        Letters(store, events, devices, agents, files.shelf),
        Deliveries(store, table),
    )
    mail = Mail(store, events, devices, agents, letters)
    mail.may_be_repeat = replication.may_be_repeat
    file_mail = FileMail(config, store, events, devices, agents, letters, mail, files, elapsed)
    files.shelf.needs.append(file_mail.undelivered)
    files.parcelling.due = file_mail.due
    group.unparked_files, group.awaited_files = files.whereabouts.unparked, file_mail.awaited
    crossings = Crossings(store, mail)
    events.recorded.connect(crossings.observe)
    seclusion = Seclusion(events, letters, ledger.is_withheld)
    chat = Chat(
        *(store, events, devices, uplink, agents, letters, deliveries, rooms, mail, file_mail),
        *(crossings, seclusion),
    )
    bots = Bots(store, events, devices, agents, letters, mail)
    history = History(store, events, devices, agents, letters, rooms)
    requests = OpenRequests(store, events, devices, agents, mail)
    subscriptions = Subscriptions(store, devices, agents, history, mail)
    shutdown = Shutdown()
    lookouts = Lookouts(store, events, devices, agents, mail, shutdown)
    triggers = Triggers(config, store, events, devices, agents, mail, chat)

    claims = Claims(store, agents, devices, replication, uplink, audience, ledger)
    views = Views(store, agents, devices, ledger, claims)
    tracker = WorkTracker(store, agents, ledger)
    follower = GitFollower(store, ledger, folders, tracker)
    collisions = Collisions(store, events, agents, mail, subscriptions, audience, elapsed)
    activity = Activity(
        store, events, agents, ledger, audience, collisions, folders, tracker, follower
    )
    notices = BoardNotices(store, agents, mail, ledger, views)
    sharing = Sharing(store, events, agents, ledger, audience, tracker)
    readiness = Readiness(store, ledger, claims, views)
    dealer = Dealer(store, events, devices, agents, ledger, audience, claims, readiness)
    summons, news = Summons(store, agents, mail, ledger, claims, views), BoardNews(store, views)
    board = Board(
        store,
        agents,
        ledger,
        claims,
        views,
        folders,
        tracker,
        follower,
        activity,
        projects,
        sharing,
        audience,
        readiness,
        dealer,
        summons,
        news,
    )

    ties = Ties(store, agents)
    sessions = Sessions(home, config, store, agents, projects, ties)
    callers = Callers(store, agents, projects, sessions)
    agent_files = AgentFiles(store, files.shelf)
    handover = Handover(store, agents, mail, sessions, agent_files)
    lookouts.is_about_to_work = handover.is_about_to_work
    hooks = Hooks(store, chat, mail, sessions, callers, handover, board, config, agent_files)
    resuming = Resuming(sessions, mail.held)
    claims.latest = mail.held.latest
    mail.held.can_resume = resuming.can_resume

    asked = Requests(store, agents, mail, sessions, handover)
    elsewhere = Elsewhere(store, config, devices, calls, agents)
    approvals = Approvals(store, devices, calls, agents, asked, elsewhere)
    interrupts = Interrupts(store, calls, agents, sessions, handover)

    moves = Moves(
        *(home, config, store, events, devices, permissions, calls, remote_control, files.loans),
        *(agents, mail, board, sessions, handover),
        *(Belongings(board, triggers, subscriptions), elapsed),
        launch=partial(moving.relaunch, home),
        end_process=moving.end_process,
    )

    meter = Meter(store, sessions, UsageTotals(store, events, table, audience))

    notifier = Notifier(config, store, events, devices, Outlets(home))
    causes = Causes(events, devices, agents, letters, mail, notifier, approvals)

    events.register(Life, lambda entry, body: None)
    events.register(Message, mail.on_message)
    events.register(Receipt, mail.on_receipt)
    events.register(PassedOn, bots.on_passed_on)
    events.register(Resumed, mail.held.on_resumed)
    events.register(Stalled, file_mail.on_stalled)
    events.register(Notified, notifier.on_notified)
    events.register(Unanswered, requests.on_unanswered)
    events.register(ControlRequest, lambda entry, body: None)
    events.register(ControlStep, lambda entry, body: None)
    events.register(Change, ledger.on_change)
    events.register(ProjectLink, ledger.on_link)
    events.register(Edit, collisions.on_edit)
    events.register(HashedEdit, collisions.on_hashed_edit)
    events.register(Workplace, activity.on_workplace)
    events.register(Moved, moves.arrivals.on_moved)
    events.register(MoveCalledOff, moves.arrivals.on_called_off)
    events.register(MoveStalled, moves.arrivals.on_stalled)
    events.register(MoveConfirmed, moves.departures.on_confirmed)
    events.register(Metered, meter.totals.on_metered)
    events.register(Bid, dealer.on_bid)
    events.register(Vote, dealer.on_vote)
    events.register(Lookout, lookouts.on_request)
    events.register(LookoutReport, triggers.on_report)

    events.made.connect(replication.mirror)
    events.recorded.connect(
        projects.file, requests.observe, subscriptions.observe, handover.observe
    )
    replication.began.connect(sharing.on_new_log, projects.on_new_log)
    replication.entered.connect(presence.send, sharing.carry_on)
    sharing.widened.connect(presence.send)
    replication.presence_heard.connect(presence.hear)
    replication.direct_received.connect(calls.receive)
    replication.departed.connect(lambda _: permissions.pin())
    replication.stirred.connect(permissions.pin_if_forgetful)
    replication.departed.connect(presence.forget, mail.give_up_on_devices)
    replication.recovered.connect(subscriptions.resume, mail.resume, mail.tell_of_lost_agents)
    replication.noticed.connect(mail.notify_human)
    remote_control.running.connect(
        lambda why, private: agents.record(agents.human(), "remote-control", why, private)
    )
    agents.joined.connect(subscriptions.on_join, lambda agent, _: board.return_claims(agent))
    agents.status_changed.connect(requests.on_status)
    handover.lost.connect(requests.on_dropped)
    agents.stopped.connect(mail.bounce, requests.on_stop, subscriptions.on_stop, activity.on_stop)
    agents.stopped.connect(collisions.on_stop, sessions.on_stop, ties.untie, handover.on_stop)
    agents.stopped.connect(bots.on_stop)
    events.recorded.connect(bots.observe)
    tracker.awaits_tick.connect(notices.on_awaiting_tick)
    tracker.was_asked = notices.asked_for_tick
    agents.status_changed.connect(asked.on_status)
    agents.stopped.connect(asked.on_stop, interrupts.on_stop)
    handover.heard.connect(asked.on_hook, interrupts.on_hook)
    handover.turn_ended.connect(LastWords(store, config, chat, sessions).on_turn_end)
    ledger.changed.connect(tracker.on_change, follower.on_change, notices.on_change)
    sessions.table.saved.connect(resuming.on_saved, asked.on_saved)
    mail.held.handed_on.connect(mail.on_handed_on, requests.on_handed_on, seclusion.on_handed_on)
    mail.human.came.connect(mail.on_human_mail, causes.on_mail)
    events.recorded.connect(causes.observe, file_mail.observe)
    notices.asked.connect(causes.on_question)
    approvals.changed.connect(causes.on_request)
    ledger.changed.connect(dealer.on_change, summons.on_change)
    ledger.dependencies.freed.connect(summons.on_freed)
    agents.status_changed.connect(lookouts.on_status)
    agents.stopped.connect(summons.on_stop, news.on_stop, triggers.on_stop, lookouts.on_stop)
    handover.heard.connect(meter.on_hook)
    agents.stopped.connect(meter.on_stop)
    ledger.changed.connect(meter.on_change)
    events.recorded.connect(meter.observe)
    replication.began.connect(meter.on_new_log)
    replication.grew.connect(meter.on_new_member)
    moves.arrivals.installed.connect(meter.pass_over)
    agents.status_changed.connect(moves.departures.on_status)
    agents.stopped.connect(moves.departures.on_stop)
    sessions.table.saved.connect(moves.arrivals.on_saved)
    replication.departed.connect(moves.arrivals.on_departed)

    archives = Archives(store, events, history)
    hub = Hub(
        *(home, config, store, events, devices, replication, uplink, group, remote_control, agents),
        *(letters, deliveries, mail, chat, history, archives, subscriptions, board),
        *(sessions, callers, ties, handover, hooks, calls),
        notifier=notifier,
        causes=causes,
        bots=bots,
        crossings=crossings,
        lookouts=lookouts,
        triggers=triggers,
        shutdown=shutdown,
        requests=asked,
        approvals=approvals,
        interrupts=interrupts,
        files=files,
        agent_files=agent_files,
        file_mail=file_mail,
        moves=moves,
        meter=meter,
        usage=UsageSummaries(store, agents, devices, ledger, sessions.parent_of),
    )
    replication.began.connect(lambda: hub.hide_where(partial(folders.is_kept_back, asks=False)))
    notifier.link_to = lambda alert: web_page.link_to(home, alert)
    screens.serve(hub)
    stopped.serve(hub)
    workspaces.serve(hub)
    return hub
