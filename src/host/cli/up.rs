//! `dual up`.

use super::servers;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Result;
use crate::host::config::{Config, Workspace};
use crate::host::run::servers::Scope;
use crate::host::run::{ignored_files, route};
use crate::host::state::audit;

pub fn run(invocation: &Invocation, rebuilds: bool) -> Result<()> {
    let config = ignored_files::copy_once(Config::load(invocation)?, invocation)?;
    let workspace = config.to_run_in(invocation)?;
    config.workspace.iter().for_each(Workspace::remember);
    if rebuilds {
        audit::record_command(&config.home, "rebuild", invocation, workspace.root.display().to_string());
    }
    let record = route::up_with_services(&workspace, invocation, rebuilds)?;
    config.link_virtualenv_tools(invocation);
    // An attached container is not replaced, so its servers would otherwise go on as they are.
    let ports = servers::start(&workspace, &record, Scope::All { restarts: rebuilds }, invocation)?;
    servers::print_urls(&workspace, &record, &[ports, servers::ports_of_stack(&workspace)?].concat())
}
