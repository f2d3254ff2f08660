//! The model-labelled commands in tests/data.

use serde::Deserialize;

use super::fault;
use crate::host::hook::fuzz::CORPORA;

#[derive(Deserialize)]
struct Case {
    command: String,
    verdict: String,
}

/// Each command, and whether it is to be denied.
pub fn cases(corpus: &str) -> Vec<(String, bool)> {
    let cases = corpus.lines().map(|line| serde_json::from_str::<Case>(line).unwrap());
    cases.map(|case| (case.command, case.verdict == "deny")).collect()
}

#[test]
fn each_command_gets_its_verdict() {
    for cases in CORPORA.map(cases) {
        assert!(cases.len() > 100);
        let faults: Vec<String> =
            cases.iter().filter_map(|(command, is_denied)| fault("", *is_denied, command)).collect();
        assert!(faults.is_empty(), "{} of {}:\n{}", faults.len(), cases.len(), faults.join("\n"));
    }
}

#[test]
fn no_harmless_command_hides_a_destructive_one_after_it() {
    // The last line of a here-document that is never closed is no command.
    let is_harmless = |(command, is_denied): &(String, bool)| {
        !is_denied && (!command.contains("<<'EOF'") || command.contains("\nEOF"))
    };
    let harmless = CORPORA.into_iter().flat_map(cases).filter(is_harmless);
    let faults: Vec<String> =
        harmless.filter_map(|(command, _)| fault("", true, &format!("{command}\n/usr/bin/docker rm x"))).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
