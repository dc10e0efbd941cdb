"""Each real tool reads what it was sent, at the path that it was told, with nobody asked."""

import re

import pytest

from tests.agents.codex import first_codex, with_codex
from tests.agents.model import Call, Run
from tests.agents.rig import with_claude, with_gemini, with_opencode

TOOLS = {
    "claude": (with_claude, lambda path: Call("Read", {"file_path": path})),
    "codex": (with_codex, lambda path: Run(f"cat {path}")),
    "gemini": (with_gemini, lambda path: Call("read_file", {"file_path": path})),
    "opencode": (with_opencode, lambda path: Call("read", {"filePath": path})),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_an_agent_reads_its_attachment_and_nobody_elses(rig, model, tool):
    install, read = TOOLS[tool]
    desk = install(rig.machine())
    if tool == "gemini":
        desk("hooks", "add", "gemini")
    desk.join("luna")
    (desk.home / "logs").mkdir()
    (desk.home / "logs" / "build.log").write_text("meant for nova")
    (desk.home / "private.txt").write_text("meant for luna")
    desk("send", "@luna", "--attach", desk.home / "private.txt")
    private = desk.mail("luna")[0]["attachments"][0]["path"]
    first_codex(desk, "nova") if tool == "codex" else desk(tool, "--as", "nova")

    def prompt(words):

        desk.submit("nova", words) if tool == "gemini" else desk("send", "@nova", words)

    desk("send", "@nova", "--attach", desk.home / "logs")
    if tool == "gemini":  # Only a prompt wakes it.
        desk.sees("nova", "Type your message")
        prompt("any mail")
    told = re.search(r'attached "logs" \(folder, 10 KB\) at (\S+)', model.hears("attached").new)[1]
    model.on("read them", read(f"{told}/build.log"), read(private))
    prompt("read them")
    model.hears("meant for nova")
    assert not list(desk.project.iterdir())
    if tool == "gemini":
        model.hears("Path not in workspace")
    elif tool != "codex":  # Its sandbox reads the whole disk.
        desk.reaches("nova", "blocked")
        assert not model.all("meant for luna")
