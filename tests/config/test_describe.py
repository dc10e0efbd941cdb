import re

from hcom.config import describe, keys


def test_the_reference_is_current(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "config.md").read_text("utf-8")
    assert page == describe.with_reference(page), "python -m hcom.config.describe docs/config.md"


def test_the_template_with_every_line_switched_on_gives_the_defaults(file):
    text, count = re.subn(r"^# (\w+ = )", r"\1", describe.template(), flags=re.MULTILINE)
    settings = file.check(text.encode())
    assert count == len(keys.ALL)
    assert not settings.warnings
    assert [key for key in keys.ALL if settings[key] != key.default] == []
