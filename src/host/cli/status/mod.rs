//! `dual status`. It changes no container, and needs no trust.

mod facts;
mod servers;
mod text;
mod usage;

use serde::Serialize;

pub use facts::{Port, Status};

use self::facts::Problem;
use super::workspaces::{self, Known, Survey};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::host::config::Config;
use crate::host::state::{Home, user_home};

pub fn here(invocation: &Invocation, json: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let (home, survey) = (&config.home, &mut Survey::default());
    let own = Known::at(home, &config.root(invocation)?)?;
    let status = Status::of_known(&own, home, survey, invocation)?;
    if json {
        return print_json(&status);
    }
    report::answer(text::details(&status))?;
    let (heading, mut others) = match status.problem {
        // Whoever asks outside a workspace wants to know what runs.
        Some(Problem::NoFile) => ("Workspaces", survey.in_use(home, invocation)?),
        _ => ("Other worktrees", workspaces::in_other_worktrees(home, &own)?),
    };
    others.retain(|other| other.dir.id != own.dir.id);
    let statuses = those_in_reach(&others, home, survey, invocation);
    if !statuses.is_empty() {
        report::answer(format!("\n{heading}:\n{}", text::table(&statuses, user_home().ok().as_deref())))?;
    }
    // Nothing of a missing checkout's ends by itself, nor anything of a removed worktree's that had no daemon.
    for gone in workspaces::all(home)?.into_iter().filter(Known::is_gone) {
        let has_containers = gone.dir.record().is_some() || gone.dir.publisher_marker().exists();
        if has_containers && others.iter().all(|listed| listed.dir.id != gone.dir.id) {
            let root = gone.identity.root.display();
            report::note(format!("{root} is gone, but its containers are not; `dual prune` ends them"));
        }
    }
    Ok(())
}

pub fn all(invocation: &Invocation, json: bool) -> Result<()> {
    let (home, survey) = (&Config::load(invocation)?.home, &mut Survey::default());
    let in_use = survey.in_use(home, invocation)?;
    if json {
        // A script would not notice a workspace that is left out, so here any failure is the command's.
        let statuses = in_use.iter().map(|known| Status::of_known(known, home, survey, invocation));
        return print_json(&statuses.collect::<Result<Vec<Status>>>()?);
    }
    if in_use.is_empty() {
        return report::answer("no workspace has a container");
    }
    report::answer(text::table(&those_in_reach(&in_use, home, survey, invocation), user_home().ok().as_deref()))
}

/// Another worktree may be in a cluster that does not answer, and that is no failure of this command.
fn those_in_reach(all: &[Known], home: &Home, survey: &mut Survey, invocation: &Invocation) -> Vec<Status> {
    let mut statuses: Vec<Status> = Vec::new();
    for known in all {
        match Status::of_known(known, home, survey, invocation) {
            Ok(status) => statuses.push(status),
            Err(failure) => {
                let message = format!("{} is left out: {failure}", known.identity.root.display());
                report::warn(Failure { message, ..failure });
            }
        }
    }
    statuses
}

fn print_json(value: &impl Serialize) -> Result<()> {
    report::answer(serde_json::to_string_pretty(value).context("write the status")?)
}
