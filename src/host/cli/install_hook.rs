//! `dual hook --install`: installs the hook for every coding agent that is there.

use super::{hook, shim};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::agents::settings::{self, State};
use crate::host::agents::{self, Agent};
use crate::host::state::Home;

/// A file that cannot be changed does not stop the others.
pub fn for_all(invocation: &Invocation) -> Result<()> {
    shim::installed(&Home::locate(invocation)?)?;
    let present: Vec<&Agent> =
        agents::ALL.into_iter().filter(|agent| settings::is_present(agent, invocation)).collect();
    if present.is_empty() {
        let names = agents::ALL.map(|agent| agent.name).join(", ");
        report::note("found no coding agent in HOME or on PATH, so the hook was not installed");
        report::note(format!("to install it all the same, run `dual hook AGENT --install` with one of {names}"));
    }
    let install = |agent: &Agent| hook::install(invocation, agent, None).err().map(|failure| (agent.title, failure));
    let (titles, failures): (Vec<&str>, Vec<Failure>) = present.into_iter().filter_map(install).unzip();
    if failures.is_empty() {
        return Ok(());
    }
    failures.iter().for_each(Failure::print);
    Err(Failure::new(format!("the installation failed for {}", titles.join(", ")))
        .hint("fix the files named above, then run `dual hook --install` again"))
}

/// Names the agents that are there and lack the current hook, both in their own file and in any that the user chose.
pub fn suggest(home: &Home, invocation: &Invocation) {
    let lacks_hook = |agent: &&Agent| {
        let files = settings::remembered_files(home).into_iter().chain(agent.user_file(invocation));
        let mut states = files.flat_map(|file| settings::state(agent, &file, home, invocation));
        settings::is_present(agent, invocation) && states.all(|state| matches!(state, State::Absent | State::Outdated))
    };
    let titles: Vec<&str> = agents::ALL.into_iter().filter(lacks_hook).map(|agent| agent.title).collect();
    if !titles.is_empty() {
        report::note(format!("to add or update dual's hook in {}, run: dual hook --install", titles.join(", ")));
    }
}
