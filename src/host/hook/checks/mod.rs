//! Judges what the walk found.

mod changes;
mod commands;
pub mod engine;
mod requests;
mod subcommands;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::paths::{self, Relation, file_name};
use super::text::{LOOSE, UNKNOWN, is_in, shown};
use super::walk::{Found, Run, Start};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::config::Config;
use crate::host::guard::{Caller, enforce, judge};
use crate::host::policy::api::Target;
use crate::host::policy::docker::Tool;
use crate::host::policy::{Class, Finding, Verdict};

/// Besides the container tools' own names.
const GUARDED_WORDS: &str = "dual_allow dual_home .dual /etc/dual containerd colima limactl rdctl orbctl orbstack \
    libpod :2375 :2376";
const ASK_THE_OWNER: &str = "say what you need done, and why; the machine's owner can do it at a terminal";

/// Why a command must not run, and what goes on the record.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub message: String,
    pub hint: Option<String>,
    /// The part that was refused. Empty where that is the command as a whole.
    pub argv: Vec<String>,
    pub class: Option<String>,
    pub rule: String,
}

impl Refusal {
    pub fn new(rule: &str, message: impl Into<String>, hint: &str) -> Self {
        Self { message: message.into(), hint: Some(hint.into()), argv: Vec::new(), class: None, rule: rule.into() }
    }

    fn by_policy(call: &Invocation, finding: &Finding, why: Option<&str>) -> Self {
        let Failure { message, hint, .. } = enforce::blocked(call, finding, why);
        let argv = call.argv.iter().map(|word| word.to_string_lossy().into()).collect();
        Self { message, hint, argv, class: finding.class.map(|class| class.name().into()), rule: finding.source() }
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
            Found::Write(path) => self.change(path, false),
            Found::Run(run) => (self.command(run))
                .or_else(|| self.subcommand(run))
                .or_else(|| self.changes(run))
                .or_else(|| self.requests(run))
                .or_else(|| self.engine_stop(run)),
        }
    }

    fn changes(&self, run: &Run) -> Option<Refusal> {
        changes::of(&run.argv).into_iter().find_map(|change| {
            // In one of dual's directories, an unknown path is most likely one of its files.
            let is_unknown = change.path.starts_with([UNKNOWN, LOOSE]) && !change.path.contains('/');
            let path = if is_unknown { format!("./{}", change.path) } else { change.path };
            self.change(&paths::resolve(&run.directory, &path), change.is_recursive)
        })
    }

    fn change(&self, path: &str, is_recursive: bool) -> Option<Refusal> {
        let own = self.start.own_directories.iter().find(|own| match paths::relation(path, own) {
            Relation::Inside => true,
            Relation::Holds => is_recursive,
            Relation::Apart => false,
        })?;
        let message = format!("blocked a change to {:.256}: dual keeps its shims and rules in {own}", shown(path));
        Some(Refusal::new("an agent cannot change dual's files", message, ASK_THE_OWNER))
    }

    fn engine_stop(&self, run: &Run) -> Option<Refusal> {
        engine::is_stop(run)
            .then(|| self.as_class(run, Class::Stop, None, "it stops the engine, and every container"))?
    }

    fn requests(&self, run: &Run) -> Option<Refusal> {
        let engine = self.invocation.text_variable("DOCKER_HOST");
        requests::of(run, engine).into_iter().find_map(|request| {
            let class = Target::parse(request.target.split('#').next()?).class(&request.method)?;
            let container = Target::parse(&shown(&request.target)).container().map(String::from);
            self.as_class(run, class, container.as_deref(), "it sends that request straight to the engine")
        })
    }

    /// Judges another program's run as the docker command that does the same. No shim can ask or redirect.
    fn as_class(&self, run: &Run, class: Class, container: Option<&str>, why: &str) -> Option<Refusal> {
        let verb: &[&str] = match class {
            Class::Stop => &["stop", "--"],
            Class::Remove => &["rm", "--"],
            Class::Down => &["compose", "down"],
            Class::Prune => &["system", "prune"],
            Class::Build => &["build", "."],
        };
        let equivalent = ["docker"].iter().chain(verb).copied().chain(container).map(OsString::from).collect();
        let finding = judge(&self.invocation.with_argv(equivalent), self.config, Caller::Hook).guard?;
        let call = self.invocation.with_argv(run.argv.iter().map(|word| shown(word).into()).collect());
        let refusal = Refusal { hint: Some(ASK_THE_OWNER.into()), ..Refusal::by_policy(&call, &finding, Some(why)) };
        (finding.verdict > Verdict::Lifted).then_some(refusal)
    }
}

/// Whether a check looks at what the program reads.
pub fn needs_input(argv: &[String]) -> bool {
    is_in(file_name(&argv[0]), "nc ncat netcat socat telnet osascript") || argv.iter().any(|word| word == "dial-stdio")
}

/// Whether the text names a container tool, an engine or dual's own things, in any case or quoting.
pub fn mentions_guarded(text: &str) -> bool {
    let text = text.replace(['\'', '"', '\\'], "").to_ascii_lowercase().replace("dockerfile", "");
    let mut words = Tool::NAMES.into_iter().chain(GUARDED_WORDS.split_whitespace());
    words.any(|word| text.contains(word))
        || ["dual down", "dual allow", "dual setup", "dual shim", "orb stop"].iter().any(|words| text.contains(words))
}
