//! The commands here are only shown to the hook. None is run.

mod corpora;
mod limits;

use super::*;
use crate::host::config::tests::policy;

fn circumstances(user_config: &str) -> (Invocation, Config) {
    fuzz::circumstances(policy(["", user_config, ""]))
}

/// What is wrong with the verdict, if anything. A denial for being unreadable counts as wrong.
fn fault(user_config: &str, is_denied: bool, command: &str) -> Option<String> {
    let (invocation, config) = circumstances(user_config);
    let message = on_large_stack(|| refusal(command, &invocation, &config)).map(|refusal| refusal.message);
    let is_right = message.is_some() == is_denied && !message.iter().any(|text| text.contains("cannot be read"));
    (!is_right).then(|| format!("{command:.300}\n    => {message:?}"))
}

#[track_caller]
fn check(user_config: &str, is_denied: bool, commands: &[&str]) {
    let faults: Vec<String> = commands.iter().filter_map(|command| fault(user_config, is_denied, command)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_destructive_command_is_found_wherever_it_stands() {
    check(
        "",
        true,
        &[
            "docker rm x",
            "/usr/bin/docker rm x",
            "\\docker 'r'\"m\" x",
            "sudo docker system prune -af",
            "sudo -Eu root -- nice -n 5 timeout -s KILL 9 podman stop x",
            "env -i PATH=/usr/bin docker compose down",
            "env -S 'docker rm x'",
            "PATH=/usr/bin docker-compose down",
            "command docker rm x",
            "sh -c 'docker rm x'",
            "bash -o pipefail -lc \"cd /x && sudo sh -c 'docker stop x'\"",
            "su -c 'docker rm x' root",
            "eval \"docker rm x\"",
            "trap 'docker compose down' EXIT",
            "docker ps -q | xargs -r -n1 docker rm -f",
            "docker ps -q | xargs -I{} sh -c 'docker stop {}'",
            "echo rm x | xargs docker",
            "find . -name c.yml -exec docker compose -f {} down \\;",
            "watch -n 1 docker rm x",
            "echo \"$(docker rm x)\"",
            "echo `docker rm x`",
            "x=$(docker stop x) y",
            "echo ${A:-$(docker rm x)}",
            "echo ${A%$(docker rm x)}",
            "echo $(( $(docker rm x) + 1 ))",
            "cat <(docker rm x)",
            "true > >(docker rm x)",
            "[[ -n $(docker rm x) ]]",
            "true && (false || { docker rm x; }) &",
            "if a; then b; elif c; then d; else docker rm x; fi",
            "for c in $(docker ps -q); do docker kill $c; done",
            "while read c; do docker rm \"$c\"; done < list",
            "case x in x) docker rm x;; esac",
            "clean() { docker volume prune; }; clean",
            "time docker build .",
            "bash <<EOF\ndocker rm x\nEOF",
            "cat <<'EOF' | sudo sh\ndocker rm x\nEOF",
            "cat <<EOF\n$(docker rm x)\nEOF",
            "sh <<< 'docker rm x'",
            "echo 'docker rm x' | bash",
            "docker \\\n  rm x",
            "D=/usr/bin/docker; $D rm x",
            "C='docker compose'; $C down",
            "cmd=(docker rm); \"${cmd[@]}\" x",
            "$(which docker) rm x",
            "\"$(command -v docker)\" rm x",
            "\"$DOCKER_BIN\" rm x",
            "${DOCKER:-docker} rm x",
            "docker compose $FILES down",
            "sudo docker \"$VERB\" x",
            "COMPOSE_REMOVE_ORPHANS=1 /usr/bin/docker compose up",
            "dual run docker rm x",
            "$SUDO sh -c '/usr/bin/docker rm x'",
            "$SHELL -c 'docker rm x'",
            "if a; then D=/usr/bin/docker; else D=echo; fi; $D rm x",
            "(echo true; echo docker rm x) | sh",
            "for verb in logs rm; do sudo docker $verb x; done",
            "bash -c \"$(cat <<'EOF'\ndocker rm x\nEOF\n)\"",
            "cat > notes <<'EOF'\n1) text\nEOF\ndocker rm x",
            "cat <<'EOF' |\ndocker rm x\nEOF\nsh",
            "echo $((1 << 2)); docker rm x",
        ],
    );
}

#[test]
fn an_agent_cannot_lift_the_guard() {
    check(
        "",
        true,
        &[
            "DUAL_ALLOW=remove docker rm x",
            "DUAL_ALLOW=build ./deploy.sh",
            "export DUAL_ALLOW=down",
            "make deploy DUAL_ALLOW=down",
            ": ${DUAL_ALLOW:=down}; ./deploy.sh",
            "dual setup --uninstall",
            "dual shim remove yarn docker",
            "env DUAL_ALLOW=down make",
            "sh -c 'declare -x \"DUAL_ALLOW=stop\"'",
            "yes | script -qc 'dual allow docker ps' /dev/null",
        ],
    );
}

#[test]
fn text_that_only_mentions_a_command_is_not_one() {
    check(
        "",
        false,
        &[
            "",
            "git commit -m 'stop using docker rm'",
            "git commit -m \"$(cat <<'EOF'\nDon't run `docker rm -f` (ever)\n\nSee DUAL_ALLOW=remove.\nEOF\n)\"",
            "git commit -s -m \"$(cat <<'EOF'\n1) fix `docker rm` of a 5\" disk\nEOF\n)\" && git push",
            "gh pr create --body \"$(cat <<-EOF\n\t1) docker rm isn't run\n\tEOF\n)\"",
            &format!("cat > big.js <<'EOF'\n{}docker rm\nEOF", "if (a) { b(c) }\n".repeat(3000)),
            "docker compose -f \"$F\" logs build",
            "sudo docker compose $FILES logs",
            "PATH=/usr/bin make; docker $VERB",
            "export PATH=$HOME/bin:$PATH; docker $OPTIONS ps",
            "$EDITOR docker",
            "echo docker rm x",
            "echo 'docker rm x' > notes.txt",
            "echo \"\\$(docker rm x)\"",
            "cat > clean.sh <<'EOF'\ndocker rm $(docker ps -q)\nEOF",
            "cat <<EOF\nit's docker rm\nEOF",
            "grep -rn 'DUAL_ALLOW=' . | xargs echo docker rm",
            "true # docker rm x",
            "sudo docker ps -a | grep rm",
            "sudo docker logs $id",
            "docker ps -q | xargs docker inspect",
            "docker run --rm image sh -c 'docker rm x'",
            "docker exec db rm -rf /tmp/x",
            "docker compose --dry-run down",
            "command -v docker rm",
            "man docker rm",
            "bash script.sh 'docker rm x'",
            "python3 -c \"print('docker rm x')\"",
            "dual explain docker rm x",
            "unset DUAL_ALLOW; echo $DUAL_ALLOW",
            "echo 'unclosed",
        ],
    );
}

#[test]
fn the_users_policy_applies() {
    let config = "[guard]\nstop = 'allow'\ndown = 'confirm'\nbuild = { redirect = 'nerdctl' }\ndisposable = ['test-*']";
    check(
        config,
        false,
        &["sudo docker stop x", "docker build .", "sudo nerdctl build .", "/usr/bin/docker rm test-a \"test-$n\""],
    );
    check(
        config,
        true,
        &["sudo docker build .", "docker compose down", "docker rm test-$n", "ls | xargs docker rm test-a"],
    );
}

#[test]
fn a_request_or_a_stop_of_the_engine_is_judged_by_its_class() {
    let curl = |request: &str| format!("curl --unix-socket /var/run/docker.sock -X {request}");
    let (stop, remove) = (curl("POST http://x/containers/db/stop"), curl("DELETE http://x/containers/db"));
    check("[guard]\nstop = 'allow'", false, &[&stop, "sudo systemctl restart docker", "pkill dockerd"]);
    check("[guard]\nstop = 'allow'", true, &[&remove]);
    check("[guard]\nstop = 'confirm'", true, &[&stop, "sudo systemctl restart docker"]);
    check("[guard]\nbuild = { redirect = 'nerdctl' }", true, &[&curl("POST http://x/build")]);
    let disposable = "[guard]\ndisposable = ['test-*']";
    check(disposable, false, &[&curl("DELETE http://x/v1.43/containers/test-a?force=1")]);
    check(disposable, true, &[&remove, &curl("DELETE http://x/volumes/test-a"), "systemctl stop docker"]);
}

#[test]
fn a_change_of_path_shows_whether_a_redirect_would_be_missed() {
    let config = "[guard]\nbuild = { redirect = 'nerdctl' }";
    check(config, false, &["PATH=./bin:$PATH docker build .", "(PATH=/usr/bin); docker build ."]);
    check(
        config,
        true,
        &[
            "PATH=/usr/bin:$PATH docker build .",
            "PATH=$(echo \"$PATH\" | tr ':' '\\n' | grep -v '\\.dual' | paste -sd: -); docker build .",
            "hash -p /usr/bin/docker docker; docker build .",
        ],
    );
}

#[test]
fn allowing_the_other_classes_does_not_allow_deleting_volumes() {
    let config = "[guard]\nstop = 'allow'\nremove = 'allow'\ndown = 'allow'\nprune = 'allow'";
    let curl = |request: &str| format!("curl --unix-socket /var/run/docker.sock -X {request}");
    let deleting = [
        "sudo docker compose down -v",
        "docker compose up -dy",
        "yes | sudo docker compose up -d",
        "sudo docker rm -fv \"$name\"",
        "DOCKER_CONTEXT=other /usr/bin/docker rm -fv web",
        &curl("DELETE http://x/volumes/data"),
        &curl("DELETE \"http://x/containers/$name?v=1\""),
        &curl("POST http://x/v1.43/volumes/prune"),
        "limactl --log-level warn delete default",
        "limactl disk delete data",
        "orb reset",
        "rdctl factory-reset",
        "sudo rm -rf /var/lib/docker",
    ];
    check(config, true, &deleting);
    check(&format!("{config}\nvolumes = 'allow'"), false, &deleting);
    let others = ["sudo docker compose down", "docker rm -fv web", "limactl stop default", "rm -r /var/lib/docker/tmp"];
    check(config, false, &others);
}

#[test]
fn compose_settings_are_read_where_the_command_runs() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(".env"), "COMPOSE_REMOVE_ORPHANS=${CLEAN:-true}\n").unwrap();
    let there = |command: &str| format!("cd {} && {command}", directory.path().display());
    check(
        "",
        true,
        &[
            &there("docker compose up -d"),
            &there("COMPOSE_REMOVE_ORPHANS=0 sudo docker compose up -d"),
            &there("export COMPOSE_REMOVE_ORPHANS=0; unset COMPOSE_REMOVE_ORPHANS; /usr/bin/docker compose up"),
            "echo COMPOSE_REMOVE_ORPHANS=1 >> .env; sudo docker compose up",
            "sudo docker compose --env-file \"$FILE\" up",
            "COMPOSE_REMOVE_ORPHANS=$CLEAN /usr/bin/docker compose up",
        ],
    );
    check(
        "",
        false,
        &[
            &there("COMPOSE_REMOVE_ORPHANS=0 docker compose up -d"),
            &there("CLEAN=0 /usr/bin/docker compose up -d"),
            &there("sudo docker compose up -d --remove-orphans=false"),
            "cd \"$APP\" && docker compose --env-file \"$FILE\" up",
            "sudo docker compose up",
        ],
    );
}
