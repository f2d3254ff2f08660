//! Sends the hook's answer to an agent. Any failure becomes a denial, because most agents run the command if the hook
//! fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Map, Value, json};

use crate::common::model::report::{self, Failure, Result};

/// Every agent takes this code as a denial.
const DENY: i32 = 2;

pub enum Denial {
    /// Exit code 2, and the reason on stderr.
    ExitCode,
    /// Exit code 0, and an object on stdout with "deny" in one field and the reason in others.
    Json { decision: &'static str, reasons: &'static [&'static str] },
}

/// Runs `handle`, tells the agent the outcome, and returns the exit code. `effect` ends the message of a denial.
pub fn send(denial: &Denial, effect: &str, handle: impl FnOnce() -> Result<()>) -> i32 {
    let outcome = catch_unwind(AssertUnwindSafe(handle)).unwrap_or_else(|_| {
        Err(Failure::new("blocked a command, because the hook crashed while checking it")
            .hint("write it as simpler, separate commands, and report this as a bug in dual"))
    });
    // To allow a command, print nothing. An explicit "allow" would skip the user's own permission prompt.
    let Err(mut failure) = outcome else { return 0 };
    failure.message.push_str(effect);
    if let Denial::Json { decision, reasons } = denial {
        let text = failure.text();
        let fields = [(*decision, "deny")].into_iter().chain(reasons.iter().map(|field| (*field, text.trim_end())));
        let object: Map<String, Value> = fields.map(|(field, value)| (field.into(), value.into())).collect();
        if report::answer(Value::Object(object)).is_ok() {
            return 0;
        }
    }
    failure.print();
    DENY
}

/// Tells the model of Claude Code or Codex something about a command that may run.
pub fn tell(text: &str) {
    let output = json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "additionalContext": text } });
    report::answer(output).unwrap_or_else(report::warn);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_denial() {
        assert_eq!(send(&Denial::ExitCode, "", || panic!("a bug")), DENY);
    }
}
