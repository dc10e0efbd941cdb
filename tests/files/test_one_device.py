import hashlib
from pathlib import Path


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
