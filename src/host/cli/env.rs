//! `dual env`: prints shell code that puts the shims first on PATH and sets `DOCKER_BIN`.

use std::path::{Path, PathBuf};

use super::Shell;
use super::shell_code::{export, path_script, utf8};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Result, quote};
use crate::host::state::Home;

pub fn run(invocation: &Invocation, shell: Shell) -> Result<()> {
    let bin = Home::locate(invocation)?.bin();
    let others = invocation.search_path().into_iter().filter(|entry| *entry != bin);
    let path: Vec<String> = [bin.clone()].into_iter().chain(others).map(utf8).collect::<Result<_>>()?;
    let docker = docker_bin(invocation, &bin)?;
    report::answer(format!("{}\n{}", export(shell, "PATH", &path), export(shell, "DOCKER_BIN", &[docker])))
}

/// Like `dual env`, for a file that is sourced later. The script changes whatever PATH the shell has at that time.
pub fn session_script(invocation: &Invocation) -> Result<String> {
    let bin = Home::locate(invocation)?.bin();
    let (path, docker) = (path_script(Shell::Sh, &bin)?, docker_bin(invocation, &bin)?);
    // Drop the header comment, which describes the file that `dual setup` writes.
    let path: String = path.split_inclusive('\n').skip_while(|line| line.starts_with('#')).collect();
    Ok(format!("{path}export DOCKER_BIN={}\n", quote(&docker)))
}

fn docker_bin(invocation: &Invocation, bin: &Path) -> Result<String> {
    utf8(invocation.variable("DOCKER_BIN").map_or(bin.join("docker"), PathBuf::from))
}
