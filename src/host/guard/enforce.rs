//! Acts on the guard's finding: blocks the command, asks the user, or lets it through, and writes that to the audit
//! log.

use std::fs::File;
use std::io::{Read, Write};

use rustix::termios::{LocalModes, tcgetattr};

use super::circumstances::allowed;
use super::{Caller, judge};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, REFUSED, Result, printable};
use crate::common::sys::terminal::in_foreground;
use crate::host::config::Config;
use crate::host::policy::{Class, Decision, Finding, Verdict, secrets};
use crate::host::state::audit::{self, AuditEntry};

const SHOWN_WORDS: usize = 24;
/// The variable that holds the command given to `dual allow`. Shims that this command calls use it in their hint. It
/// lifts no block.
pub const OUTER_COMMAND: &str = "DUAL_OUTER_COMMAND";

pub const ALLOW_HINT: &str = "if this is meant, the machine's owner can run it at a terminal with `dual allow`";

/// How a command goes on once the guard has let it through.
#[derive(Debug, PartialEq, Eq)]
pub enum Passage<'a> {
    /// The command runs as it was typed.
    Through,
    /// This program runs in its place, with the same arguments.
    To(&'a str),
}

/// The user's answer to a request for confirmation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
    /// There is no terminal to ask on.
    Unavailable,
}

#[derive(Debug, PartialEq, Eq)]
enum Outcome<'a> {
    Allowed,
    Confirmed,
    Redirected(&'a str),
    Blocked,
    Declined,
    NoTerminal,
}

/// Enforces the decision. The error is the block, ready to be shown.
pub fn pass<'a>(
    decision: &'a Decision,
    invocation: &Invocation,
    config: &Config,
    caller: Caller,
) -> Result<Passage<'a>> {
    let Some(finding) = &decision.guard else { return Ok(Passage::Through) };
    let entry = |event: &str| AuditEntry::of_finding(event, invocation, finding, via(finding, caller));
    let log = |event: &str| audit::append(&config.home, &entry(event)).unwrap_or_else(report::warn);
    let block = |why: Option<&str>| {
        log("block");
        let failure = blocked(invocation, finding, why);
        Err(Failure { hint: hint_under_allow(invocation, finding, config, caller).or(failure.hint), ..failure })
    };
    // An override that cannot be logged is refused. For any other event, a warning is enough.
    let log_override = || {
        if !is_override(finding) {
            return Ok(());
        }
        audit::append(&config.home, &entry("override")).map_err(|failure| {
            blocked(invocation, finding, Some(&failure.to_string()))
                .hint("dual lifts a block only if it can log that, so make the log writable")
        })
    };

    match outcome(finding, caller, || ask(&question(invocation, finding))) {
        Outcome::Allowed => {
            log_override()?;
            Ok(Passage::Through)
        }
        Outcome::Confirmed => {
            log("confirm");
            Ok(Passage::Through)
        }
        Outcome::Redirected(target) => {
            log_override()?;
            log("redirect");
            Ok(Passage::To(target))
        }
        Outcome::Blocked => block(unknown_class(invocation).as_deref()),
        Outcome::NoTerminal => block(Some("it needs a yes, and there is no terminal to ask on")),
        Outcome::Declined => {
            log("decline");
            Err(Failure { hint: None, ..blocked(invocation, finding, Some("the answer was not yes")) })
        }
    }
}

/// Calls `ask` only if the command needs confirmation. An override by `dual allow` always does.
fn outcome(finding: &Finding, caller: Caller, ask: impl FnOnce() -> Answer) -> Outcome<'_> {
    if finding.verdict == Verdict::Confirm || is_override(finding) && caller == Caller::Allow {
        match ask() {
            Answer::Yes => {}
            Answer::No => return Outcome::Declined,
            Answer::Unavailable => return Outcome::NoTerminal,
        }
    }
    match &finding.verdict {
        Verdict::Allow | Verdict::Lifted => Outcome::Allowed,
        Verdict::Confirm => Outcome::Confirmed,
        Verdict::Redirect(target) => Outcome::Redirected(target),
        Verdict::Block => Outcome::Blocked,
    }
}

/// Whether the command runs only because the caller lifted a block. A redirected command can have `volumes` lifted.
fn is_override(finding: &Finding) -> bool {
    match finding.verdict {
        Verdict::Redirect(_) => finding.volumes == Some(Verdict::Lifted),
        _ => finding.verdict == Verdict::Lifted,
    }
}

/// The audit log's `via` field.
fn via(finding: &Finding, caller: Caller) -> &'static str {
    match caller {
        Caller::Allow => "dual allow",
        _ if is_override(finding) => "DUAL_ALLOW",
        _ => "shim",
    }
}

fn question(invocation: &Invocation, finding: &Finding) -> String {
    let needs = finding.needs().map(|needs| format!("; {needs}")).unwrap_or_default();
    format!("dual: run `{}`? ({}{needs}) [y/N] ", shown(invocation, usize::MAX), finding.source())
}

/// Points out a word of `DUAL_ALLOW` that is not a class, because a misspelling may be why the command is blocked.
fn unknown_class(invocation: &Invocation) -> Option<String> {
    let word = allowed(invocation).find(|word| Class::named(word).is_none())?;
    Some(format!("DUAL_ALLOW has `{word}`, which is not one of {}", Class::NAMES.join(", ")))
}

