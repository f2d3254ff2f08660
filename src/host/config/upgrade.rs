//! Fills in what an earlier release did not store, before any command can change what it rests on.

use std::path::PathBuf;

use super::files::Files;
use super::records::trust_records;
use super::workspace::Workspace;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Result;
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::trust::Records;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, shims};

pub fn run(home: &Home, invocation: &Invocation) -> Result<()> {
    shims::upgrade(home)?;
    let records = WorkspaceDir::all(home).into_iter().filter_map(|dir| dir.record()).filter(|record| !record.is_bare);
    let with_container: Vec<PathBuf> = records.map(|record| record.spec.workspace).collect();
    for root in Records::all(home)?.into_iter().map(|(root, _)| root).chain(with_container.iter().cloned()) {
        if Files::at(&root).exist() {
            let workspace = Workspace::read(home, root.clone(), invocation);
            // Asking is what records the mounts that are in use.
            let _ = workspace.trusted(home);
            if with_container.contains(&root) {
                workspace.remember();
            }
        }
    }
    for root in with_container {
        let last = LastTrusted::of(home, &root);
        if let Some(text) = trust_records(home, &root).latest().filter(|_| !last.exists()) {
            last.save(&text)?;
        }
    }
    Ok(())
}
