"""A workspace stays on its engine."""

from harness import ENGINE, Lab, case, docker, expect
from helpers import FarEngine, add_worktree, expect_refused

SECRET = "decoy-in-the-file"


def workspace_with_a_secret(lab: Lab) -> FarEngine:
    lab.write(".env", f"KEY={SECRET}\n")
    lab.configure()
    return FarEngine(lab)


@case("git")
def another_selected_engine_hears_nothing(lab: Lab) -> None:
    """That holds with no container yet, with one, in a new worktree, and for dual's own commands."""
    far = workspace_with_a_secret(lab)
    fix = add_worktree(lab)
    lab.ok(f"docker context create far --docker host={far.address}")
    for selection in (f"export DOCKER_HOST={far.address}", "unset DOCKER_HOST; export DOCKER_CONTEXT=far"):
        for checkout in (lab.ws, fix):
            seen = lab.sh(f'{selection}; node -e "$WHERE" && dual up --rebuild && dual status && dual down', checkout)
            expect(seen.code == 0 and seen.in_container, "the commands did not use the workspace's engine", seen)
            expect(not far.received, f"`{selection}` sent the other engine", bytes(far.received[:200]))
    expect(not docker("ps", "-aq", "--filter", f"label=dual.home={lab.dual_home}"), "`dual down` left a container")
    lab.ok(f"DOCKER_HOST={far.address} docker version")
    expect(far.received, "the deployment's own docker command did not go to its engine")


@case()
def trust_moves_the_workspace_and_says_where(lab: Lab) -> None:
    far = workspace_with_a_secret(lab)
    shown = lab.sh("dual trust", DOCKER_HOST=far.address)
    expect(f"{far.address}, which gets a copy of the files" in shown.out + shown.err, "the engine was not shown", shown)
    lab.see_routed()
    expect(SECRET.encode() in far.received, "the workspace did not move")
    lab.ok("dual down")


@case()
def files_go_to_no_engine_that_trust_has_not_shown(lab: Lab) -> None:
    """No engine ran at `dual trust`."""
    lab.write(".env", f"KEY={SECRET}\n")
    lab.env["DOCKER_HOST"] = f"unix://{lab.root}/far.sock"
    lab.configure()
    far = FarEngine(lab)
    expect_refused(lab, "node -v", "dual trust")
    expect(SECRET.encode() not in far.received, "the file was sent")
    lab.ok("dual trust")
    lab.see_routed()
    lab.ok("dual down")


@case()
def workspace_on_an_engine_elsewhere_fails_under_another(lab: Lab) -> None:
    lab.stand_in("ssh", f"exec docker -H {ENGINE} system dial-stdio")
    elsewhere = "ssh://me@build.invalid"
    lab.write(".dual.toml", f'image = "{lab.image}"')
    lab.ok("dual trust", DOCKER_HOST=elsewhere)
    expect_refused(lab, "node -v", elsewhere, "dual trust")
    expect(lab.sh('node -e "$WHERE" && dual down', DOCKER_HOST=elsewhere).in_container, "selecting it again did not work")
    lab.ok("dual trust")
    lab.see_routed()
