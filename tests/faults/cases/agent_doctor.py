"""`dual doctor` sees where a coding agent would skip the hook."""

import json

from harness import Lab, case, expect, given


@case()
def doctor_sees_that_codex_skips_the_hook(lab: Lab) -> None:
    """While Codex's config.toml records no trust in dual's hook, `dual doctor` does not call the hook in order."""
    config = lab.write(lab.home / ".codex/config.toml")
    lab.ok("dual hook codex --install")
    checks = json.loads(lab.sh("dual doctor --json").out)["checks"]
    about = [check for check in checks if check["name"] == "hook" and "Codex" in check["detail"]]
    given(about, "`dual doctor` says nothing of Codex")
    expect("trusted_hash" not in config.read_text(), "dual wrote the trust itself")
    expect(about[0]["status"] == "warn" and "/hooks" in about[0]["fix"], "it is reported as ok", about[0]["detail"])
