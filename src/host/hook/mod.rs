//! Applies the policy to a coding agent's shell command before it runs. This catches what no shim would see, such as
//! `/usr/bin/docker rm`.
//!
//! `syntax` parses the command, `walk` lists what it may do, and `checks` judges that list. All of this
//! happens in a child process, because an agent runs the command if the hook crashes or hangs.

mod checks;
mod child;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guarded;
mod paths;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod walk;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use self::checks::{Checks, Refusal, own_files};
use self::walk::{Start, Unread};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{Failure, REFUSED};
use crate::host::agents::reply;
use crate::host::config::Config;
use crate::host::policy::Class;
use crate::host::state::Home;
use crate::host::state::audit::{self, AuditEntry};

const MAX_BYTES: usize = 1 << 20;
/// An agent runs the command if the hook times out, so dual must give up before the agent does.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The most guarded names from one command that go into the audit log.
const MAX_SHOWN_WORDS: usize = 64;

/// Returns the reason to refuse the command, or `None` if it may run. A refusal is written to the audit log.
pub fn review(command: &str, invocation: &Invocation, config: &Config) -> Option<Failure> {
    let refusal = isolated(command, TIMEOUT, || refusal(command, invocation, config))?;
    if refusal.rule == checks::activation::NOTE {
        reply::tell(&refusal.message);
        return None;
    }
    Some(audited(refusal, command, invocation, &config.home))
}

/// Returns the reason to refuse a file tool's change to these files, or `None` if it may be made.
pub fn review_write(paths: &[String], invocation: &Invocation, home: &Home) -> Option<Failure> {
    let (own, directory) = (own_files::places(home), invocation.directory.as_deref().unwrap_or(Path::new("/")));
    let refusal = paths.iter().find_map(|path| own_files::by_file_tool(&own, directory, path))?;
    Some(audited(refusal, "", invocation, home))
}

fn audited(refusal: Refusal, command: &str, invocation: &Invocation, home: &Home) -> Failure {
    let Refusal { message, hint, argv, class, classes, rule } = refusal;
    let mut argv: Vec<OsString> = argv.into_iter().map(Into::into).collect();
    if argv.is_empty() {
        // Log only the guarded names, because any other word of a script may be a secret.
        let names = guarded::guarded_names(command).into_iter().take(MAX_SHOWN_WORDS);
        argv = ["..."].into_iter().chain(names).map(Into::into).collect();
    }
    let class = class.as_deref().and_then(Class::named);
    let entry = AuditEntry { classes, ..AuditEntry::new("block", &invocation.with_argv(argv), class, rule, "hook") };
    // The command is refused even if the log cannot be written.
    audit::append(home, &entry).or_log("write the audit log");
    Failure { hint, ..Failure::new(message).code(REFUSED) }
}

/// Runs `read` in a child process. If the child gives no answer, the command counts as unreadable.
fn isolated(command: &str, timeout: Duration, read: impl FnOnce() -> Option<Refusal>) -> Option<Refusal> {
    child::run(timeout, read).unwrap_or_else(|error| unreadable(command, &error.to_string()))
}

fn refusal(command: &str, invocation: &Invocation, config: &Config) -> Option<Refusal> {
    if command.len() > MAX_BYTES {
        return unreadable(command, "it is over 1 MiB");
    }
    let start = start(invocation, config);
    let analysis = walk::analyse(command, &start);
    let checks = Checks { invocation, config, start: &start };
    let refusal = analysis.found.iter().find_map(|found| checks.refusal(found));
    let refusal = refusal.or_else(|| checks.whole_line(command, &analysis.found)).or_else(|| match analysis.unread? {
        Unread::Invalid => unreadable(command, "it is not valid shell, or it nests too deeply"),
        Unread::TooLarge => unreadable(command, "it takes too much work, or it nests too deeply"),
        Unread::Generated => if_guarded(
            command,
            "would run text that is not known until a program makes it",
            "run the step that makes the text by itself, and then write out the commands",
        ),
    });
    // This comes last, because it may give a note in place of a refusal.
    refusal.or_else(|| checks.activation(command, &analysis.found))
}

fn unreadable(command: &str, why: &str) -> Option<Refusal> {
    if_guarded(command, &format!("cannot be read: {why}"), "write it as simpler, separate commands")
}

/// The one rule for whatever the hook cannot read: the command is refused if it mentions something guarded.
fn if_guarded(command: &str, problem: &str, hint: &str) -> Option<Refusal> {
    if !guarded::mentions_guarded(command) {
        return None;
    }
    let message = format!("blocked a command that mentions a container tool or dual, and {problem}");
    Some(Refusal::new("unreadable command", message, hint))
}

/// The state that the walk starts from. The agent's shell may have other variables than the hook has, so only those
/// that name a user or a place are taken as known.
fn start(invocation: &Invocation, config: &Config) -> Start {
    let text = |path: &Path| path.to_string_lossy().to_string();
    let inherited = ["HOME", "USER", "DOCKER_HOST"].into_iter();
    let mut variables: Vec<(&str, String)> =
        inherited.filter_map(|name| Some((name, invocation.text_variable(name)?.into()))).collect();
    variables.push(("DUAL_HOME", text(&config.home.root)));
    variables.extend(invocation.directory.as_deref().map(|directory| ("PWD", text(directory))));
    Start { variables, shims: text(&config.home.bin()), own_directories: own_files::places(&config.home) }
}
