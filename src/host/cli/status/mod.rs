//! `dual status`. It changes no container, and needs no trust.

mod facts;
mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

pub use facts::{Port, Status};

use self::facts::Problem;
use super::workspaces;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::host::config::Config;
use crate::host::state::{Home, files, user_home};

pub fn here(invocation: &Invocation, json: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let (home, root) = (&config.home, config.root(invocation)?);
    let status = Status::of(&root, home, invocation)?;
    if json {
        return print_json(&status);
    }
    report::answer(text::details(&status))?;
    let (heading, mut roots) = match status.problem {
        // Whoever asks outside a workspace wants to know what runs.
        Some(Problem::NoFile) => ("Workspaces", workspaces::in_use(home, invocation)?),
        _ => ("Other worktrees", workspaces::in_other_worktrees(home, &root)),
    };
    roots.remove(&root);
    let known = workspaces::recorded(home).chain(workspaces::with_published_ports(home)?);
    let gone: BTreeSet<PathBuf> = known.filter(|other| !roots.contains(other) && files::is_absent(other)).collect();
    let others = those_in_reach(roots, home, invocation);
    if !others.is_empty() {
        report::answer(format!("\n{heading}:\n{}", text::table(&others, user_home().ok().as_deref())))?;
    }
    // `git worktree remove` ends neither a worktree's servers nor its database.
    for root in gone {
        report::note(format!("{} is gone, but its containers are not; `dual prune` ends them", root.display()));
    }
    Ok(())
}

pub fn all(invocation: &Invocation, json: bool) -> Result<()> {
    let home = Home::locate(invocation)?;
    let roots = workspaces::in_use(&home, invocation)?;
    if json {
        // A script would not notice one that is left out.
        return print_json(&roots.iter().map(|root| Status::of(root, &home, invocation)).collect::<Result<Vec<_>>>()?);
    }
    if roots.is_empty() {
        return report::answer("no workspace has a container");
    }
    report::answer(text::table(&those_in_reach(roots, &home, invocation), user_home().ok().as_deref()))
}

/// Another worktree may be in a cluster that does not answer, which is no failure of this one's.
fn those_in_reach(roots: BTreeSet<PathBuf>, home: &Home, invocation: &Invocation) -> Vec<Status> {
    let status = |root: &PathBuf| {
        let warn = |failure: Failure| {
            report::warn(Failure { message: format!("{} is left out: {failure}", root.display()), ..failure });
        };
        Status::of(root, home, invocation).map_err(warn).ok()
    };
    roots.iter().filter_map(status).collect()
}

fn print_json(value: &impl Serialize) -> Result<()> {
    report::answer(serde_json::to_string_pretty(value).context("write the status")?)
}
