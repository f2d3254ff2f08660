//! Fuzzes the readers of a container tool's command line. The input is its words, with a NUL after each but the last.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::docker::line::{Line, Reach, reach};
use super::docker::{Tool, obstacle, read};
use super::{Call, Class, Facts, Override, Policy, Route, Verdict, decide, secrets};

pub fn check(input: &[u8]) {
    let argv: Vec<OsString> = input.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.into())).collect();
    secrets_are_masked(&argv);
    let (name, arguments) = (&argv[0], &argv[1..]);
    let Some(tool) = Tool::named(name) else { return };
    let reading = read(tool, arguments, false);
    // The parser gives up on a line with too many readings. With other words in front, that line may have fewer.
    let has_too_many_readings = reading.classes.len() == Class::ALL.len();
    let classes = |tool: Tool, front: &str| -> BTreeSet<Class> { read(tool, &after(front, arguments), false).classes };

    assert!(reading.containers.iter().all(|name| arguments.iter().any(|word| word.to_string_lossy() == *name)));
    assert!(reading.classes.is_subset(&read(tool, arguments, true).classes));
    let is_kept_by = |other: BTreeSet<Class>| has_too_many_readings || reading.classes.is_subset(&other);
    assert!(is_kept_by(classes(tool, "--novel")), "an unknown flag hides nothing");
    if tool == Tool::Docker {
        assert_eq!(classes(tool, GLOBAL_FLAGS), reading.classes);
        // Under colima the line may get more classes, because the parser does not know that a `--` is at docker's root.
        assert!(is_kept_by(classes(Tool::Colima, "ssh -- docker")));
        let (plain, longer) = (Line::read(tool, arguments), Line::read(tool, &after(GLOBAL_FLAGS, arguments)));
        assert_eq!(longer.map(|line| (line.is_compose, line.rest)), plain.map(|line| (line.is_compose, line.rest)));
    }
    if let Some(line) = Line::read(tool, arguments) {
        assert_eq!(line.verb_index + line.rest.len(), arguments.len());
        assert!(line.flags.iter().all(|flag| flag.place.end <= line.verb_index));
    }
    if let Some(Reach::Containers(names)) = reach(tool, arguments) {
        assert!(names == reading.containers && !reading.classes.contains(&Class::Prune));
    }
    if obstacle(tool, "nerdctl", arguments, false).is_none() {
        assert_eq!(read(Tool::Nerdctl, arguments, false).classes, reading.classes);
    }

    let (tools, lift, unruled) = (vec![tool], Override::Classes(Vec::new()), (Route::Host, ""));
    let call = Call { name, arguments, tools, facts: Facts::default(), lift, settled: None, unruled };
    let verdict = decide(&call, &Policy::default()).guard.map(|finding| finding.verdict);
    assert_eq!(verdict, reading.classes.first().map(|_| Verdict::Block));
}

const GLOBAL_FLAGS: &str = "--tls=false -c rm -Dl debug --host --help";

fn after(front: &str, arguments: &[OsString]) -> Vec<OsString> {
    front.split(' ').map(OsString::from).chain(arguments.iter().cloned()).collect()
}

/// A secret at the end of a line is masked, whatever words come before it.
fn secrets_are_masked(argv: &[OsString]) {
    for secret in ["--password hunter2", "--token=hunter2", "-e NAME=hunter2"] {
        let words: Vec<OsString> = argv.iter().cloned().chain(after(secret, &[])).collect();
        let masked = secrets::mask(&words);
        assert!(masked.len() == words.len() && masked[words.len() - 1].ends_with("***"), "{masked:?}");
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let records = [
        include_str!("../../../tests/data/guard-cases.jsonl"),
        include_str!("../../../tests/data/guard-more-cases.jsonl"),
    ];
    let tables = [
        include_str!("../../../tests/data/guard-checks.txt"),
        include_str!("../../../tests/data/guard-tools.txt"),
        include_str!("../../../tests/data/guard-verbs.txt"),
        include_str!("../../../tests/data/guard-volumes.txt"),
    ];
    let of_record =
        |line: &str| serde_json::from_value(serde_json::from_str::<serde_json::Value>(line).ok()?["argv"].take()).ok();
    let of_row = |row: &str| shlex::split(row.split_once(' ').filter(|_| !row.starts_with('#'))?.1);
    let lines = records.into_iter().flat_map(str::lines).filter_map(of_record);
    let lines = lines.chain(tables.into_iter().flat_map(str::lines).filter_map(of_row));
    let ambiguous = shlex::split(&format!("podman compose up {}", "--pull --pr -- -- --h -- -- -- ".repeat(10)));
    lines.chain(ambiguous).map(|words: Vec<String>| words.join("\0").into()).collect()
}
