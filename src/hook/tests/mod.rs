use super::*;
use crate::config::tests::policy;
use crate::store::Home;

#[track_caller]
fn check(user_config: &str, is_denied: bool, commands: &[&str]) {
    let config = Config {
        home: Home { root: "/nonexistent".into() },
        policy: policy(["", user_config, ""]),
        audits_all: false,
        faults: Vec::new(),
        has_unreadable_file: false,
        workspace: None,
        missing: None,
        outermost: None,
        optional_shims: Vec::new(),
    };
    for command in commands {
        let refusal = refusal(command, &Invocation::default(), &config).map(|(failure, _)| failure.message);
        assert_eq!(refusal.is_some(), is_denied, "{command:.200}: {refusal:?}");
        assert!(!refusal.unwrap_or_default().contains("not valid shell"), "{command:.200} was not parsed");
    }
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
fn what_cannot_be_read_is_given_up_on() {
    let (deep, wide) = (format!("{}docker ps{}", "$(".repeat(3000), ")".repeat(3000)), "(".repeat(100_000));
    for command in
        ["docker rm 'x", &deep, &wide, &format!("{}docker ps", "sudo ".repeat(99)), &"x".repeat(MAX_BYTES + 1)]
    {
        assert!(analyse(command).is_none(), "{command:.40}");
    }
}
