//! Applies the policy to a coding agent's shell command, for the calls that no shim would see.

pub mod agents;
mod heredocs;
mod script;
#[cfg(test)]
mod tests;
mod words;
mod wrappers;

use std::ffi::OsString;
use std::sync::mpsc;
use std::time::Duration;

use self::script::{Found, Run};
use self::words::{LOOSE, UNKNOWN};
use crate::config::Config;
use crate::invocation::Invocation;
use crate::policy::docker::Tool;
use crate::policy::{Finding, Gate};
use crate::report::Failure;
use crate::shim::{Caller, gate, judge};
use crate::store::audit::{self, Entry};

const MAX_BYTES: usize = 1 << 20;
/// The agent runs a command whose hook timed out, so we must give up first.
const PATIENCE: Duration = Duration::from_secs(3);
/// Only the part that is used takes memory. Nesting is limited to what fits in it.
const STACK: usize = 512 << 20;

/// Why the command must not run, if it must not. A refusal goes on the record.
pub fn review(command: &str, invocation: &Invocation, config: &Config) -> Option<Failure> {
    let (failure, entry) = refusal(command, invocation, config)?;
    // The refusal stands whether or not it can be written down.
    let _ = audit::append(&config.home, &entry);
    Some(failure)
}

fn refusal(command: &str, invocation: &Invocation, config: &Config) -> Option<(Failure, Entry)> {
    let refuse = |rule: &str, message: &str, hint: &str| {
        let words = invocation.with_argv(command.split_whitespace().take(64).map(Into::into).collect());
        Some((Failure::new(message).hint(hint), Entry::new("block", &words, None, rule.into(), "hook")))
    };
    let Some(found) = analyse(command) else {
        let mut guarded = Tool::NAMES.into_iter().chain(["DOCKER_BIN", "DUAL_ALLOW"]);
        guarded.find(|name| command.contains(name))?;
        let message = "blocked a command that mentions a container tool, and is too large, too deep or not valid shell";
        return refuse("unreadable command", message, "write it as simpler, separate commands");
    };
    for found in found {
        let Found::Run(run) = found else {
            let message = "blocked an attempt to lift the guard, which only the machine's owner may do";
            return refuse(
                "an agent cannot lift the guard",
                message,
                "say what you need run, and why; the owner can run it with `dual allow`",
            );
        };
        if let Some((call, finding, why)) = objection(&run, invocation, config) {
            return Some((
                gate::blocked(&call, &finding, why),
                Entry::new("block", &call, finding.class, finding.source(), "hook"),
            ));
        }
    }
    None
}

/// `None` if the command cannot be read within the limits.
fn analyse(command: &str) -> Option<Vec<Found>> {
    let (sender, receiver) = mpsc::channel();
    let command = Some(command.to_string()).filter(|command| command.len() <= MAX_BYTES)?;
    std::thread::Builder::new().stack_size(STACK).spawn(move || sender.send(script::find_commands(&command))).ok()?;
    receiver.recv_timeout(PATIENCE).ok()?
}

fn objection(
    run: &Run,
    invocation: &Invocation,
    config: &Config,
) -> Option<(Invocation, Finding, Option<&'static str>)> {
    readings(run).into_iter().find_map(|argv| {
        let mut call = invocation.with_argv(argv);
        if let Some(value) = &run.remove_orphans {
            call.environment.insert(0, ("COMPOSE_REMOVE_ORPHANS".into(), value.into()));
        }
        let finding = judge(&call, config, Caller::Hook).guard?;
        let avoids_shims = run.context.avoids_shims && !crate::programs::is_dual(run.argv[0].as_ref());
        let why = match &finding.gate {
            Gate::Block => None,
            Gate::Confirm => Some("it needs a yes from the machine's owner"),
            Gate::Redirect(target) if avoids_shims && *target != run.argv[0] => {
                Some("this machine runs that with another tool, and this call would not be redirected")
            }
            _ => return None,
        };
        Some((call, finding, why))
    })
}

/// The command lines that it could turn out to be. Text that only the running shell knows is some
/// name. Outside quotes it may also be nothing, or several. Past the shims it may even be the verb.
fn readings(run: &Run) -> Vec<Vec<OsString>> {
    let is_only = |word: &String, mark: char| word.chars().eq([mark]);
    let is_literal_operand = |word: &String| !word.starts_with(['-', UNKNOWN, LOOSE]);
    let may_be_verb = |index: usize| {
        is_only(&run.argv[index], UNKNOWN)
            || is_only(&run.argv[index], LOOSE) && !run.argv[index..].iter().any(is_literal_operand)
    };
    let read = |verb: Option<&str>, vanishes: bool| -> Vec<OsString> {
        let kept =
            run.argv.iter().enumerate().filter(|&(index, word)| !(vanishes && index > 0 && is_only(word, LOOSE)));
        let filled = kept.map(|(index, word)| {
            verb.filter(|_| may_be_verb(index)).map_or_else(|| word.replace([UNKNOWN, LOOSE], "..."), String::from)
        });
        let more = run.argv.iter().any(|word| word.contains(LOOSE) && !is_only(word, LOOSE)).then(|| "...".into());
        filled.chain(more).map(OsString::from).collect()
    };
    let verbs = ["rm", "down"].into_iter().filter(|_| run.context.avoids_shims).map(|verb| read(Some(verb), false));
    let mut readings: Vec<Vec<OsString>> = [read(None, false), read(None, true)].into_iter().chain(verbs).collect();
    readings.dedup();
    readings
}
