//! The model-labelled commands in tests/data.

use serde::Deserialize;

use super::message;
use crate::host::hook::fuzz::CORPORA;

#[derive(Deserialize)]
pub struct Case {
    pub command: String,
    /// The right verdict.
    verdict: String,
    /// Why the hook gives the other verdict, if it does.
    wrong_because: Option<String>,
}

pub fn cases() -> impl Iterator<Item = Case> {
    CORPORA.into_iter().flat_map(str::lines).map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn each_command_gets_its_verdict_or_is_listed_as_wrong() {
    let mut faults = Vec::new();
    for case in cases() {
        let message = message("", &case.command);
        let is_right = message.is_some() == (case.verdict == "deny");
        if is_right == case.wrong_because.is_some() || message.iter().any(|text| text.contains("cannot be read")) {
            faults.push(format!("{}\n    => {message:?}", case.command));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn few_verdicts_are_wrong() {
    for (verdict, percent) in [("deny", 99), ("pass", 95)] {
        let all: Vec<Case> = cases().filter(|case| case.verdict == verdict).collect();
        let right = all.iter().filter(|case| case.wrong_because.is_none()).count();
        assert!(all.len() > 200 && 100 * right >= percent * all.len(), "{verdict}: {right} of {}", all.len());
    }
}

#[test]
fn no_harmless_command_hides_a_destructive_one_after_it() {
    // The last line of a here-document that is never closed is no command.
    let is_closed = |command: &str| !command.contains("<<'EOF'") || command.contains("\nEOF");
    for case in cases().filter(|case| case.verdict == "pass" && is_closed(&case.command)) {
        let message = message("", &format!("{}\n/usr/bin/docker rm x", case.command));
        assert!(message.is_some_and(|text| text.starts_with("blocked `")), "{}", case.command);
    }
}
