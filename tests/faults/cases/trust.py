"""Trust records."""

import os

from harness import PROMPT, Lab, case, expect
from helpers import expect_refused


@case()
def empty_trust_record_is_no_trust(lab: Lab) -> None:
    """With what `dual trust` stored cut to nothing, routed commands fail with 125 until it is run again."""
    for file in lab.trust_records():
        file.write_bytes(b"")
    seen = lab.node("")
    expect(seen.refused, "an empty record counts as trust", seen)
    lab.workspace()


@case()
def fifo_trust_record_is_no_hang(lab: Lab) -> None:
    """With FIFOs in place of what `dual trust` stored, routed commands fail with 125 at once."""
    for file in lab.trust_records():
        file.unlink()
        os.mkfifo(file)
    seen = lab.sh('node -e "$WHERE"', within=PROMPT)
    expect(seen.refused, "node was not refused", seen)


@case()
def trust_is_the_way_out_of_a_damaged_record(lab: Lab) -> None:
    for file in lab.trust_records():
        file.unlink()
        os.mkfifo(file)
    expect_refused(lab, "node -v", "damaged", "dual trust")
    lab.workspace()
