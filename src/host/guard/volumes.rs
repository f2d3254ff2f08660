//! Guards the lines whose words do not show whether they delete data: `rm -v`, and those at which compose may ask
//! whether to delete a volume.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Caller, enforce, facts, judge_with};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Result};
use crate::host::config::Config;
use crate::host::policy::docker::line::Line;
use crate::host::policy::docker::{self, Tool};
use crate::host::policy::{Class, Decision, Facts, Verdict, api};

/// A line with `rm -v`. It has the class `volumes` if compose made one of its containers, which only the engine knows.
pub struct Removal<'a> {
    call: &'a Invocation,
    verb_index: usize,
    containers: Vec<String>,
    /// The program that would run the line.
    program: OsString,
}

/// Whether a removal would delete data, by the engine's inspection of its containers.
pub enum Answer {
    NoData,
    /// No container has data, but some of the containers do not exist.
    Absent,
    /// Why data may be lost.
    Data(String),
}

impl<'a> Removal<'a> {
    /// `None` for any other line, and where the engine's answer would change nothing.
    pub fn of(call: &'a Invocation, decision: &Decision, config: &Config, caller: Caller) -> Option<Self> {
        let finding =
            decision.guard.as_ref().filter(|found| found.verdict != Verdict::Block && found.volumes.is_none())?;
        let reading = docker::read(Tool::named(call.name())?, call.arguments(), false);
        let verb_index = reading.removal_with_volumes?;
        if judge_as_data(call, config, caller, String::new()).guard?.volumes == Some(Verdict::Allow) {
            return None;
        }
        let program: &OsStr = match &finding.verdict {
            Verdict::Redirect(target) => target.as_ref(),
            _ => call.name(),
        };
        Some(Self { call, verb_index, containers: reading.containers, program: program.into() })
    }

    /// Runs the line with `inspect` in place of its verb, so that the same engine answers. `find` gives the real
    /// program that a name stands for.
    pub fn ask(&self, find: fn(&OsStr, &Invocation) -> Option<PathBuf>) -> Answer {
        let unknown = |why: &str| Answer::Data(format!("dual cannot tell whether compose made the container: {why}"));
        let (front, rest) = self.call.arguments().split_at(self.verb_index);
        if rest.iter().any(|word| may_pick_engine(&word.to_string_lossy())) {
            return unknown("put the flags that pick an engine in front of the command");
        }
        let Some(program) = find(&self.program, self.call) else {
            return unknown("the program is not installed");
        };
        let mut command = Command::new(program);
        command.env_clear().envs(self.call.environment.iter().cloned()).stdin(Stdio::null());
        let output = match command.args(front).arg("inspect").args(&self.containers).output() {
            Ok(output) => output,
            Err(error) => return unknown(&error.to_string()),
        };
        let found: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if let Some(service) = found.iter().find(|container| api::has_service_volumes(container)) {
            let name = service["Name"].as_str().unwrap_or_default().trim_start_matches('/');
            return Answer::Data(format!("it would remove the anonymous volumes of {name}, which compose made"));
        }
        if output.status.success() {
            Answer::NoData
        } else if String::from_utf8_lossy(&output.stderr).to_lowercase().contains("no such object") {
            Answer::Absent
        } else {
            unknown("`inspect` failed")
        }
    }
}

/// The decision on a line that is known to delete data, for this reason.
pub fn judge_as_data(call: &Invocation, config: &Config, caller: Caller, why: String) -> Decision {
    judge_with(call, config, caller, Facts { deletes_volumes: Some(why), ..facts(call) })
}

/// Guards one of dual's own commands that has shown which data it is about to delete. That is the command's purpose, so
/// where the class `volumes` is blocked, it asks at the terminal as `dual allow` would.
pub fn confirm_deletion(invocation: &Invocation, config: &Config) -> Result<()> {
    let as_docker = invocation.with_argv(vec!["docker".into()]);
    let mut decision = judge_as_data(&as_docker, config, Caller::Shim, "it deletes data".into());
    if let Some(finding) = &mut decision.guard {
        finding.verdict = match finding.volumes.take() {
            Some(passing @ (Verdict::Allow | Verdict::Lifted)) => passing,
            Some(Verdict::Block) if finding.locked.is_some() => Verdict::Block,
            _ => Verdict::Confirm,
        };
    }
    enforce::pass(&decision, invocation, config, Caller::Shim).map(drop)
}

/// Whether the word is a flag that `rm` itself does not have. podman and nerdctl accept their global flags after the
/// verb too.
fn may_pick_engine(word: &str) -> bool {
    let flag = word.split_once('=').map_or(word, |(flag, _)| flag);
    match flag.strip_prefix("--") {
        Some(name) => !["", "force", "volumes", "link", "time"].contains(&name),
        None => flag.starts_with('-') && flag.contains(|c: char| c.is_alphabetic() && !"fvlt".contains(c)),
    }
}

/// Compose asks on its input whether to delete a volume whose definition has changed, so `yes | docker compose up`
/// would do what `up -y` does. Where compose has no other use for a pipe or a file, it gets no input, and keeps
/// the volume.
pub fn withhold_answers(call: &Invocation, decision: &Decision, config: &Config) -> Result<()> {
    let Some(line) = Tool::named(call.name()).and_then(|tool| Line::of_compose(tool, call.arguments())) else {
        return Ok(());
    };
    let variables = ["COMPOSE_FILE", "COMPOSE_ENV_FILES"].into_iter().filter_map(|name| call.text_variable(name));
    let mut files =
        line.flags.iter().map(|flag| flag.value.as_str()).chain(variables.flat_map(|list| list.split([':', ','])));
    let needs_input =
        line.verb() == "run" || files.any(|file| ["-", "/dev/stdin"].contains(&file) || file.ends_with("/fd/0"));
    let may_delete = decision.guard.as_ref().is_some_and(|finding| finding.volumes.is_some())
        || config.policy.allows(Class::Volumes);
    if !line.may_ask_about_volumes() || needs_input || may_delete || std::io::stdin().is_terminal() {
        return Ok(());
    }
    let nothing = std::fs::File::open("/dev/null").context("open /dev/null")?;
    rustix::stdio::dup2_stdin(&nothing).map_err(std::io::Error::from).context("close compose's input")
}
