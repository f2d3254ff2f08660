//! `dual hook AGENT`: answers a coding agent's event, or installs the hook.

use std::io::Write;
use std::path::PathBuf;

use super::{briefing, env, shim};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Result};
use crate::host::agents::event::{self, Event};
use crate::host::agents::settings::{self, Change};
use crate::host::agents::{Agent, CODEX, codex_shell, reply};
use crate::host::config::Config;
use crate::host::hook;
use crate::host::state::Home;

pub fn run(invocation: &Invocation, agent: &'static Agent) -> i32 {
    let event = event::read(std::io::stdin().lock());
    // A model that is not told so assumes that the steps before the denied one have run.
    let effect = match event {
        Ok(Event::Command { .. }) | Err(_) => "; none of the line ran",
        Ok(Event::Write { .. }) => "; nothing was written",
        Ok(_) => "",
    };
    reply::send(&agent.denial, effect, || handle(invocation, agent, event))
}

fn handle(invocation: &Invocation, agent: &'static Agent, event: Result<Event>) -> Result<()> {
    let event = event.map_err(|failure| match failure.hint {
        Some(_) => failure,
        None => failure
            .hint(format!("{} runs this command; `dual hook {} --install` sets that up", agent.title, agent.name)),
    })?;
    let within = |directories: &[PathBuf]| Invocation {
        directory: event::working_directory(invocation.directory.as_deref(), directories),
        ..invocation.clone()
    };
    match event {
        Event::Command { command, directories } => {
            let invocation = within(&directories);
            hook::review(&command, &invocation, &Config::load(&invocation)?).map_or(Ok(()), Err)
        }
        Event::Write { paths, directories } => {
            hook::review_write(&paths, &within(&directories), &Home::locate(invocation)?).map_or(Ok(()), Err)
        }
        Event::Start { fields, directories } => {
            // A failure must not keep the session from starting.
            if fields["hook_event_name"] == "SessionStart" {
                export_path(invocation).unwrap_or_else(report::warn);
            }
            briefing::send(agent, fields, within(&directories));
            Ok(())
        }
        Event::Other => Ok(()),
    }
}

/// Puts the shims on the agent's PATH. Claude Code sources the file that `CLAUDE_ENV_FILE` names before each command.
fn export_path(invocation: &Invocation) -> Result<()> {
    let Some(file) = invocation.variable("CLAUDE_ENV_FILE") else { return Ok(()) };
    let script = env::session_script(invocation)?;
    let opened = std::fs::File::options().create(true).append(true).open(file);
    opened.and_then(|mut file| write!(file, "\n{script}")).context(format_args!("write {}", file.display()))
}

pub fn install(invocation: &Invocation, agent: &Agent, file: Option<PathBuf>) -> Result<()> {
    // A file that the user names may be a project's, and then their own settings stay as they are.
    let (home, sets_up_codex) = (Home::locate(invocation)?, agent.name == CODEX.name && file.is_none());
    let file =
        std::path::absolute(file.map_or_else(|| agent.user_file(invocation), Ok)?).context("find the settings file")?;
    let outcome = match settings::install(agent, &file, shim::installed(&home)?)? {
        Change::Added => "was added to",
        Change::Updated => "was brought up to date in",
        Change::None => "is already in",
    };
    report::note(format!("the hook {outcome} {}", file.display()));
    agent.next_step.into_iter().for_each(report::note);
    if sets_up_codex {
        if let Some(config) = codex_shell::install(&home, invocation)? {
            report::note(format!("put the shims on the PATH of Codex's shells in {}", config.display()));
        }
        codex_shell::check(&home, invocation).unwrap_or_else(|failure| failure.print());
    }
    Ok(())
}
