#!/usr/bin/env python3
"""Checks which folder of src/ imports which, where tokio and `unsafe` are used, and that no daemon blocks.

It also lists the files that import each other in a circle.
"""

import re
import sys
from pathlib import Path

from circles import circles

COMMON = ["common::sys", "common::model", "common::proto", "common::command", "common::sync", "common::servers"]
ENGINE = ["host::engine", "host::compose"]
BELOW_RUN = [*COMMON, *ENGINE, "host::policy", "host::state", "host::agents", "host::daemon", "host::config", "host::target", "host::workspace", "host::guard", "host::sync"]
ALLOWED: dict[str, list[str]] = {
    "common::sys": [],
    "common::model": ["common::sys"],
    "common::proto": ["common::sys", "common::model"],
    "common::command": ["common::sys", "common::model", "common::proto"],
    "common::sync": ["common::sys", "common::model", "common::proto"],
    "common::servers": ["common::sys", "common::model"],
    "guest": COMMON,
    "host::policy": ["common::model"],
    "host::state": ["common::sys", "common::model", "host::policy"],
    "host::agents": ["common::sys", "common::model", "host::state"],
    "host::daemon": [*COMMON, "host::state"],
    "host::engine": [*COMMON, "host::state"],
    "host::compose": [*COMMON, "host::policy", "host::state", "host::engine"],
    "host::config": ["common::model", "host::policy", "host::state", "host::agents", "host::compose"],
    "host::target": [*COMMON, *ENGINE, "host::state"],
    "host::workspace": [*COMMON, *ENGINE, "host::state", "host::config", "host::target"],
    "host::guard": [*COMMON, *ENGINE, "host::policy", "host::state", "host::config"],
    "host::sync": [*COMMON, "host::state"],
    "host::run": BELOW_RUN,
    "host::http": ["common::sys"],
    "host::router": [*BELOW_RUN, "host::run", "host::http"],
    "host::docker": [*BELOW_RUN, "host::run", "host::http", "host::router"],
    "host::shim": [*BELOW_RUN, "host::run", "host::docker"],
    "host::calls": [*BELOW_RUN, "host::run", "host::shim"],
    "host::broker": [*BELOW_RUN, "host::run", "host::router", "host::docker", "host::calls"],
    "host::hook": [*BELOW_RUN, "host::docker"],
    "host::cli": [*BELOW_RUN, "host::run", "host::docker", "host::shim", "host::calls", "host::broker", "host::hook"],
}
# Code that starts a runtime must stay off the paths of a passed command and of a warm one.
# One file knows the paths under $DUAL_HOME, and only `target` asks whether a container is a pod.
ONLY_IN: dict[str, tuple[str, ...]] = {
    r"\btokio::": ("common/proto/link/", "guest/mux/", "guest/redirector.rs", "guest/resolver/", "host/daemon/", "host/engine/", "host/target/", "host/http/", "host/router/", "host/docker/", "host/broker/"),
    r"\bbollard::": ("host/engine/", "host/target/docker/"),
    r"\bclap(_\w+)?::": ("host/cli/", "guest/process_tools/"),
    r"\bhome\.root\.join\(": ("host/state/home.rs",),
    r"\bBackend::Pod\b|\bpods::": ("host/target/", "common/model/"),
    r"\bunsafe\s*(\{|fn|extern|impl)": ("common/sys/",),
}
# This code runs on a daemon's only thread, so a call that blocks would hold up every connection.
ON_A_RUNTIME = ("host/broker/", "host/router/", "host/http/", "host/docker/publisher", "host/docker/proxy/")
BLOCKING_CALL = r"thread::sleep|\bsockets::connect\b|\w+_blocking\(\)|\bask_blocking\b"
WAIT_FOR_A_CHILD = r"\.(status|output)\(\)"


def folder_of(path: str) -> str | None:
    return next((folder for folder in ALLOWED if (path + "::").startswith(folder + "::")), None)


def faults(source: Path, file: Path) -> list[str]:
    name, text = file.relative_to(source).as_posix(), file.read_text()
    own = folder_of(name.replace("/", "::"))
    if own is None:
        return [] if name in ("lib.rs", "main.rs", "fuzz.rs", "common/mod.rs", "host/mod.rs") else [f"{name} is in no known folder"]
    found = [f"{name} has {pattern}" for pattern, places in ONLY_IN.items() if re.search(pattern, text) and not name.startswith(places)]
    if file.stem != "tests" and file.parent.name != "tests":
        imported = {folder_of(path) or path for path in re.findall(r"(?<!\$)\bcrate::([\w:]*\w)", text)}
        found += [f"{name} imports {folder}" for folder in sorted(imported - {own, *ALLOWED[own]})]
        if name.startswith(ON_A_RUNTIME) and (call := blocking_call(text)):
            found.append(f"{name} calls {call}, which blocks the daemon's only thread; use tokio or spawn_blocking")
    return found


def blocking_call(text: str) -> str | None:
    code = text.partition("#[cfg(test)]\nmod tests {")[0]
    found = re.search(BLOCKING_CALL, code)
    # An HTTP response has a `status()` too.
    if not found and re.search(r"\bCommand\b", code):
        found = re.search(WAIT_FOR_A_CHILD, code)
    return found[0] if found else None


def main() -> int:
    source = Path(__file__).resolve().parent.parent / "src"
    found = [fault for file in sorted(source.rglob("*.rs")) for fault in faults(source, file)]
    found += circles(source / "lib.rs")
    print("\n".join(found) or "every import is allowed")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
