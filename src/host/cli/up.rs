//! `dual up`.

use crate::common::model::invocation::Invocation;
use crate::common::model::report::Result;
use crate::host::config::{Config, Workspace};
use crate::host::run::{ignored_files, route};
use crate::host::state::audit;

pub fn run(invocation: &Invocation, rebuilds: bool) -> Result<()> {
    let config = ignored_files::copy_once(Config::load(invocation)?, invocation)?;
    let workspace = config.to_run_in(invocation)?;
    config.workspace.iter().for_each(Workspace::remember);
    if rebuilds {
        audit::record_command(&config.home, "rebuild", invocation, workspace.root.display().to_string());
    }
    route::up(&workspace, invocation, rebuilds)?;
    config.link_virtualenv_tools(invocation);
    Ok(())
}
