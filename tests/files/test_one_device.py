import base64
import hashlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path

from hcom.files import folders
from hcom.tools import shell
from tests.test_mcp import with_client
from tests.tui.driver import dashboard, in_loop


def test_a_file_and_a_folder_arrive_as_they_were_at_sending(hcom):
    hcom.join("nova")
    (hcom.cwd / "logs" / "old").mkdir(parents=True)
    (hcom.cwd / "logs" / "old" / "a.log").write_bytes(b"first")
    (hcom.cwd / "shot.png").write_bytes(b"\x89PNG\0")
    sent = hcom.json("send", "@nova", "look", "--attach", "shot.png", "--attach", "logs")
    (hcom.cwd / "shot.png").write_bytes(b"changed")

    (letter,) = hcom.mail("nova")
    shot, logs = letter["attachments"]
    digest = hashlib.sha256(b"\x89PNG\0").hexdigest()
    assert shot == {"name": "shot.png", "size": 5, "sha256": digest, "path": shot["path"]}
    assert Path(shot["path"]).read_bytes() == b"\x89PNG\0"
    assert Path(logs["path"], "old", "a.log").read_bytes() == b"first"

    saved = hcom("get", sent["short_id"]).splitlines()
    assert [Path(each).name for each in saved] == ["shot-2.png", "logs-2"]
    assert (hcom.cwd / "shot.png").read_bytes() == b"changed"
    assert (hcom.cwd / "shot-2.png").read_bytes() == b"\x89PNG\0"
    assert (hcom.cwd / "logs-2" / "old" / "a.log").read_bytes() == b"first"


def test_the_errors_for_what_is_no_message_name_attach(hcom):
    (hcom.cwd / "binary").write_bytes(b"\xff\xfe")
    (hcom.cwd / "long").write_text("x" * 100_000)
    for name in ("binary", "long"):
        assert "--attach" in hcom.fails("send", "@bigboss", "--file", name)


def test_neither_attaching_nor_getting_runs_unasked():
    assert not any(map(shell.is_safe, ("hcom send @a hi --attach .env", "hcom get 1")))
    assert not any(shell.of_mcp_tool(f"mcp__hcom__{name}") for name in ("send_files", "get"))


def test_mcp_attaches_and_returns_images_as_images(hcom):
    hcom.join("luna")
    (hcom.cwd / "shot.bin").write_bytes(png := b"\x89PNG\r\n\x1a\n" + bytes(20))
    (hcom.cwd / "fake.png").write_text("words")

    async def scenario(client):
        await client.call_tool("send_files", {"to": "luna", "attach": ["fake.png"]})
        assert hcom.mail("luna")[0]["attachments"][0]["size"] == 5
        sent = hcom.json("send", "@nova", "--attach", "shot.bin", "--attach", "fake.png")
        for tool, arguments in ("inbox", {}), ("get", {"id": sent["short_id"], "out": "in"}):
            words, image = (await client.call_tool(tool, arguments)).content
            assert '"fake.png" (5 B) at ' in words.text
            assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", png)
        assert (hcom.cwd / "in" / "shot.bin").read_bytes() == png

    with_client(hcom, scenario, "--as", "nova")


def test_the_python_api_attaches_and_gets(hcom):
    (hcom.cwd / "a.txt").write_text("words")
    script = """
import hcom, pathlib
nova = hcom.join("nova")
sent = hcom.send("", "nova", attach=pathlib.Path("a.txt"))
for file in (*nova.listen(30)[0].attachments, *hcom.get(sent.event_id)):
    assert (file.name, pathlib.Path(file.path).read_text()) == ("a.txt", "words")
nova.get(sent.short_id, "out")
"""
    subprocess.run([sys.executable, "-c", script], env=hcom.env, cwd=hcom.cwd, check=True)
    assert (hcom.cwd / "out" / "a.txt").read_text() == "words"


@in_loop
async def test_the_dashboard_attaches_shows_and_saves(hcom):
    hcom.join("nova")
    (path := hcom.cwd / "my notes.txt").write_text("words")
    async with dashboard(hcom) as screen:
        await screen.sees("No messages yet.")
        screen.enter(f'a"{path}"')
        screen.press(*"@nova", "escape")  # The draft comes back with the same file.
        screen.enter(f'a"{path}"')
        screen.enter(" see")
        await screen.sees('+ "my notes.txt" (5 B)', "✓ arrived")
        screen.press("up")
        await screen.sees("save files")
        screen.enter(f"d{hcom.cwd / 'out'}")
        await screen.sees("Saved")
    assert (hcom.cwd / "out" / "my notes.txt").read_text() == "words"
    (letter,) = hcom.mail("nova")
    assert (letter["text"], letter["attachments"][0]["name"]) == ("@nova see", "my notes.txt")


def test_the_folders_of_hcom_and_git_do_not_travel(hcom):
    hcom.join("nova")
    for name in (".git/config", ".hcom-worktrees/luna/draft", "kept"):
        (hcom.cwd / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        (hcom.cwd / "app" / name).write_text("words")
    for path in (hcom.dir, Path(hcom.dir, "store.db"), "app/.git", "app/.git/config"):
        assert "own folder" in hcom.fails("send", "@nova", "--attach", path)
    hcom("send", "@nova", "--attach", "app")
    (letter,) = hcom.mail("nova")
    received = Path(letter["attachments"][0]["path"])
    assert [each.name for each in received.iterdir()] == ["kept"]
    hcom("send", "@nova", "--attach", received / "kept")


def test_names_that_change_and_slips_are_explained(hcom):
    hcom.join("nova")
    (hcom.cwd / "a.tar.gz").write_text("words")
    sent = hcom.json("send", "@nova", "--attach", "a.tar.gz")["short_id"]
    assert Path(hcom("get", sent).strip()).name == "a-2.tar.gz"
    assert "not a folder" in hcom.fails("get", sent, "--out", "a.tar.gz")
    assert "no pipe" in hcom.fails("send", "@nova", "--attach", "/dev/stdout")
    assert "repeat --attach" in hcom.fails("send", "@nova", "two", "--attach", "a", "b", code=2)
    (hcom.cwd / "b.tar.gz").touch()  # As in `--attach *.gz`.
    both = "send", "@nova", "--attach", "a.tar.gz"
    assert "repeat --attach" in hcom.fails(*both, "b.tar.gz", code=2)
    hcom(*both, "--", "b.tar.gz"), hcom(*both, "look")
    assert hcom.texts("nova")[-2:] == ["b.tar.gz", "look"]

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ("A", "a", ".env", "sub/a", "sub/a:b"):
            tar.addfile(tarfile.TarInfo(name))
    archive.seek(0)
    assert folders.renamed(archive) == ["a", "sub/a:b"]
