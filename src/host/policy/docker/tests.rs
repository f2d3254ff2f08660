use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use std::os::unix::ffi::OsStringExt;

use super::*;

fn classes(argv: &[String]) -> Vec<&'static str> {
    let arguments: Vec<OsString> = argv[1..].iter().map(Into::into).collect();
    read(Tool::named(&argv[0]).unwrap(), &arguments, false).classes.iter().map(|class| class.name()).collect()
}

fn words(line: &str) -> Vec<OsString> {
    shlex::split(line).unwrap().into_iter().map(Into::into).collect()
}

fn cases() -> Vec<(Vec<String>, Value)> {
    let lines = include_str!("../../../../tests/data/guard-cases.jsonl").lines();
    let lines = lines.chain(include_str!("../../../../tests/data/guard-more-cases.jsonl").lines());
    let cases = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    cases.map(|case| (serde_json::from_value(case["argv"].clone()).unwrap(), case)).collect()
}

#[test]
fn every_recorded_line_gets_its_verdict_and_class() {
    assert_eq!(cases().len(), 475 + 41);
    for (argv, case) in cases() {
        let mut found = classes(&argv);
        assert_eq!(found.contains(&"volumes"), case["volumes"] == true, "{argv:?}");
        found.retain(|class| *class != "volumes");
        let is_right = |class: &&str| match case["class_any"].as_array() {
            Some(any) => any.contains(&Value::from(*class)),
            None => case["class"] == *class,
        };
        assert_eq!(found.is_empty(), case["expect"] == "allow", "{argv:?}: {found:?}");
        assert!(found.iter().all(is_right), "{argv:?}: {found:?}");
    }
}

#[test]
fn lines_beyond_the_record_follow_the_grammar() {
    for (line, expected) in [
        ("docker --novel rm x", "remove"),
        ("docker --novel value rm x", "remove"),
        ("docker -Z value rm x", "remove"),
        ("docker --novel --context rm x", "remove"),
        ("docker --novel --help rm x", "remove"),
        ("docker compose --novel --dry-run down", "down"),
        ("docker build --novel --help .", "build"),
        ("docker --novel ps", ""),
        ("docker novel rm x", ""),
        ("docker container -- x rm y", "remove"),
        ("docker container '' rm y", "remove"),
        ("docker rm -f --help", ""),
        ("docker rm --dry-run x", "remove"),
        ("docker compose rm -f --help", ""),
        ("docker compose rm -fsv", "remove volumes"),
        ("docker compose up -dw", "build"),
        ("docker compose up -V --renew-anon-volumes=false", ""),
        ("docker compose up --pull=build", "build"),
        ("docker compose up --pull always", ""),
        ("docker compose up --scale a=0 --scale b=2", "remove"),
        ("docker compose up --scale a=10", ""),
        ("docker compose up --attach --build", ""),
        ("docker compose up -- --build", ""),
        ("docker compose run --novel x --build web", "build"),
        ("docker compose run -it web --build", ""),
        ("docker service scale a=1 b=0", "remove"),
        ("docker buildx bake --print=false", "build"),
        ("docker stack up --prune=false x", ""),
        ("docker-compose --context prod compose down", "down"),
        ("docker-compose -D -l debug compose down", "down"),
        ("docker-compose compose ps", ""),
        ("nerdctl compose --dry-run down", "down"),
        ("podman run -h web --replace img", "remove"),
        ("podman run -d --network x img tool --replace", ""),
        ("podman machine rm", "remove volumes"),
        ("podman pod restart shop", "stop"),
    ] {
        assert_eq!(classes(&shlex::split(line).unwrap()).join(" "), expected, "{line}");
    }
}

