use std::ffi::OsString;

use super::docker::Tool;
use super::*;
use crate::host::config::tests::policy;

/// Layers are the system's, the user's and the workspace's. A line may start with `allow=CLASS,CLASS`.
#[track_caller]
fn check(layers: [&str; 3], cases: &[(&str, &str)]) {
    let policy = policy(layers);
    for (line, expected) in cases {
        let mut words: Vec<OsString> = shlex::split(line).unwrap().into_iter().map(Into::into).collect();
        let lift = match words[0].to_str().unwrap().strip_prefix("allow=") {
            Some("everything") => Override::Everything,
            classes => Override::Classes(classes.unwrap_or_default().split(',').filter_map(Class::named).collect()),
        };
        words.drain(..usize::from(line.starts_with("allow=")));
        let call = Call {
            name: &words[0],
            arguments: &words[1..],
            tools: Tool::named(&words[0]).into_iter().collect(),
            facts: Facts { is_own: line.ends_with("OWN"), ..Facts::default() },
            lift,
            settled: None,
            unruled: (Route::Host, ""),
        };
        let decision = decide(&call, &policy);
        let verdict = match decision.guard.map(|finding| finding.verdict) {
            None | Some(Verdict::Allow) => format!("{:?}", decision.route),
            Some(verdict) => format!("{verdict:?}"),
        };
        assert_eq!(verdict, *expected, "{line}");
    }
}

#[test]
fn the_built_in_table() {
    check(
        ["", "", ""],
        &[
            ("npm test", "Container"),
            ("yarn", "Container"),
            ("curl x", "Auto"),
            ("make", "Host"),
            ("docker ps", "Host"),
            ("podman rm x", "Block"),
        ],
    );
}

#[test]
fn the_longest_match_wins_and_then_the_stronger_layer() {
    check(
        [
            "[commands]\nyarn = 'auto'",
            "[commands]\n'npm publish' = 'host'\nyarn = 'host'",
            "[commands]\nnpm = 'auto'\npython3.12 = 'container'",
        ],
        &[
            ("npm publish --tag x", "Host"),
            ("npm publisher", "Auto"),
            ("npm run publish", "Auto"),
            ("yarn", "Host"),
            ("python3.12", "Container"),
        ],
    );
}

#[test]
fn a_workspace_adds_blocks_and_never_lifts_one() {
    let user = "[guard]\nstop = 'allow'\nprune = 'confirm'\n[commands]\nyarn = 'block'";
    let workspace = "[guard]\nstop = 'block'\nremove = 'allow'\nprune = { redirect = 'sh' }\ndisposable = ['*']\n\
                     [commands]\n'yarn add' = 'host'\ndocker = 'container'\n'npm publish' = 'block'";
    check(
        ["", user, workspace],
        &[
            ("docker stop x", "Block"),
            ("docker rm x", "Block"),
            ("docker system prune", "Confirm"),
            ("yarn add x", "Block"),
            ("npm publish", "Block"),
            ("allow=everything npm publish", "Lifted"),
        ],
    );
}

#[test]
fn a_lock_holds_against_later_layers_and_overrides() {
    let system =
        "[guard]\nlocked = true\nstop = 'allow'\ndown = 'confirm'\ndisposable = ['ci-*']\n[commands]\nyarn = 'block'";
    let user = "[guard]\nstop = 'block'\nremove = 'allow'\ndown = 'allow'\nlocked = false\ndisposable = ['*']\n[commands]\n'yarn add' = 'host'";
    check(
        [system, user, ""],
        &[
            ("docker rm x", "Block"),
            ("docker rm ci-1", "Host"),
            ("allow=remove docker rm x", "Block"),
            ("allow=everything docker build .", "Block"),
            ("allow=down docker compose down", "Confirm"),
            ("allow=everything yarn add", "Block"),
            // The user's own block is not under the system's lock.
            ("allow=stop docker compose stop", "Lifted"),
        ],
    );
    check(
        ["[commands]\nyarn = 'block'", "[guard]\nremove = 'allow'\n[commands]\nyarn = 'host'", ""],
        &[("docker rm x", "Host"), ("yarn", "Host")],
    );
}

#[test]
fn disposable_names_must_be_all_that_is_touched() {
    check(
        ["", "[guard]\ndisposable = ['test-*', 'tmp?']", ""],
        &[
            ("docker rm -f test-a tmp1", "Host"),
            ("docker stop -t 1 test-a", "Host"),
            ("docker rm test-a db", "Block"),
            ("docker stop -t test-a db", "Block"),
            ("docker volume rm test-a", "Block"),
            ("docker compose stop test-a", "Block"),
            ("podman rm -a test-a", "Block"),
            ("docker rm", "Block"),
        ],
    );
}

