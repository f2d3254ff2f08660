"""The audit log."""

from harness import Lab, case, expect, given


@case()
def huge_lines_keep_the_logs_history(lab: Lab) -> None:
    """Eight blocked lines of 1 MB each are logged, and leave the entry before them in the log."""
    lab.stand_in("docker")
    lab.sh("docker rm the-first")
    given(any("the-first" in entry for entry in lab.log()), "a block is not logged")
    for _ in range(8):
        given(lab.sh("docker rm the-flood" + " $WORD" * 10, WORD="\x01" * 100_000).code == 126, "a huge line is not blocked")
    log = lab.log()
    expect(any("the-first" in entry for entry in log), "the earlier entry was rotated away")
    expect(len(log) > 1, "the huge lines were not logged")


@case()
def trust_is_logged(lab: Lab) -> None:
    """`dual trust` adds an entry to the audit log."""
    before = lab.log()
    lab.configure()
    expect(len(lab.log()) > len(before), "the log has no new entry")


@case()
def down_all_is_logged(lab: Lab) -> None:
    """`dual down --all` adds an entry to the audit log."""
    lab.workspace()
    before = lab.log()
    lab.ok("dual down --all")
    expect(len(lab.log()) > len(before), "the log has no new entry")
