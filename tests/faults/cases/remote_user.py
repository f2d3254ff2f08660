"""A dev container's remote user, and that user's shell."""

import io
import json
import os
import re
import subprocess
import tarfile
from pathlib import Path

from harness import Lab, case, docker, expect, given, soon

ME = f"{os.getuid()}:{os.getgid()}"
# It makes the user `dev`, with sudo through the group `wheel`, and with tools that only the shell's start-up files find.
ACCOUNT = r"""
printf '%s\n' first:x:$FIRST:$FIRST::/home/first:/bin/sh dev:x:$DEV:$DEV::$HOME_OF_DEV:/bin/bash >> /etc/passwd
printf '%s\n' root:x:0: wheel:x:10:dev first:x:$FIRST: dev:x:$DEV: > /etc/group
printf '%s:*:19000::::::\n' root first dev > /etc/shadow
mkdir -p /etc/pam.d /etc/sudoers.d /root/bin /opt/kit /opt/own /cache $HOME_OF_DEV/.nvm
printf '%s required pam_unix.so\n' auth account session > /etc/pam.d/sudo
printf '%s\n' 'Defaults !fqdn' '%wheel ALL=(ALL) NOPASSWD:ALL' '@includedir /etc/sudoers.d' > /etc/sudoers
chmod 440 /etc/sudoers; chmod 4755 /usr/bin/sudo
for tool in /opt/kit/kit /root/bin/roots $HOME_OF_DEV/.nvm/nvm; do echo "echo ${tool##*/}" > $tool; chmod 755 $tool; done
echo 'echo Welcome; PATH=/opt/kit:/usr/bin:/bin' > /etc/profile
echo 'PATH=~/bin:$PATH' > /root/.profile
echo 'echo >> ~/probes; case $- in *i*) PATH=~/.nvm:$PATH ;; esac; [ ! -d ~/late ] || PATH=~/late:$PATH' > $HOME_OF_DEV/.profile
chmod 700 /root $HOME_OF_DEV; chown -R $DEV:$DEV $HOME_OF_DEV /opt/own /cache; echo done"""