#[test]
fn every_class_of_a_line_must_be_let_through() {
    let line = "docker compose up --build --force-recreate";
    check(["", "", ""], &[(&format!("allow=build {line}"), "Block")]);
    check(["", "[guard]\nremove = 'allow'", ""], &[(line, "Block"), (&format!("allow=build {line}"), "Lifted")]);
    check(["", "[guard]\nremove = 'confirm'\nbuild = { redirect = 'nerdctl' }", ""], &[(line, "Block")]);
}

#[test]
fn a_redirect_takes_only_lines_that_carry_over() {
    check(
        ["", "[guard]\nbuild = { redirect = '/opt/docker' }", ""],
        &[("docker build .", "Redirect(\"/opt/docker\")")],
    );
    let to = "Redirect(\"nerdctl\")";
    check(
        ["", "[guard]\nbuild = { redirect = 'nerdctl' }", ""],
        &[
            ("docker build -t x .", to),
            ("docker image build .", to),
            ("docker compose up --build", to),
            ("allow=build docker build .", to),
            ("nerdctl -n x build .", "Host"),
            ("docker --context prod build .", "Block"),
            ("docker buildx build .", "Block"),
            ("docker build --push .", "Block"),
            ("docker compose watch", "Block"),
            ("docker-compose build", "Block"),
            ("podman-compose build", "Block"),
        ],
    );
    check(
        ["", "[guard]\nstop = { redirect = 'nerdctl.lima' }\ndown = { redirect = 'podman-compose' }", ""],
        &[
            ("docker stop x", "Redirect(\"nerdctl.lima\")"),
            ("docker-compose down", "Redirect(\"podman-compose\")"),
            ("docker desktop stop", "Block"),
            ("colima stop", "Block"),
        ],
    );
}

#[test]
fn a_broken_layer_blocks_what_it_might_have() {
    check(
        [
            "",
            "[guard]\nstop = 'allow'\ndisposable = ['*']",
            "[guard]\nstop = 'blok'\n[commands]\n'docker push' = 'blok'",
        ],
        &[("docker stop x", "Block"), ("docker push", "Unknown"), ("docker ps", "Host")],
    );
}

#[test]
fn own_lines_pass_only_where_a_file_says_so_and_the_machine_agrees() {
    let own = "[guard]\nown = 'allow'";
    for (layers, expected) in [
        (["", "", ""], "Block"),
        (["", own, ""], "Host"),
        (["", "", own], "Host"),
        (["", "[guard]\nstop = 'block'", own], "Host"),
        (["", "", "[guard]\nlocked = true\nown = 'allow'"], "Host"),
        (["", "[guard]\nremove = 'block'", own], "Block"),
        (["[guard]\nremove = 'confirm'", "", own], "Confirm"),
        (["[guard]\nlocked = true", "", own], "Block"),
        (["", "[guard]\nlocked = true", own], "Block"),
        (["", "[guard]\nown = 'block'", own], "Block"),
        (["", "[guard", own], "Block"),
        (["", "", "[guard]\nown = 'allow'\nremove = 'block'"], "Block"),
        (["", own, "[guard]\nown = 'block'"], "Block"),
        (["", "[guard]\nremove = 'block'\nown = 'allow'", ""], "Host"),
        (["[guard]\nremove = 'confirm'", own, ""], "Host"),
        (["[guard]\nlocked = true", own, ""], "Block"),
        (["[guard]\nlocked = true\nown = 'allow'", "", ""], "Host"),
        ([own, "[guard]\nown = 'block'", ""], "Block"),
        ([own, "[guard]\nremove = 'block'", ""], "Block"),
        ([own, "[guard", ""], "Block"),
        (["", own, "[guard]\nremove = 'block'"], "Block"),
        (["", own, "[commands]\n'docker rm' = 'block'"], "Block"),
    ] {
        check(layers, &[("docker rm OWN", expected)]);
    }
    check(["", own, ""], &[("docker rm other", "Block")]);
    check(["", "", own], &[("docker rm other", "Block"), ("docker compose down -v OWN", "Block")]);
}

