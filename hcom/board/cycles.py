"""Which dependencies to ignore, so that none of the others form a cycle.

Devices that are apart can each add a part of a cycle. The answer depends only on the dependencies
that lie on cycles, and not on their order, so every device ignores the same ones. Of a simple cycle
that is the newest. It takes linear time, and no recursion.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Dependency(NamedTuple):
    clock: int
    item: str
    prerequisite: str


def closing(dependencies: Iterable[Dependency]) -> set[Dependency]:
    newest_first = sorted(dependencies, reverse=True)
    component = _components(newest_first)
    on_cycles = [one for one in newest_first if component[one.item] == component[one.prerequisite]]
    # A walk that starts at the newest one's prerequisite comes to that dependency last.
    graph = _graph((one.item, one.prerequisite) for one in reversed(on_cycles))
    order = _postorder(graph, [one.prerequisite for one in on_cycles], set())
    place = {key: number for number, key in enumerate(order)}
    return {one for one in on_cycles if place[one.item] <= place[one.prerequisite]}


def _components(dependencies: Sequence[Dependency]) -> dict[str, str]:
    """Kosaraju's algorithm: items get the same value if each leads to the other."""
    forward = _graph((one.item, one.prerequisite) for one in dependencies)
    backward = _graph((one.prerequisite, one.item) for one in dependencies)
    seen: set[str] = set()
    return {
        key: root
        for root in reversed(_postorder(forward, list(forward), set()))
        for key in _postorder(backward, [root], seen)
    }


def _graph(edges: Iterable[tuple[str, str]]) -> Mapping[str, list[str]]:
    graph = defaultdict(list)
    for start, end in edges:
        graph[start].append(end)
    return graph


def _postorder(graph: Mapping[str, list[str]], roots: Iterable[str], seen: set[str]) -> list[str]:
    order: list[str] = []
    stack = [("", iter(roots))]
    while stack:
        for key in stack[-1][1]:
            if key not in seen:
                seen.add(key)
                stack.append((key, iter(graph.get(key, ()))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]
