//! Checks which coding agents are installed, and whether each has dual's hook.

use std::path::{Path, PathBuf};

use super::Check;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::quote;
use crate::host::agents::settings::{self, State};
use crate::host::agents::{self, Agent};
use crate::host::config::Config;

/// Users' scripts look for this name in the JSON, so it must not change.
const NAME: &str = "hook";

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    let checks: Vec<Check> = agents::ALL.iter().filter_map(|agent| check(agent, config, invocation)).collect();
    if checks.is_empty() { vec![Check::ok(NAME, "not installed, and no coding agent is set up here")] } else { checks }
}

/// `None` if there is no sign of the agent.
fn check(agent: &Agent, config: &Config, invocation: &Invocation) -> Option<Check> {
    let title = agent.title;
    let install = format!("dual hook {} --install", agent.name);
    let state = |file: &Path| settings::state(agent, file, &config.home, invocation);
    let user_file = agent.user_file(invocation).ok();
    let root = config.root(invocation).ok();
    let project_files = root.iter().flat_map(|root| agent.project_files.iter().map(|file| root.join(file)));
    let files: Vec<PathBuf> = user_file.iter().cloned().chain(project_files).collect();

    let mut first_warning = None;
    for file in &files {
        let shown = file.display();
        let (detail, fix) = match state(file) {
            Ok(State::Absent) => continue,
            Ok(State::Current) => {
                let reminder = agent.next_step.map(|step| format!(". {step}")).unwrap_or_default();
                return Some(Check::ok(NAME, format!("installed in {shown}, for {title}{reminder}")));
            }
            Ok(State::Outdated) => {
                let option = format!(" --settings {}", quote(&file.to_string_lossy()));
                let option = if user_file.as_ref() == Some(file) { "" } else { &option };
                (format!("{title} has an outdated one in {shown}"), format!("run `{install}{option}`"))
            }
            Ok(State::Disabled) => {
                (format!("{title} has it in {shown}, which turns all hooks off"), "remove `disableAllHooks`".into())
            }
            Err(failure) => (
                format!("{title} may not have it: {}", failure.message),
                format!("{}; then run `{install}`", failure.hint.as_deref().unwrap_or("fix the file")),
            ),
        };
        first_warning.get_or_insert(Check::warn(NAME, detail, fix));
    }
    first_warning.or_else(|| {
        let has_hook = |file: &PathBuf| state(file).is_ok_and(|state| state != State::Absent);
        let detail = match settings::remembered_files(&config.home).into_iter().find(has_hook) {
            Some(file) => format!("{title} has it only in {}, which it may not read here", file.display()),
            None if settings::is_present(agent, invocation) => format!("{title} does not have it"),
            None => return None,
        };
        Some(Check::warn(NAME, detail, format!("run `{install}`")))
    })
}