#[test]
fn the_setting_is_offered_only_where_it_would_help() {
    use Class::*;
    for (user, workspace, classes, expected) in [
        ("", "", &[Stop][..], true),
        ("build = 'allow'", "", &[Remove, Build], true),
        ("build = 'confirm'", "", &[Remove, Build], false),
        ("", "", &[Down, Volumes], false),
        ("locked = true", "", &[Stop], false),
        ("own = 'block'", "", &[Stop], false),
        ("", "stop = 'block'", &[Stop], false),
        ("", "own = 'allow'", &[Stop], false),
    ] {
        let policy = policy(["", &format!("[guard]\n{user}"), &format!("[guard]\n{workspace}")]);
        assert_eq!(policy.would_allow_own(classes), expected, "{user}/{workspace}");
    }
}

#[test]
fn a_star_stands_for_any_text_in_one_word() {
    let rules = "[commands]\n'npm run release:dry' = 'host'\n'npm run release:*' = 'block'\n'npm run *' = 'auto'
        'npm * --global' = 'block'\n'curl a?b' = 'block'\n'python3.*' = 'container'";
    check(
        ["", "", rules],
        &[
            ("npm run release:prod --now", "Block"),
            ("npm run release:", "Block"),
            ("npm run release:dry", "Host"),
            ("npm run release", "Auto"),
            ("npm run", "Container"),
            ("npm install --global", "Block"),
            ("npm install x --global", "Container"),
            ("curl a?b", "Block"),
            ("curl axb", "Auto"),
            ("python3.12", "Container"),
        ],
    );
}

#[test]
fn a_client_may_remove_what_is_own_unless_a_file_says_otherwise() {
    use socket::Client::*;
    use socket::Subject::{self, *};

    for (system, user, client, passing) in [
        ("", "", Unknown, &[Own][..]),
        ("", "", OwnLine, &[Own]),
        ("", "", HarmlessLine, &[Own, OwnVolumes]),
        ("", "", AllowedLine, &[Own, OwnVolumes, Other]),
        ("", "remove = 'allow'", Unknown, &[Own, OwnVolumes, Other]),
        ("", "disposable = ['test-*']", Unknown, &[Own, OwnVolumes, Other]),
        ("", "disposable = ['other-*']", Unknown, &[Own]),
        ("", "remove = 'confirm'", Unknown, &[Own]),
        ("", "stop = 'block'", Unknown, &[Own]),
        ("", "remove = 'block'", Unknown, &[]),
        ("", "remove = 'block'", HarmlessLine, &[Own, OwnVolumes]),
        ("", "remove = { redirect = 'podman' }", Unknown, &[]),
        ("", "remove = ", Unknown, &[]),
        ("remove = 'block'", "remove = 'confirm'", Unknown, &[Own]),
        ("locked = true", "remove = 'allow'", Unknown, &[]),
    ] {
        let policy = policy([&format!("[guard]\n{system}"), &format!("[guard]\n{user}"), ""]);
        let passes = |subject: &Subject| {
            socket::judge(&[Class::Remove], *subject, &["test-a".into()], client, &policy).is_none()
        };
        let passed: Vec<Subject> = [Own, OwnVolumes, Other].into_iter().filter(passes).collect();
        assert_eq!(passed, passing, "{system}; {user}; {client:?}");
    }
}

#[test]
fn deleting_volumes_needs_a_class_of_its_own() {
    let (down, to) = ("docker compose down -v", "Redirect(\"nerdctl\")");
    for (rules, line, expected) in [
        ("down = 'allow'", down, "Block"),
        ("volumes = 'allow'", down, "Block"),
        ("down = 'allow'\nvolumes = 'allow'", down, "Host"),
        ("down = 'allow'\nvolumes = 'confirm'", down, "Confirm"),
        ("down = 'allow'\nvolumes = 'allow'\nstop =", down, "Block"),
        ("", "allow=down docker compose down -v", "Block"),
        ("", "allow=down,volumes docker compose down -v", "Lifted"),
        ("down = 'allow'\nlocked = true", "allow=everything docker compose down -v", "Block"),
        ("own = 'allow'", "docker compose down -v OWN", "Block"),
        ("remove = 'allow'\ndisposable = ['*']", "docker volume rm data", "Block"),
        ("down = { redirect = 'nerdctl' }", down, "Block"),
        ("down = { redirect = 'nerdctl' }", "nerdctl compose down -v", "Block"),
        ("down = { redirect = 'nerdctl' }", "allow=volumes docker compose down -v", to),
        ("down = { redirect = 'nerdctl' }\nvolumes = { redirect = 'nerdctl' }", down, to),
        // Compose may ask whether to delete a volume.
        ("", "docker compose up", "Host"),
        ("", "allow=volumes docker compose up", "Lifted"),
        ("locked = true", "allow=volumes docker compose up", "Host"),
    ] {
        check(["", &format!("[guard]\n{rules}"), ""], &[(line, expected)]);
    }
    check(["", "[guard]\ndown = 'allow'", "[guard]\nvolumes = 'allow'"], &[(down, "Block")]);
}

