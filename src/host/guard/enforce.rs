//! Acts on the guard's finding: blocks, asks, or lets through, and puts it on the record.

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
use crate::host::state::audit::{self, Entry};

const SHOWN_WORDS: usize = 24;
/// The line that `dual allow` was given, for the shims that it calls. It changes their hint, and lifts nothing.
pub const OUTER_COMMAND: &str = "DUAL_OUTER_COMMAND";

pub enum Passage<'a> {
    Through,
    /// To this program, with the same arguments.
    To(&'a str),
}

pub fn pass<'a>(
    decision: &'a Decision,
    invocation: &Invocation,
    config: &Config,
    caller: Caller,
) -> Result<Passage<'a>> {
    let Some(finding) = &decision.guard else { return Ok(Passage::Through) };
    let is_lifted = match finding.verdict {
        Verdict::Redirect(_) => finding.volumes == Some(Verdict::Lifted),
        _ => finding.verdict == Verdict::Lifted,
    };
    let via = match caller {
        Caller::Allow => "dual allow",
        _ if is_lifted => "DUAL_ALLOW",
        _ => "shim",
    };
    let record = |event: &str| audit::append(&config.home, &Entry::of_finding(event, invocation, finding, via));
    let note = |event: &str| record(event).unwrap_or_else(report::warn);
    let refuse = |event: &str, why: Option<&str>| {
        note(event);
        let failure = blocked(invocation, finding, why);
        Err(Failure { hint: hint_under_allow(invocation, finding, config, caller).or(failure.hint), ..failure })
    };

    if finding.verdict == Verdict::Confirm || is_lifted && caller == Caller::Allow {
        let needs = finding.needs().map(|needs| format!("; {needs}")).unwrap_or_default();
        match ask(&format!("dual: run `{}`? ({}{needs}) [y/N] ", shown(invocation, usize::MAX), finding.source())) {
            Some(true) => {}
            Some(false) => {
                return refuse("decline", Some("the answer was not yes"))
                    .map_err(|failure| Failure { hint: None, ..failure });
            }
            None => return refuse("block", Some("it needs a yes, and there is no terminal to ask on")),
        }
    }
    // An override is allowed on the record, or not at all.
    if is_lifted {
        record("override").map_err(|failure| {
            blocked(invocation, finding, Some(&failure.to_string()))
                .hint("a block is lifted only on the record, so make the log writable")
        })?;
    }
    match &finding.verdict {
        Verdict::Allow | Verdict::Lifted => {}
        Verdict::Block => {
            let mistaken = allowed(invocation).find(|word| Class::named(word).is_none());
            let classes = Class::NAMES.join(", ");
            let why = mistaken.map(|word| format!("DUAL_ALLOW has `{word}`, which is not one of {classes}"));
            return refuse("block", why.as_deref());
        }
        Verdict::Confirm => note("confirm"),
        Verdict::Redirect(target) => {
            note("redirect");
            return Ok(Passage::To(target));
        }
    }
    Ok(Passage::Through)
}

pub const ALLOW_HINT: &str = "if this is meant, the machine's owner can run it at a terminal with `dual allow`";

/// It names the one way that needs a person, and no other. `why` follows the finding's own reason.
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

/// `dual allow` does not reach what its command calls, so the usual hint would send the user round in a circle.
fn hint_under_allow(invocation: &Invocation, finding: &Finding, config: &Config, caller: Caller) -> Option<String> {
    let is_nested = caller != Caller::Allow && finding.locked.is_none();
    let outer = invocation.text_variable(OUTER_COMMAND).filter(|_| is_nested)?;
    // Without a person at the terminal, the hint again names only the way that needs one.
    let way = match terminal().and_then(|_| classes_that_lift(invocation, finding, config, caller)) {
        Some(classes) => format!("to let this through too, run: DUAL_ALLOW={} dual allow {outer}", classes.join(",")),
        None => format!(
            "the machine's owner can run this step at a terminal with: dual allow {}",
            shown(invocation, usize::MAX)
        ),
    };
    Some(format!("`dual allow` does not cover what its command calls; {way}"))
}

/// What `DUAL_ALLOW` must hold for the command to pass, with what it holds already. `None` if nothing will do.
fn classes_that_lift(
    invocation: &Invocation,
    finding: &Finding,
    config: &Config,
    caller: Caller,
) -> Option<Vec<&'static str>> {
    let mut classes: Vec<&str> = allowed(invocation).filter_map(Class::named).map(Class::name).collect();
    // The engine may have shown a class that the line's words do not.
    classes.extend(finding.class.map(Class::name).filter(|class| !classes.contains(class)));
    loop {
        let mut attempt = invocation.clone();
        attempt.environment.insert(0, ("DUAL_ALLOW".into(), classes.join(",").into()));
        match judge(&attempt, config, caller).guard.filter(|finding| finding.verdict >= Verdict::Confirm) {
            Some(finding) => classes.push(finding.class.map(Class::name).filter(|class| !classes.contains(class))?),
            None => return Some(classes),
        }
    }
}

fn shown(invocation: &Invocation, most: usize) -> String {
    let mut words = secrets::mask(&[&[invocation.name().into()], invocation.arguments()].concat());
    if words.len() > most {
        words.truncate(most);
        words.push("...".into());
    }
    report::command_line(&words)
}

/// `None` if nobody can be asked. A terminal in raw mode is some other program's, such as an agent's.
fn terminal() -> Option<File> {
    let terminal =
        File::options().read(true).write(true).open("/dev/tty").ok().filter(|terminal| in_foreground(terminal))?;
    tcgetattr(&terminal).ok().filter(|modes| modes.local_modes.contains(LocalModes::ICANON))?;
    Some(terminal)
}

fn ask(question: &str) -> Option<bool> {
    let mut terminal = terminal()?;
    terminal.write_all(printable(question).as_bytes()).ok()?;
    let mut line = [0; 4096];
    let count = terminal.read(&mut line).ok()?;
    Some(matches!(&line[..count].trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
}