def image(lab: Lab, *changes: str, dev: int = 7001, first: int = 7000, home: Path | str = "/home/dev") -> str:
    """The case's image with this machine's sudo, git and bash, after `ACCOUNT`."""
    name, modules = f"{lab.tag}-{dev}-{first}", [*Path("/lib").glob("*/security/pam_unix.so"), *Path("/usr/libexec/sudo").glob("*.so*")]
    programs = ["/usr/bin/sudo", "/usr/bin/git", "/bin/bash", *map(str, modules)]
    libraries = re.findall(r"=> (/\S+)", subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in {*programs, *libraries}:
            content = Path(path).read_bytes()
            entry = tarfile.TarInfo(path[1:])
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    lab.cleanup.callback(docker, "rmi", "-f", name)
    script = f"DEV={dev} FIRST={first} HOME_OF_DEV={home}{ACCOUNT}"
    docker("create", "--name", name, "--network=none", lab.image, "sh", "-ec", script)
    subprocess.run(["docker", "cp", "-", f"{name}:/"], input=packed.getvalue(), check=True)
    is_made = docker("start", "-a", name) == "done" and docker("commit", *(f"--change={it}" for it in changes), name, name)
    docker("rm", name)
    given(is_made, "the image could not be made")
    lab.cleanup.callback(lab.sh, "dual down")
    return name


def configure(lab: Lab, keys: str = 'home = "private"', **settings: object) -> None:
    lab.write(".devcontainer.json", json.dumps(settings))
    lab.write(".dual.toml", f'devcontainer = "."\n{keys}')
    lab.ok("dual trust")


def expect_inside(lab: Lab, script: str, expected: str, before: str = "") -> None:
    seen = lab.sh(f'{before} dual run sh -ec "$SCRIPT"', SCRIPT=script, within=80)
    expect((seen.code, seen.out.split()) == (0, expected.split()), f"`{script}` did not give {expected!r}", seen)
    strangers = lab.ok(f"find . {lab.home} ! -user {os.getuid()}")
    expect(not strangers, "some files are not the caller's:", strangers)


@case("sudo")
def user_has_sudo_a_home_and_tools_under_the_callers_uid(lab: Lab) -> None:
    """The caller's uid is another user's in the image, and only the image's label names the user."""
    label = json.dumps(json.dumps([{"remoteUser": "first"}, {"remoteUser": "dev"}]))
    name = image(lab, f"LABEL devcontainer.metadata={label}", first=os.getuid())
    lab.write(lab.outside / "key", "key")
    mounts = [f"type=bind,src={lab.outside},dst=/home/dev/.config/keys", f"src={lab.tag}-cache,dst=/cache"]
    create = "sudo mkdir /opt/made; kit > made; mkdir ~/late; cp ~/.nvm/nvm ~/late/late; sudo touch own; sudo chown dev:dev own"
    lab.write(".devcontainer.json", json.dumps({"image": name, "mounts": mounts, "postCreateCommand": create}))
    lab.ok("dual init")
    look = """id -un; id -gn; id -Gn | grep -o wheel; echo $USER ~ $SHELL; sudo id -u; nvm; late; node -p 1; cat made ~/.config/keys/key
        touch ~/.config/new /opt/own/new /cache/new new; ls -d /opt/made; wc -l < ~/probes; stat -c %u:%g own"""
    seen = f"dev dev wheel dev /home/dev /bin/bash 0 nvm nvm 1 kit key/opt/made 2 {ME}"
    expect_inside(lab, look, seen)
    # A container that is made from a snapshot has the same account.
    (lab.root / "other").mkdir()
    expect_inside(lab, "id -un; sudo id -u; late; ls -d /opt/made", "dev 0 nvm /opt/made", f"TMPDIR={lab.root}/other")


@case("sudo")
def users_home_is_not_hidden_by_the_callers_of_the_same_path(lab: Lab) -> None:
    """The image's `USER` has the caller's uid and the caller's home."""
    name = image(lab, "USER dev", dev=os.getuid(), home=lab.home)
    configure(lab, 'home = "private"\nhost_ports = "auto"', image=name, userEnvProbe="loginShell", onCreateCommand="sudo id -u > id")
    expect_inside(lab, "id -un; cat id; kit; ~/.nvm/nvm; command -v nvm || echo none", "dev 0 kit nvm none")
    seen = lab.sh("dual run sh -c 'sudo true'")
    expect(seen.code == 1 and "host_ports" in seen.err, "sudo does not say what stops it", seen)


@case("sudo", "git")
def users_home_has_the_callers_git_user_and_mounts(lab: Lab) -> None:
    lab.write(lab.home / ".npmrc", "tag=mine")
    lab.write(lab.home / ".config/tool/key", "key ")
    keys = 'home = "private"\nmounts = ["~/.npmrc:ro", "~/.config/tool"]'
    configure(lab, keys, image=image(lab), remoteUser="dev", postCreateCommand="git config user.name > name")
    look = "echo ~; cat name; git config user.email; cat ~/.config/tool/key ~/.npmrc; touch ~/.config/new; ! touch ~/.npmrc"
    expect_inside(lab, look, "/home/dev Test test@example.invalid key tag=mine")


@case("sudo")
def private_home_that_has_files_stays_the_home(lab: Lab) -> None:
    name = image(lab)
    lab.write(".dual.toml", f'image = "{name}"\nhome = "private"')
    lab.ok("dual trust; dual run sh -c 'echo kept > ~/login'")
    configure(lab, image=name, remoteUser="dev")
    expect_inside(lab, "id -un; cat ~/login; nvm", "dev kept nvm")
    expect_inside(lab, "echo ~", "/home/dev", "dual down; rm ~/.dual/homes/*/login;")


@case("sudo")
def commands_for_root_run_as_root_and_leave_the_callers_files(lab: Lab) -> None:
    create = "mkdir -p /opt/made deep/er ~/.cache; id -u > deep/er/id; roots > ~/.cache/tool"
    start = "(until [ -e go ]; do sleep .1; done; touch late; sleep 60) &"
    configure(lab, image=image(lab), remoteUser="root", postCreateCommand=create, postStartCommand=start)
    look = "cat deep/er/id ~/.cache/tool; touch ~/.cache/new new; roots; echo ~; sudo id -u; stat -c %u /opt/made"
    expect_inside(lab, look, "0 roots roots /root 0 0")
    late = lab.write("go").with_name("late")
    expect(soon(lambda: late.exists() and late.stat().st_uid == os.getuid()), "what a start command left running made root's file")


@case("sudo", "compose-5")
def services_own_command_shares_the_users_files(lab: Lab) -> None:
    """With a shared HOME, commands keep it, and the service's own command keeps the image's."""
    command = ["sh", "-c", "touch ~/mine && echo $(id -un) ~ > /work/started; exec sleep 300"]
    app = {"image": image(lab), "user": "7001:7001", "command": command, "volumes": [".:/work"], "network_mode": "none"}
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": {"app": app | {"stop_grace_period": "0s"}}}))
    lab.write(lab.home / ".profile", "touch ~/probed")
    configure(lab, "", dockerComposeFile="compose.yaml", service="app", workspaceFolder="/work")
    look = "until [ -s started ]; do sleep .1; done; cat started; id -un; echo ~; sudo id -u; nvm; test ! -e ~/probed"
    expect_inside(lab, look, f"dev /home/dev dev {lab.home} 0 nvm")
