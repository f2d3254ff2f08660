"""dual's own files, when they are damaged or cannot be written."""

import os
import shutil

from harness import PROMPT, Lab, case, expect, given
from helpers import expect_guarded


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
