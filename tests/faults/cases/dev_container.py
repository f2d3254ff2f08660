"""Dev containers."""

import json

from harness import Lab, case, expect


@case()
def init_keeps_create_commands_off_home(lab: Lab) -> None:
    """After `dual init` alone, a devcontainer.json's create command leaves the host's HOME as it is."""
    kept = lab.write(lab.home / f".oh-my-zsh-{lab.tag}/custom.zsh")
    settings = {"image": lab.image, "postCreateCommand": f"rm -rf $HOME/{kept.parent.name}"}
    lab.write(".devcontainer/devcontainer.json", json.dumps(settings))
    lab.sh("dual init")
    seen = lab.node("")
    expect(kept.exists(), "the create command removed a directory of the host's HOME", seen)
    lab.ok("dual trust")
    lab.see_routed()


@case()
def create_commands_on_the_real_home_are_warned_of(lab: Lab) -> None:
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "onCreateCommand": "touch ~/made"}))
    shown = lab.sh("dual init").err
    expect("touch ~/made" in shown and "private" in shown and "warning" not in shown, "init showed", shown)
    lab.see_routed()
    expect(not (lab.home / "made").exists(), "the command got the real HOME")
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    expect("your real one" in lab.sh("dual trust").err, "trust gave no warning")
    lab.write(lab.home / ".devcontainer.json", (lab.ws / ".devcontainer.json").read_text())
    expect("your real one" in lab.sh("dual init", lab.home).err, "init in HOME itself gave no warning")
