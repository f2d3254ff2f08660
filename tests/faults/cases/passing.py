"""Commands that pass to the host."""

from harness import PROMPT, Lab, case, expect
from helpers import expect_output


@case()
def restart_by_name_is_no_loop(lab: Lab) -> None:
    """A host program that updates itself and execs its own name with the same arguments runs; a true loop still ends."""
    lab.stand_in("launcher", '[ -e updated ] && echo "ran $1" || { touch updated; exec launcher "$@"; }')
    seen = lab.sh("dual shim add launcher && launcher install")
    expect(seen.code == 0 and seen.out == "ran install", "the restart was refused", seen)
    lab.stand_in("launcher", 'exec launcher "$@"')
    seen = lab.sh("launcher install", within=PROMPT)
    expect(seen.code, "a true loop did not end", seen)


@case()
def restart_by_name_prefers_the_same_program(lab: Lab) -> None:
    lab.stand_in("launcher", '[ -e updated ] && echo ran || { touch updated; launcher "$@"; }')
    lab.write(lab.outside / "launcher", "#!/bin/sh\necho another\n", 0o755)
    expect_output(lab, f"dual shim add launcher; PATH=$PATH:{lab.outside} launcher install", "ran")
