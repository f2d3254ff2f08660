//! `dual status`. It changes no container, and needs no trust.

mod facts;
mod text;

pub use facts::Status;

use super::workspaces;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Result};
use crate::host::config::Config;

pub fn run(invocation: &Invocation, all: bool, json: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let roots = if all { workspaces::in_use(&config.home, invocation)? } else { [config.root(invocation)?].into() };
    let statuses: Vec<Status> =
        roots.iter().map(|root| Status::of(root, &config.home, invocation)).collect::<Result<_>>()?;
    match (json, all) {
        (true, true) => report::answer(serde_json::to_string_pretty(&statuses).context("write the status")?),
        (true, false) => report::answer(serde_json::to_string_pretty(&statuses[0]).context("write the status")?),
        _ if statuses.is_empty() => report::answer("no workspace has a container"),
        _ => report::answer(statuses.iter().map(text::details).collect::<Vec<String>>().join("\n\n")),
    }
}
