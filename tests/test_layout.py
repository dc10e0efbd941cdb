"""The tree keeps the shape that docs/architecture.md describes."""

import ast
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import hcom
import relay
from hcom.ipc import calls
from hcom.operations import dispatch

ROOT = Path(__file__).parents[1]


def test_the_entry_point_stays_light():
    code = "import sys; b = set(sys.modules); import hcom.entry; print(*set(sys.modules) - b)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    parts = "entry", "errors", "commands", "ipc", "ipc.client", "platform"
    ours = {"hcom", *(f"hcom.{part}" for part in parts)}
    assert set(loaded) <= ours | {"_socket"}


def test_launching_and_reading_a_setting_load_no_store():
    code = "import sys, hcom.cli.config, hcom.cli.launch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"hcom.store", "hcom.board", "hcom.chat", "hcom.devices"}.isdisjoint(loaded)


def test_the_daemon_starts_without_what_only_some_features_need():
    code = "import sys, hcom.daemon.life; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"asyncio", "html", "mcp", "paho", "psutil", "ssl", "tomlkit", "zeroconf"}
    assert heavy.intersection(loaded) == set()


def test_relay_never_imports_hcom():
    for path in Path(relay.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                roots = [getattr(node, "module", None) or alias.name for alias in node.names]
                assert "hcom" not in {root.partition(".")[0] for root in roots}, path


def test_the_map_names_only_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    bases = ROOT, ROOT / "hcom", ROOT / "relay"
    assert paths
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []


def sources(package):
    return {path: path.read_text("utf-8") for path in Path(package.__file__).parent.rglob("*.py")}


def test_no_package_hides_a_name_of_the_api():
    modules = {path.stem for path in Path(hcom.__file__).parent.iterdir()}
    assert modules.isdisjoint(hcom.__all__)


def test_only_the_platform_layer_asks_which_system_this_is():
    asks = r"sys\.platform|os\.(name|uname)\b|psutil\.(WINDOWS|MACOS|LINUX|POSIX)\b"
    own_modules = "platform|fcntl|termios|pty|pwd|resource|msvcrt|winreg|_winapi|win32\\w+"
    pattern = re.compile(rf"{asks}|^\s*(import|from) ({own_modules})\b", re.MULTILINE)
    askers = {path.parent.name for path, code in sources(hcom).items() if pattern.search(code)}
    assert askers == {"platform"}


def test_no_two_classes_share_a_name():
    code = "\n".join((sources(hcom) | sources(relay)).values())
    counts = Counter(re.findall(r"^class (\w+)", code, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []


def test_each_table_is_written_by_one_package():
    writers = defaultdict(set)
    for path, code in sources(hcom).items():
        for table in re.findall(r"(?:INTO|DELETE FROM|(?<!DO )UPDATE) ([a-z_]+)", code):
            writers[table] |= {path.parent.name} - {"store"}  # Migrations make them all.
    assert writers["deliveries"] == {"chat"}
    assert {table: owners for table, owners in writers.items() if len(owners) > 1} == {}


def test_front_ends_hold_no_sql_and_never_touch_the_subjects():
    for path, code in sources(hcom).items():
        if {path.parent.name, path.stem} & {"cli", "tui", "mcp", "web", "api"}:
            assert not re.search(r"SELECT .* FROM |\.hub\.(?!home)", code), path


def test_each_declared_call_is_served_under_its_name():
    declared = [each for each in vars(calls).values() if isinstance(each, calls.Call)]
    assert declared
    for call in declared:
        assert dispatch._find(call.name).name == call.name
