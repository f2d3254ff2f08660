//! The filter of `host_ports = "auto"` stops sudo, whose own message blames the container. So in a dev container, where
//! people expect sudo, a script in front of it gives the cause.

use std::path::{Path, PathBuf};

use super::Result;
use crate::common::model::record::Record;
use crate::common::proto::RUNTIME;
use crate::host::state::files;
use crate::host::state::workspace_dir::WorkspaceDir;

const NAME: &str = "sudo";
const SCRIPT: &str = r#"#!/bin/sh
if [ "$(id -u)" != 0 ] && grep -q '^NoNewPrivs:.1' /proc/self/status; then
    echo 'dual: sudo cannot work under `host_ports = "auto"`, except in the commands that set the container up' >&2
    echo 'hint: use `dual run --root`, or list the ports in .dual.toml, as in `host_ports = [5432]`' >&2
    exit 1
fi
exec /usr/bin/sudo "$@"
"#;

/// The directory for the container's PATH, if the script is needed.
pub fn wrapper_directory(record: &Record) -> Option<PathBuf> {
    let has_sudo = record.spec.remote_user.as_ref().is_some_and(|user| user.has_sudo);
    (has_sudo && record.monitors_calls() && record.spec.mounts_runtime())
        .then(|| Path::new(RUNTIME).join("run").join(NAME))
}

pub fn write_wrapper(dir: &WorkspaceDir, record: &Record) -> Result<()> {
    let directory = dir.shared().join(NAME);
    // The container can write here, and could make the directory a link to anywhere.
    if wrapper_directory(record).is_some() && !directory.is_symlink() {
        files::private_directory(&directory)?;
        files::write(&directory.join(NAME), SCRIPT.as_bytes(), 0o755)?;
    }
    Ok(())
}
