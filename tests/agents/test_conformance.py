"""Each claim that an adapter declares, checked against the real tool.

Starting a tool is slow, so one agent goes through every check that applies to its tool, and
through those in `particulars.py`. A failure names its claim.
"""

from pathlib import Path

import pytest

from hcom import tools
from hcom.config import ConfigFile, keys
from hcom.tools import abilities
from hcom.tools.abilities import Can
from tests.agents import checks
from tests.agents.drivers import DRIVERS
from tests.agents.particulars import AFTER
from tests.agents.trial import Trial

SETTINGS = {keys.AUTO_APPROVE: True, keys.SUBAGENT_TIMEOUT: 0, keys.MAX_MESSAGE_SIZE: 200_000}
CLAIMS = {
    checks.sends_by_mcp: Can.MCP,
    checks.wakes: Can.WAKE,
    checks.takes_mail_mid_turn: Can.MID_TURN_MAIL,
    checks.shows_responding: Can.RESPONDING,
    checks.asks_for_approval: Can.APPROVALS,
    checks.asks_questions: Can.QUESTIONS,
    checks.is_interrupted: Can.INTERRUPT,
    checks.has_a_transcript: Can.TRANSCRIPT,
    checks.reports_api_errors: Can.API_ERRORS,
    checks.resumes: Can.RESUME,
    checks.forks: Can.FORK,
    checks.joins: Can.JOIN,
}


def checks_for(trial):
    """In order. Those that start the tool again run in one mode only."""
    tool, in_terminal = trial.tool, not trial.headless
    due = [checks.sends_by_mcp, checks.wakes, checks.takes_mail_mid_turn, checks.shows_responding]
    due += [checks.asks_for_approval, checks.asks_questions, checks.is_interrupted]
    due += [checks.has_a_transcript, *[checks.notices_esc] * in_terminal]
    due += [checks.has_mail_once_after_a_turn_that_was_cut_short]
    due += [checks.delegates] * bool(tool.delegation or trial.claims(Can.SUBAGENTS))
    due += [checks.reads_attachments] * bool(in_terminal and tool.read)
    due += [checks.reports_api_errors]
    due += [checks.resumes, checks.keeps_its_name_in_a_new_session] * in_terminal
    if trial.headless or not trial.claims(Can.HEADLESS):
        due += [checks.forks, checks.is_killed, checks.joins]
    else:
        due += [checks.is_killed]
    return [check for check in due if check not in CLAIMS or trial.claims(CLAIMS[check])]


MODES = [
    pytest.param(driver, headless, id=f"{driver.name}-{'headless' if headless else 'terminal'}")
    for driver in DRIVERS
    for headless in (False, True)
    if not headless or Can.HEADLESS in tools.get(driver.name).abilities.can
]


@pytest.mark.timeout(600)  # It starts the tool up to three times.
@pytest.mark.parametrize(("tool", "headless"), MODES)
def test_a_tool_does_what_its_adapter_declares(rig, model, tool, headless):
    desk = person = rig.machine()
    if tool.is_steered_from_afar and not headless:
        rig.pair(person := rig.machine("laptop"), desk)
        desk("config", "relay_control", "steer")
    settings = tool.install(desk)
    tool.prepare(desk, headless)
    before = tool.kept_of(settings)
    ConfigFile(desk.dir).update(SETTINGS)
    if headless:  # Under the tool's own switch, the prompt may be piped.
        tool.launch(desk, "nova", tool.name, "--as", "nova", *tool.headless, piped="first words")
    else:
        tool.launch(desk, "nova", tool.name, "--as", "nova", "first words")
    trial = Trial(tool, desk, person, model, headless)
    trial.first_request("first words")
    trial.rests()

    for check in checks_for(trial):
        if check is checks.is_killed:  # No launch follows.
            assert tool.kept_of(settings) == before, "a launch changed the user's settings"
        for step in (check, *AFTER.get((tool.name, headless, check), ())):
            try:
                step(trial)
            except Exception as error:
                claim = f", for the claim {CLAIMS[step].value!r}" if step in CLAIMS else ""
                raise AssertionError(f"{tool.name} fails `{step.__name__}`{claim}") from error


def test_every_tool_has_a_driver_and_every_claim_a_check():
    assert [driver.name for driver in DRIVERS] == [
        one.name for one in tools.every() if one.abilities
    ]
    assert {*CLAIMS.values(), Can.HEADLESS, Can.SUBAGENTS} == set(Can)
    for driver in DRIVERS:
        trials = [Trial(driver, None, None, None, headless) for headless in (False, True)]
        due = {(driver.name, one.headless, check) for one in trials for check in checks_for(one)}
        claimed = tools.get(driver.name).abilities.can - {Can.HEADLESS, Can.SUBAGENTS}
        assert claimed <= {CLAIMS.get(check) for _, _, check in due}
        assert {key for key in AFTER if key[0] == driver.name} <= due


def test_the_table_in_the_docs_is_what_the_adapters_declare():
    assert abilities.table() in (Path(__file__).parents[2] / "docs/agents.md").read_text("utf-8")
