//! Starts a routed command in the right directory, if the command names another workspace than the current one.

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::config::Config;
use crate::host::run::{Result, RunError};

/// Calls `route` with the command as that workspace's container is to get it.
pub fn start<T>(config: &Config, invocation: &Invocation, route: impl Fn(&Invocation) -> Result<T>) -> Result<T> {
    let Some(elsewhere) = &config.choice.elsewhere else { return route(invocation) };
    // The host serves the command's calls with this process's variables only while it is in that workspace.
    std::env::set_current_dir(&elsewhere.directory).or_log("enter the workspace");
    let outcome = match (route(&elsewhere.starts.first), &elsewhere.starts.if_not_mounted) {
        (Err(RunError::NotMounted(_) | RunError::NotMountedInAttached(_)), Some(moved)) => route(moved),
        (outcome, _) => outcome,
    };
    // An `auto` command goes on to the host, as it was typed.
    if let Err(RunError::NotInContainer(_)) = outcome {
        std::env::set_current_dir(invocation.working_directory()?).map_err(RunError::io("return to the directory"))?;
    }
    outcome
}
