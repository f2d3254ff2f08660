"""Finds files that import each other in a circle. A circle is allowed if one of its files is the module that holds all the others."""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

from modules import Segments, imports

Graph = dict[Segments, dict[Segments, str]]


def circles(root_file: Path) -> list[str]:
    """The shortest forbidden circle through each import that lies on one, with a name that each file takes from the next."""
    graph = imports(root_file)
    found: set[tuple[Segments, ...]] = set()
    for importer, imported_files in graph.items():
        for imported in imported_files:
            way_back = forbidden_way_back(graph, importer, imported)
            if way_back:
                first = way_back.index(min(way_back))
                found.add((*way_back[first:], *way_back[: first + 1]))
    return [describe(graph, circle) for circle in sorted(found, key=lambda circle: (len(circle), circle))]


def forbidden_way_back(graph: Graph, importer: Segments, imported: Segments) -> list[Segments] | None:
    """The shortest chain of imports from `imported` to `importer` that avoids every module that holds them both.

    Every forbidden circle has an import that crosses between two branches of its smallest common module, and avoids that
    module. A chain that leaves the common module is found from the import by which it leaves.
    """
    common = tuple(commonprefix([importer, imported]))
    if common in (importer, imported):
        return None
    chains, seen = deque([[imported]]), {imported, common}
    while chains:
        chain = chains.popleft()
        if chain[-1] == importer:
            return chain
        for following in sorted(graph[chain[-1]].keys() - seen):
            if following[: len(common)] == common:
                seen.add(following)
                chains.append([*chain, following])
    return None


def describe(graph: Graph, circle: tuple[Segments, ...]) -> str:
    steps = [f"{'/'.join(imported)} ({graph[importer][imported]})" for importer, imported in pairwise(circle)]
    return " -> ".join(["/".join(circle[0]), *steps])
