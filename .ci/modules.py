"""Reads a crate's source and tells which file imports which. Tests and comments do not count.

A file imports the file that defines an item that it names, whatever aliases and re-exports lie between them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Segments = tuple[str, ...]

TOKEN = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/
    | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])'
    | (?P<code>\w+ | :: | \S)
    """,
    re.VERBOSE | re.DOTALL,
)
TESTS_ONLY = re.compile(r"#\[cfg\((test|all\(test,.*\)|any\(test,fuzzing\)|fuzzing)\)\]")
DEFINING_WORDS = {"fn", "struct", "enum", "union", "trait", "type", "const", "static"}
OPENING, CLOSING = set("([{"), set(")]}")


@dataclass(eq=False)
class Module:
    """A module, which is a file or a `mod NAME { ... }` in one."""

    file: Path
    path: Segments
    parent: Module | None
    children: dict[str, Module] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    aliases: dict[str, list[Segments]] = field(default_factory=dict)
    globs: list[Segments] = field(default_factory=list)
    mentions: set[Segments] = field(default_factory=set)

    def root(self) -> Module:
        return self.parent.root() if self.parent else self

    def with_descendants(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.with_descendants()


def imports(root_file: Path) -> dict[Segments, dict[Segments, str]]:
    """For each file, by its module's path: the files that it imports, each with one of the names that it takes."""
    root = Module(root_file, (), None)
    parse(root, tokens_of(root_file), root_file.parent)
    file_modules: dict[Path, Segments] = {}
    for module in root.with_descendants():
        file_modules.setdefault(module.file, module.path)
    graph: dict[Segments, dict[Segments, str]] = {path: {} for path in file_modules.values()}
    for module in root.with_descendants():
        for mention in sorted(module.mentions):
            for definer, name in resolve(module, mention, frozenset()):
                if name and definer.file != module.file:
                    graph[file_modules[module.file]].setdefault(file_modules[definer.file], name)
    return graph


def resolve(module: Module, path: Segments, seen: frozenset[tuple[Module, str]]) -> Iterator[tuple[Module, str | None]]:
    """What `path` means in `module`: an item's module and name, or a module and None. Other crates give nothing."""
    if not path:
        yield module, None
        return
    first, rest = path[0], path[1:]
    keywords = {"crate": module.root(), "self": module, "super": module.parent}
    if start := keywords.get(first):
        yield from resolve(start, rest, seen)
        return
    if first in module.children:
        yield from resolve(module.children[first], rest, seen)
        # A function may have the name of a module, but only a module can have more segments after it.
        if rest:
            return
    if first in module.items and (not rest or first not in module.aliases):
        yield module, first
    elif (module, first) not in seen:
        targets = module.aliases.get(first) or [(*glob, first) for glob in module.globs]
        for target in targets:
            yield from resolve(module, target + rest, seen | {(module, first)})


def tokens_of(file: Path) -> list[str]:
    """The file's words and punctuation, without its comments and literals."""
    return [match["code"] for match in TOKEN.finditer(file.read_text()) if match["code"]]


def parse(module: Module, tokens: list[str], folder: Path) -> None:
    """Fills in `module`, and reads its children, whose files are in `folder`."""
    at = depth = 0
    while at < len(tokens):
        token, following = tokens[at], tokens[at + 1 : at + 3]
        if token == "#" and following[0] == "[" and TESTS_ONLY.fullmatch("".join(tokens[at : group_end(tokens, at + 1)])):
            at = item_end(tokens, group_end(tokens, at + 1))
        elif token == "mod":
            end = item_end(tokens, at)
            parse_child(module, following[0], tokens[at + 2 : end], folder)
            at = end
        elif token == "use" and following[0] != "<":
            at = parse_use(module, tokens, at + 1, ())
        elif token == "macro_rules":
            exported = "macro_export" in tokens[max(at - 3, 0) : at]
            if exported:
                module.root().aliases[following[1]] = [("crate", *module.path, following[1])]
            module.items.add(following[1])
            at += 3
        elif token in DEFINING_WORDS and depth == 0 and following[0] not in DEFINING_WORDS and tokens[at - 1] != "'":
            module.items.add(following[0])
            at += 2
        elif token.isidentifier() and tokens[at - 1] != ".":
            path, at = read_path(tokens, at)
            # A lone word can come from another file only by a `use`, which counts by itself, or by a glob.
            if len(path) > 1 or module.globs:
                module.mentions.add(path)
        else:
            depth += (token in OPENING) - (token in CLOSING)
            at += 1


def parse_child(parent: Module, name: str, body: list[str], folder: Path) -> None:
    file, tokens = parent.file, body[1:-1]
    if body == [";"]:
        file = folder / f"{name}.rs"
        if not file.exists():
            file = folder / name / "mod.rs"
        tokens = tokens_of(file)
    child = parent.children.setdefault(name, Module(file, (*parent.path, name), parent))
    parse(child, tokens, folder / name)


def parse_use(module: Module, tokens: list[str], at: int, prefix: Segments) -> int:
    """Records the tree of a `use` that starts at `at`, and returns where the tree ends."""
    if tokens[at] == "::":
        return parse_use(module, tokens, at + 1, prefix)
    if tokens[at] == "*":
        module.globs.append(prefix)
        module.mentions.add(prefix)
        return at + 1
    if tokens[at] == "{":
        at += 1
        while tokens[at] != "}":
            at = at + 1 if tokens[at] == "," else parse_use(module, tokens, at, prefix)
        return at + 1
    if tokens[at + 1] == "::":
        return parse_use(module, tokens, at + 2, (*prefix, tokens[at]))
    path = prefix if tokens[at] == "self" else (*prefix, tokens[at])
    renamed = tokens[at + 1] == "as"
    module.aliases.setdefault(tokens[at + 2] if renamed else path[-1], []).append(path)
    module.mentions.add(path)
    return at + (3 if renamed else 1)


def read_path(tokens: list[str], at: int) -> tuple[Segments, int]:
    path = [tokens[at]]
    while tokens[at + 1 : at + 2] == ["::"] and tokens[at + 2].isidentifier():
        at += 2
        path.append(tokens[at])
    return tuple(path), at + 1


def group_end(tokens: list[str], at: int) -> int:
    """The position after the bracket that closes the one at `at`."""
    depth = 0
    while True:
        depth += (tokens[at] in OPENING) - (tokens[at] in CLOSING)
        at += 1
        if depth == 0:
            return at


def item_end(tokens: list[str], at: int) -> int:
    """The position after the item that starts at `at`."""
    while at < len(tokens) and tokens[at] not in CLOSING:
        token = tokens[at]
        at = group_end(tokens, at) if token in OPENING else at + 1
        if token in ("{", ";"):
            break
    return at
