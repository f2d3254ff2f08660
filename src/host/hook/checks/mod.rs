//! Judges each action that the walk found in a command.

pub mod activation;
mod changes;
mod commands;
mod compose;
mod elsewhere;
mod engine;
mod kills;
mod neighbours;
pub mod own_files;
mod requests;
mod searches;
mod subcommands;
mod trust;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::text::shown;
use super::walk::{Found, Run, Start};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::config::Config;
use crate::host::guard::{Caller, enforce, judge, volumes};
use crate::host::policy::api::Target;
use crate::host::policy::{Class, Finding, Verdict};

const ASK_THE_OWNER: &str = "say what you need done, and why; the machine's owner can do it at a terminal";

/// Why a command must not run, and the fields for the audit log.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Refusal {
    pub message: String,
    pub hint: Option<String>,
    /// The program that was refused, with its arguments. Empty where the shell itself would do the harm.
    pub argv: Vec<String>,
    pub class: Option<String>,
    pub classes: Vec<String>,
    pub rule: String,
}

impl Refusal {
    pub fn new(rule: &str, message: impl Into<String>, hint: &str) -> Self {
        Self { message: message.into(), hint: Some(hint.into()), rule: rule.into(), ..Self::default() }
    }

    /// Names the run for the audit log, unless a program is named already.
    fn of(mut self, run: &Run) -> Self {
        if self.argv.is_empty() {
            self.argv = run.argv.iter().map(|word| shown(word)).collect();
        }
        self
    }

    fn by_policy(call: &Invocation, finding: &Finding, why: Option<&str>) -> Self {
        let Failure { message, hint, .. } = enforce::blocked(call, finding, why);
        let argv = call.argv.iter().map(|word| word.to_string_lossy().into()).collect();
        let name = |class: &Class| class.name().to_string();
        let (class, classes) = (finding.class.as_ref().map(name), finding.classes.iter().map(name).collect());
        Self { message, hint, argv, class, classes, rule: finding.source() }
    }

    fn lifts_the_guard() -> Self {
        Self::new(
            "an agent cannot lift the guard",
            "blocked an attempt to lift the guard, which only the machine's owner may do",
            "say what you need run, and why; the owner can run it with `dual allow`",
        )
    }
}

pub struct Checks<'a> {
    pub invocation: &'a Invocation,
    pub config: &'a Config,
    pub start: &'a Start,
}

impl Checks<'_> {
    pub fn refusal(&self, found: &Found) -> Option<Refusal> {
        match found {
            Found::Override => Some(Refusal::lifts_the_guard()),
            Found::Write(path) => own_files::by_writing(&self.start.own_directories, path),
            Found::Run(run) => (self.command(run))
                .or_else(|| self.subcommand(run))
                .or_else(|| own_files::by_program(&self.start.own_directories, run))
                .or_else(|| own_files::by_patch(&self.start.own_directories, run))
                .or_else(|| self.requests(run))
                .or_else(|| self.engine(run, engine::class(run)?))
                .map(|refusal| refusal.of(run)),
        }
    }

    /// The checks for which a run's verdict depends on the rest of the line.
    pub fn whole_line(&self, command: &str, found: &[Found]) -> Option<Refusal> {
        let runs: Vec<&Run> = found.iter().filter_map(Found::run).collect();
        self.trust(command, found, &runs).or_else(|| self.kills(command, &runs))
    }

    fn engine(&self, run: &Run, class: Class) -> Option<Refusal> {
        let deletes_volumes = engine::deletes_volumes(run);
        let why =
            if deletes_volumes { "it deletes an engine's volumes" } else { "it stops the engine, and every container" };
        self.as_command(run, equivalent(class).into(), deletes_volumes, why)
    }

    fn requests(&self, run: &Run) -> Option<Refusal> {
        let engine = self.invocation.text_variable("DOCKER_HOST");
        requests::of(run, engine).into_iter().find_map(|request| {
            let target = Target::parse(request.target.split('#').next()?);
            let mut words: Vec<&str> = equivalent(target.class(&request.method)?).into();
            if target.removes_anonymous_volumes(&request.method) {
                words.insert(1, "-v");
            }
            let as_shown = Target::parse(&shown(&request.target));
            words.extend(as_shown.container());
            let why = "it sends that request straight to the engine";
            self.as_command(run, words, target.deletes_volumes(&request.method), why)
        })
    }

    /// Judges a run of another program as the docker command that has the same effect. No shim sees that program, so a
    /// class that would be confirmed or redirected is refused.
    fn as_command(&self, run: &Run, words: Vec<&str>, deletes_volumes: bool, why: &str) -> Option<Refusal> {
        let docker = self.invocation.with_argv(["docker"].into_iter().chain(words).map(OsString::from).collect());
        let decision = if deletes_volumes {
            volumes::judge_as_data(&docker, self.config, Caller::Hook, why.into())
        } else {
            self.with_engines_answer(run, &docker, judge(&docker, self.config, Caller::Hook))
        };
        let finding = decision.guard.filter(|finding| finding.verdict > Verdict::Lifted)?;
        let call = self.invocation.with_argv(run.argv.iter().map(|word| shown(word).into()).collect());
        let why = Some(why).filter(|why| finding.reason.as_deref() != Some(why));
        Some(Refusal { hint: Some(ASK_THE_OWNER.into()), ..Refusal::by_policy(&call, &finding, why) })
    }
}

/// The arguments of a docker command of that class.
fn equivalent(class: Class) -> &'static [&'static str] {
    match class {
        Class::Stop => &["stop", "--"],
        Class::Remove => &["rm", "--"],
        Class::Down => &["compose", "down"],
        Class::Prune => &["system", "prune"],
        Class::Build => &["build", "."],
        Class::Volumes => &["compose", "up", "--yes", "--remove-orphans=false"],
    }
}