/// Each row is the classes joined by `+`, or `pass`, and then a command line.
#[track_caller]
fn check_table(table: &str) {
    let rows: Vec<&str> = table.lines().filter(|row| !row.is_empty() && !row.starts_with('#')).collect();
    let is_wrong = |row: &&&str| {
        let words = shlex::split(row).unwrap();
        classes(&words[1..]).join("+") != words[0].replace("pass", "")
    };
    let wrong: Vec<&&str> = rows.iter().filter(is_wrong).collect();
    assert!(!rows.is_empty() && wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn what_destroys_under_another_name_is_blocked() {
    check_table(include_str!("../../../../tests/data/guard-verbs.txt"));
}

#[test]
fn what_deletes_data_is_also_of_the_class_volumes() {
    check_table(include_str!("../../../../tests/data/guard-volumes.txt"));
    let verb = |tool, line| read(tool, &words(line), false).removal_with_volumes;
    assert_eq!(verb(Tool::Docker, "-c rm container rm a -fv"), Some(3));
    assert_eq!(verb(Tool::Colima, "ssh -- sudo docker rm --volumes a"), Some(4));
    assert_eq!(verb(Tool::Docker, "rm -v=false a"), None);
}

#[test]
fn a_line_that_only_checks_passes() {
    check_table(include_str!("../../../../tests/data/guard-checks.txt"));
}

#[test]
fn each_tool_is_read_by_its_own_grammar() {
    check_table(include_str!("../../../../tests/data/guard-tools.txt"));
}

#[test]
fn a_wrapper_gets_the_verdict_of_the_tool_behind_it() {
    for (argv, _) in cases() {
        let wrappers: &[&str] = match argv[0].as_str() {
            "docker" => &["docker.lima", "colima ssh -- docker", "colima -p work x -- sudo docker"],
            "podman" => &["podman-remote", "podman.lima"],
            "nerdctl" => &["nerdctl.lima", "colima nerdctl --profile work --"],
            _ => &[],
        };
        for wrapper in wrappers {
            let wrapped: Vec<String> = wrapper.split(' ').map(String::from).chain(argv[1..].to_vec()).collect();
            assert_eq!(classes(&wrapped), classes(&argv), "{wrapped:?}");
        }
    }
}

/// A condition can hold only if its command also lists the condition's flag.
#[test]
fn every_condition_is_on_a_listed_flag() {
    let mut nodes: Vec<&grammar::Node> = Tool::NAMES.map(|name| grammar::root(Tool::named(name).unwrap())).into();
    while let Some(node) = nodes.pop() {
        for flag in node.conditions().flat_map(|condition| condition.flags.split(' ')) {
            let mut listed = node.values.split(' ').chain(node.switches.split(' '));
            assert!(listed.any(|known| known == flag), "{}: {flag}", node.names);
        }
        nodes.extend(node.children);
    }
}

#[test]
fn the_environment_can_make_up_remove_orphans() {
    let removes = |line| !read(Tool::Docker, &words(line), true).classes.is_empty();
    assert!(removes("compose up -d"));
    assert!(!removes("compose up -d --remove-orphans=false"));
    assert!(!removes("compose ps"));
    assert!(read(Tool::PodmanCompose, &words("up -d"), true).classes.is_empty());
}

#[test]
fn containers_are_named_only_when_certain() {
    let containers = |tool, line| read(tool, &words(line), false).containers;
    assert_eq!(containers(Tool::Docker, "stop -t 5 a -s HUP b"), ["a", "b"]);
    assert_eq!(containers(Tool::Docker, "container rm -fv -- a"), ["a"]);
    assert_eq!(containers(Tool::Colima, "nerdctl -p work -- rm -f a"), ["a"]);
    assert!(containers(Tool::Colima, "nerdctl -- rm --novel=x a").is_empty());
    assert!(containers(Tool::Colima, "stop a").is_empty());
    assert!(containers(Tool::Docker, "volume rm a").is_empty());
    assert!(containers(Tool::Podman, "rm --all a").is_empty());
    assert!(containers(Tool::Podman, "rm --filter=x a").is_empty());
}

#[test]
fn a_long_line_of_unknown_flags_is_read_in_one_pass() {
    let line = format!("docker {} rm x", "--novel -QZ container ".repeat(3000));
    assert_eq!(classes(&shlex::split(&line).unwrap()), ["remove"]);
    let line = format!("colima ssh {} -- docker {} rm x", "--novel ".repeat(3000), "--novel container ".repeat(3000));
    assert_eq!(classes(&shlex::split(&line).unwrap()), ["remove"]);
    let line = format!("podman-compose {} down", "--p --no ".repeat(3000));
    assert_eq!(classes(&shlex::split(&line).unwrap()), ["down"]);
}

#[test]
fn a_line_with_too_many_readings_is_of_every_class() {
    let line = format!("podman compose up {}", "--pull --pr -- -- --h -- -- -- ".repeat(3000));
    assert_eq!(classes(&shlex::split(&line).unwrap()), ["stop", "remove", "down", "prune", "build", "volumes"]);
}

fn global_flags(tool: &str) -> &'static [&'static str] {
    match tool {
        "docker" => &["-D", "--tls=false", "-c rm", "-Dl debug", "--config=x", "-Hx", "--host --help", "-v"],
        "docker-compose" => &["--verbose", "-f down", "-pup", "--profile --dry-run", "--ansi=never"],
        "podman" => &["-r", "--root rm", "-c ps", "--log-level=debug", "--syslog"],
        _ => &["-n rm", "--address=x", "--debug", "--snapshotter ps"],
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_argv_panics(
        tool in prop::sample::select(&Tool::NAMES[..]),
        argv in prop::collection::vec(prop_oneof![
            any::<Vec<u8>>(),
            "-{0,2}[a-zA-Zé=]{0,4}".prop_map(String::into_bytes),
            "(compose|container|rm|up|run|build|login|ssh|nerdctl|docker|--|--scale|-e|-p)".prop_map(String::into_bytes),
        ], 0..8),
    ) {
        let argv: Vec<OsString> = argv.into_iter().map(OsString::from_vec).collect();
        let reading = read(Tool::named(tool).unwrap(), &argv, true);
        prop_assert!(reading.containers.len() <= argv.len());
        prop_assert_eq!(crate::host::policy::secrets::mask(&argv).len(), argv.len());
    }

    #[test]
    fn global_flags_never_change_a_verdict(
        (argv, _) in prop::sample::select(cases()),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 1..4),
    ) {
        let mut longer = argv.clone();
        for pick in picks {
            longer.splice(1..1, pick.get(global_flags(&argv[0])).split(' ').map(String::from));
        }
        prop_assert_eq!(classes(&longer), classes(&argv), "{:?}", longer);
    }
}
