from xml.etree import ElementTree

from tests.web.rig import Served, Visitor

PNG = b"\x89PNG\r\n\x1a\n and so on"


def test_the_page_shows_a_file_as_a_picture_only_if_its_name_and_its_bytes_agree(hcom):
    hcom.join("nova")
    sent = {"R&D.png": b"plain words", "real.png": PNG, "real.txt": PNG + b"."}
    for name, content in sent.items():
        (hcom.cwd / name).write_bytes(content)
    hcom("send", "@nova see", *(f"--attach={name}" for name in sent))
    (letter,), me = hcom.mail("nova"), Visitor(Served(hcom)).sign_in()
    fake, real, misnamed = (
        f"/files/{letter['short_id']}/{each['sha256']}" for each in letter["attachments"]
    )
    label = me.get(f"{fake}?preview=1")
    assert label.headers["Content-Type"] == "image/svg+xml"
    assert "Download R&D.png" in "".join(ElementTree.fromstring(label.body).itertext())
    assert me.get(f"{real}?preview=1").body == PNG
    shown = [me.get(each).headers["Content-Disposition"] for each in (fake, real, misnamed)]
    assert [each.partition(";")[0] for each in shown] == ["attachment", "inline", "attachment"]
