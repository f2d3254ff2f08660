"""No command succeeds in an image that is no longer the workspace's."""

from harness import Lab, case, expect
from helpers import DAEMON, expect_quiet, expect_refused


@case()
def changed_dockerfile_fails_commands_until_a_rebuild(lab: Lab) -> None:
    text = f"FROM {lab.image}\nLABEL dual.home={lab.dual_home}\nENV WHICH=old\n"
    lab.write("Dockerfile", text)
    lab.write(".dual.toml", 'dockerfile = "Dockerfile"')
    lab.ok("dual trust")
    lab.node(DAEMON)
    container = lab.status()["id"]
    lab.write("Dockerfile", text.replace("=old", "=new"))
    lab.ok("dual trust")
    for script in ("node -p process.env.WHICH", "dual run true", "dual up"):
        expect_refused(lab, script, "out of date", "dual up --rebuild")
    expect(lab.status()["id"] == container, "the daemon was ended")
    lab.ok("dual up --rebuild")
    expect_quiet(lab, "node -p process.env.WHICH", "new")


@case()
def changed_version_file_fails_commands_until_the_image_follows(lab: Lab) -> None:
    lab.write(".nvmrc", "v20\n")
    lab.workspace('version_files = { ".nvmrc" = "20" }')
    lab.write(".nvmrc", "\ufeff20 # still\r\n")
    lab.see_routed()
    lab.write(".nvmrc", "22\n")
    expect_refused(lab, "node -v", ".nvmrc", "version_files", "dual trust")
    lab.workspace('version_files = { ".nvmrc" = "22" }')
    (lab.ws / ".nvmrc").chmod(0)
    expect_refused(lab, "node -v", ".nvmrc", "ermission denied")
