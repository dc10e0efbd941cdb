import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]


def classes(package):
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / package).rglob("*.py"))
    return Counter(n.name for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef))


def test_no_class_of_the_relay_shares_its_name():
    ours = classes("relay")
    everywhere = ours + classes("hcom")
    assert [name for name in ours if everywhere[name] > 1] == []
