"""A command stays in its caller's sandbox."""

from harness import Lab, case, expect


@case()
def read_only_dual_home_still_routes(lab: Lab) -> None:
    """With the container up, a caller that may not write in DUAL_HOME still gets its commands routed."""
    lab.workspace()
    lab.ok(r'find "$DUAL_HOME" \( -type f -o -type d \) -exec chmod a-w {} +')
    seen = lab.sh('node -e "$WHERE"')
    expect(seen.code == 0 and seen.in_container, "a warm command failed", seen)
