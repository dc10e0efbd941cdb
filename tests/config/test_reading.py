import pytest

from hcom.config import ConfigError, keys

CLEAN = """\
[launch]
hints = \"\"\"
one
two\"\"\"
auto_subscribe = "collision,created"

[preferences]
timeout = 60
auto_approve = true
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("true", '"True"').replace("60", '" 60"'),
        CLEAN.replace('"collision,created"', '["collision", "Created"]'),
    ],
    ids=["clean", "bom", "crlf", "quoted", "list"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(file, text):
    file.path.write_bytes(text.encode())
    settings = file.load()
    assert settings[keys.HINTS] == "one\ntwo"
    assert settings[keys.AUTO_SUBSCRIBE] == ("collision", "created")
    assert settings[keys.TIMEOUT] == 60
    assert settings[keys.AUTO_APPROVE] is True


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("config.toml", b'[launch]\n\ntag = dev\nhints = ""\n', "line 3: not valid TOML"),
        ("config.toml", b'[launch]\nhints = """open\n', "line 2: not valid TOML"),
        ("config.toml", b"# timeout = 1\n[x]\ntimeout=1\n[preferences]\ntimeout='a'", "line 5"),
        ("config.toml", b'\nrelay = "mqtt://localhost"', "line 2: relay must be a section"),
        ("config.toml", b"\n[terminal.presets.a]\nclose = 'x'", "line 2: .*'a' has no `open`"),
        ("config.toml", b"\n# caf\xe9", "line 2: it is not saved as UTF-8"),
        ("config.toml", b"a = " + b"[" * 5000, "nested too deeply|not valid TOML"),
        ("config.toml", b"#" * 2**21, "larger than"),
        ("config.json", b'{\n"a": 1\n"b": 2}', "line 3: not valid JSON"),
        ("config.json", b'{\n"wait_timeout": -1}', "line 2: wait_timeout must be"),
        ("config.json", b"[]", "one JSON object"),
    ],
    ids=range(11),
)
def test_a_broken_file_gives_its_path_and_line(file, tmp_path, name, data, expected):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ConfigError, match=expected) as caught:
        file.load()
    assert str(caught.value).startswith(str(tmp_path / name))


def test_a_misspelt_or_misplaced_entry_is_not_ignored_in_silence(file):
    file.path.write_text('tag = "dev"\n[preferences]\ntimout = 5\n')
    misplaced, misspelt = file.load().warnings
    assert "line 1" in misplaced and "under [launch]" in misplaced
    assert "line 3" in misspelt and "Did you mean timeout" in misspelt
