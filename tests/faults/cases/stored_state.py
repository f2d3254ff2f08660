"""dual's own files, when they are damaged or cannot be written."""

import os
import re
import shutil
from pathlib import Path

from harness import PROMPT, Lab, case, expect, given
from helpers import expect_guarded, expect_refused, text_of


@case()
def no_damaged_file_hangs_or_opens_anything(lab: Lab) -> None:
    lab.stand_in("docker")
    lab.workspace()
    stored = [file for file in lab.dual_home.rglob("*") if file.is_file() and file.relative_to(lab.dual_home).parts[0] in ("trust", "workspaces", "run", "audit.jsonl", "audit.lock")]
    given(len(stored) >= 6, "too little is stored", stored)
    for file in stored:
        whole = file.read_bytes()
        for damage in (os.mkfifo, os.mkdir, lambda path: path.write_text("{")):
            file.unlink()
            damage(file)
            seen = lab.sh('node -e "$WHERE"', within=PROMPT)
            expect(seen.refused and "hint" in seen.err or seen.in_container and "trust" not in file.parts, f"with {file} damaged", seen)
            expect_guarded(lab)
            expect(lab.sh("dual log", within=PROMPT).code is not None, "`dual log` hangs")
            shutil.rmtree(file) if file.is_dir() else file.unlink()
            file.write_bytes(whole)


@case("strace")
def every_file_is_synced_before_it_gets_its_name(lab: Lab) -> None:
    lab.write(".dual.toml", f'image = "{lab.image}"\nsetup = "true"\nextra_commands = ["cargo"]\n')
    renamed = set()
    for command in ("dual trust", "dual up", "dual focus"):
        lab.ok(f"strace -y -o ~/calls -e trace=fsync,rename,renameat,renameat2 {command}")
        calls = (lab.home / "calls").read_text().splitlines()
        for before, call, after in zip(["", *calls], calls, calls[1:]):
            if found := re.search(r'rename\w*\(.*?"(.*?/\.tmp\w+)",.*?"(.*?)"', call):
                staged, path = Path(found[1]), Path(found[2])
                expect(before.startswith("fsync") and f"<{staged}>" in before, "no sync before", call)
                expect(after.startswith("fsync") and f"<{path.parent}>" in after, "no sync after", call)
                renamed.add(path.relative_to(lab.dual_home).parts[0])
    given(renamed >= {"trust", "workspaces", "names.json", "shims.json", "run"}, "too little was written", renamed)


@case()
def damaged_list_is_an_error_and_is_left_as_it_is(lab: Lab) -> None:
    lab.stand_in("cargo")
    lab.workspace('extra_commands = ["cargo"]\nsetup = "echo ran >> setups"')
    other = lab.write(lab.outside / ".dual.toml", f'image = "{lab.image}"\n').parent
    lab.ok("dual trust", other)
    name = lab.status()["container"]
    for file, command, cwd in (
        ("names.json", "node -v", other),
        ("shims.json", "cargo", other),
        ("shims.json", "dual shim add make", other),
        (f"workspaces/{name}.json", "dual down --all", other),
        (f"pods/{name}.json", "dual down", lab.ws),
        (f"workspaces/{name}.setup", f'rm -f "$DUAL_HOME/run/{name}/record.json"; node -v', lab.ws),
    ):
        path = lab.dual_home / file
        whole = path.read_text() if path.exists() else None
        for damage in ("", "\0" * 40):
            lab.write(path, damage)
            expect_refused(lab, command, str(path), "remove it", cwd=cwd)
            expect(path.read_text() == damage, f"{file} was written over")
        path.unlink() if whole is None else path.write_text(whole)
    lab.see_routed()
    expect(text_of(lab.ws / "setups") == "ran\n", "`setup` ran again")
    lab.ok('echo { > "$DUAL_HOME/names.json"; ! dual up && rm "$DUAL_HOME/names.json" && dual up', other)


@case("strace")
def lock_that_fails_is_no_busy_lock(lab: Lab) -> None:
    lab.configure()
    for command in ("dual up", "dual shim add make"):
        expect_refused(lab, f"strace -o /dev/null -e inject=flock:error=ENOLCK {command}", "cannot lock", "No locks available")
    expect(not (lab.dual_home / "bin/make").is_symlink(), "the shim was made without the lock")
