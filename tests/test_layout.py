"""The tree keeps the shape that docs/architecture.md describes."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import relay

ROOT = Path(__file__).parents[1]


def test_the_entry_point_stays_light():
    code = "import sys; b = set(sys.modules); import hcom.entry; print(*set(sys.modules) - b)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {"hcom", "hcom.entry", "hcom.errors", "hcom.ipc", "hcom.platform"}
    assert set(loaded) <= ours | {"_socket"}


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