#[test]
fn a_request_deletes_volumes_only_where_that_class_is_let_through() {
    use socket::Client::*;

    for (rules, passing) in [
        ("", &[VolumesLine][..]),
        ("remove = 'allow'\nown = 'allow'", &[VolumesLine]),
        ("remove = 'allow'\nvolumes = 'confirm'", &[VolumesLine]),
        ("volumes = 'allow'", &[HarmlessLine, AllowedLine, VolumesLine]),
        ("remove = 'allow'\nvolumes = 'allow'", &[Unknown, OwnLine, HarmlessLine, AllowedLine, VolumesLine]),
    ] {
        let (policy, classes) = (policy(["", &format!("[guard]\n{rules}"), ""]), [Class::Remove, Class::Volumes]);
        let mut clients = vec![Unknown, OwnLine, HarmlessLine, AllowedLine, VolumesLine];
        clients.retain(|&client| socket::judge(&classes, socket::Subject::OwnVolumes, &[], client, &policy).is_none());
        assert_eq!(clients, passing, "{rules}");
    }
}

#[test]
fn a_rules_block_holds_under_a_wrapper() {
    let rules = "[commands]\n'alembic downgrade' = 'block'\n'npm publish' = 'block'\n\
        prisma = 'block'\n'prisma generate' = 'container'\ninstall = 'block'";
    let blocked = [
        "uv run alembic downgrade -1",
        "uv -q --directory api run --frozen --with a --only-group db -- alembic downgrade base",
        "uv run -m alembic downgrade",
        "uv run python -m alembic downgrade",
        "uv run env A=1 timeout 5 .venv/bin/alembic downgrade",
        "uv tool run --from alembic alembic downgrade",
        "uvx alembic==1.13 downgrade",
        "pipx run --spec x alembic downgrade",
        "poetry -C api run alembic downgrade",
        "python3.12 -W ignore -um alembic downgrade",
        "python -malembic downgrade",
        "npx -y prisma@latest migrate reset",
        "npx -c prisma",
        "npx -c 'cd api&&prisma migrate reset'",
        "npx concurrently vite 'prisma migrate'",
        "uv run sh -c 'alembic downgrade base'",
        "uv run bash -o pipefail -ec 'if true; then A=1 alembic \\\n downgrade \"a;b\" | tee log; fi'",
        "poetry run sh -c 'true; sh -c \"true; alembic downgrade\"'",
        "npm exec -w api -- prisma migrate",
        "npm exec alembic -- downgrade",
        "pnpm -w exec prisma migrate",
        "pnpm --filter api prisma migrate",
        "pnpm dlx prisma migrate",
        "yarn run prisma migrate",
        "corepack yarn@4 prisma migrate",
        "bun x prisma migrate",
        "npx dotenv -e .env -- prisma migrate",
        "bundle exec npm --prefix app publish",
    ];
    check(["", "", rules], &blocked.map(|line| (line, "Block")));
    check(
        ["", "", rules],
        &[
            ("uv run alembic upgrade head", "Host"),
            ("uv add alembic downgrade", "Host"),
            ("uv run --with prisma pytest", "Host"),
            ("uv run echo alembic downgrade", "Host"),
            ("uv run sh -c 'echo alembic downgrade; alembic upgrade head'", "Host"),
            ("uv run sh script.sh alembic downgrade", "Host"),
            ("sh -c 'alembic downgrade'", "Host"),
            ("uv run", "Host"),
            ("python tool.py -m alembic downgrade", "Host"),
            ("python -cm alembic downgrade", "Host"),
            ("python -m", "Host"),
            ("npx prisma generate", "Container"),
            ("npm exec prisma -- generate", "Container"),
            ("npm run prisma", "Container"),
            ("pnpm add prisma", "Container"),
            ("pnpm install", "Container"),
            ("allow=everything uv run alembic downgrade", "Lifted"),
        ],
    );
}