/// The error for a blocked command. `why` is shown after the finding's own reason.
///
/// The hint names only `dual allow`, which needs a person at a terminal. It never names `DUAL_ALLOW`, which an agent
/// could set by itself.
pub fn blocked(invocation: &Invocation, finding: &Finding, why: Option<&str>) -> Failure {
    let needs = finding.needs();
    let reasons: Vec<&str> = [needs.as_deref(), finding.reason.as_deref(), why].into_iter().flatten().collect();
    let why = if reasons.is_empty() { String::new() } else { format!(": {}", reasons.join("; ")) };
    let hint = match &finding.locked {
        Some(lock) if finding.verdict == Verdict::Block => {
            format!("the rule is locked at {lock}, so not even `dual allow` lifts it; ask the machine's owner")
        }
        _ => ALLOW_HINT.into(),
    };
    Failure::new(format!("blocked `{}` ({}){why}", shown(invocation, SHOWN_WORDS), finding.source()))
        .hint(hint)
        .code(REFUSED)
}

/// The hint for a command that was called by a command under `dual allow`. `dual allow` does not cover such a command,
/// so the usual hint would tell the user to do what they have just done.
fn hint_under_allow(invocation: &Invocation, finding: &Finding, config: &Config, caller: Caller) -> Option<String> {
    if caller == Caller::Allow || finding.locked.is_some() {
        return None;
    }
    let outer = invocation.text_variable(OUTER_COMMAND)?;
    // `DUAL_ALLOW` is named only to a person at a terminal.
    let classes = match terminal() {
        Some(_) => classes_that_lift(invocation, finding, |attempt| judge(attempt, config, caller).guard),
        None => None,
    };
    let way = match classes {
        Some(classes) => format!("to let this through too, run: DUAL_ALLOW={} dual allow {outer}", classes.join(",")),
        None => format!(
            "the machine's owner can run this step at a terminal with: dual allow {}",
            shown(invocation, usize::MAX)
        ),
    };
    Some(format!("`dual allow` does not cover what its command calls; {way}"))
}

/// The assignment to `DUAL_ALLOW` that a command needs, whatever the variable holds now. `None` if the command needs
/// none, or if none would let it pass.
pub fn needed_override(invocation: &Invocation, config: &Config) -> Option<String> {
    let mut bare = invocation.clone();
    bare.environment.retain(|(name, _)| name != "DUAL_ALLOW");
    let judge = |attempt: &Invocation| judge(attempt, config, Caller::Explain).guard;
    let finding = judge(&bare).filter(|finding| finding.verdict >= Verdict::Confirm)?;
    Some(format!("DUAL_ALLOW={}", classes_that_lift(&bare, &finding, judge)?.join(",")))
}

/// The classes that `DUAL_ALLOW` must list for the command to pass, including those it lists already. `None` if no list
/// would let the command pass. `judge` gives the finding on the command under a changed environment.
fn classes_that_lift(
    invocation: &Invocation,
    finding: &Finding,
    judge: impl Fn(&Invocation) -> Option<Finding>,
) -> Option<Vec<&'static str>> {
    let mut classes: Vec<&str> = allowed(invocation).filter_map(Class::named).map(Class::name).collect();
    // The engine may have shown a class that the line's words do not.
    classes.extend(finding.class.map(Class::name).filter(|class| !classes.contains(class)));
    loop {
        let mut attempt = invocation.clone();
        attempt.environment.insert(0, ("DUAL_ALLOW".into(), classes.join(",").into()));
        match judge(&attempt).filter(|finding| finding.verdict >= Verdict::Confirm) {
            Some(finding) => classes.push(finding.class.map(Class::name).filter(|class| !classes.contains(class))?),
            None => return Some(classes),
        }
    }
}

/// The command line with its secrets masked, cut to `most` words.
fn shown(invocation: &Invocation, most: usize) -> String {
    let mut words = secrets::mask(&[&[invocation.name().into()], invocation.arguments()].concat());
    if words.len() > most {
        words.truncate(most);
        words.push("...".into());
    }
    report::command_line(&words)
}

/// The terminal, or `None` if nobody can be asked there. A terminal in raw mode belongs to another program, such as a
/// coding agent.
fn terminal() -> Option<File> {
    let terminal =
        File::options().read(true).write(true).open("/dev/tty").ok().filter(|terminal| in_foreground(terminal))?;
    tcgetattr(&terminal).ok().filter(|modes| modes.local_modes.contains(LocalModes::ICANON))?;
    Some(terminal)
}

fn ask(question: &str) -> Answer {
    let Some(mut terminal) = terminal() else { return Answer::Unavailable };
    let mut line = [0; 4096];
    match terminal.write_all(printable(question).as_bytes()).and_then(|()| terminal.read(&mut line)) {
        Ok(count) => answer(&line[..count]),
        Err(_) => Answer::Unavailable,
    }
}

fn answer(line: &[u8]) -> Answer {
    match &line.trim_ascii().to_ascii_lowercase()[..] {
        b"y" | b"yes" => Answer::Yes,
        _ => Answer::No,
    }
}

#[cfg(test)]
mod tests;
