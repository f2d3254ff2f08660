"""The audit log."""

import json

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


@case()
def audit_log_keeps_no_password_of_a_containers_command(lab: Lab) -> None:
    """Neither the log nor a message has a secret of a blocked or passed line, in the shim or in the hook."""
    lab.stand_in("docker")
    lab.write(lab.dual_home / "config.toml", '[guard]\naudit = "all"\n')
    blocked = [
        "docker compose run --build db mysql -pdecoy",
        "docker compose run --build db sh -c 'redis-cli -a decoy'",
        "docker build 'https://me:decoy@files.invalid/context.tgz?sig=decoy#decoy'",
    ]
    results = [lab.sh(line) for line in blocked]
    given(all(seen.code == 126 for seen in results), "a line is not blocked")
    lab.ok("docker exec db mysql -p decoy")
    denied = [
        "curl -H 'X-Registry-Auth: decoy' --unix-socket /var/run/docker.sock -X POST 'http://x/build?buildargs=decoy'",
        "echo decoy | DUAL_ALLOW=build ./deploy.sh decoy",
        "PIN=a/decoy docker 'decoy",
    ]
    for command in blocked + denied:
        event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}}
        results.append(lab.sh('echo "$EVENT" | dual hook claude', EVENT=json.dumps(event)))
        given(results[-1].code == 2, f"`{command}` is not denied")
    log = lab.log()
    expect(len(log) == len(results) + 1 and "mysql" in log[0] and "files.invalid" in log[2], "the log lacks what is useful", log)
    leaks = [text for text in log + [seen.err for seen in results] if "decoy" in text]
    expect(not leaks, "a secret was kept", leaks)
