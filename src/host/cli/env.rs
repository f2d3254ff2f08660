//! `dual env`: prints shell code that puts the shims first on PATH and sets `DOCKER_BIN`.

use std::path::{Path, PathBuf};

use super::Shell;
use super::shell_code::{export, utf8};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Result, quote};
use crate::host::run::docker_bin;
use crate::host::state::Home;

/// `bin` has the shims, or in a container the stubs that stand for them.
pub fn run(invocation: &Invocation, bin: PathBuf, shell: Shell) -> Result<()> {
    let others = invocation.search_path().into_iter().filter(|entry| *entry != bin);
    let path: Vec<String> = [bin.clone()].into_iter().chain(others).map(utf8).collect::<Result<_>>()?;
    let docker = docker_bin(invocation, &bin)?;
    report::answer(format!("{}\n{}", export(shell, "PATH", &path), export(shell, "DOCKER_BIN", &[docker])))
}

/// Like `dual env`, for a file that is sourced later. The script keeps the shims first on whatever PATH the shell then has.
pub fn session_script(invocation: &Invocation) -> Result<String> {
    let home = Home::locate(invocation)?;
    let (script, docker) = (quote(&utf8(home.agent_script())?), quote(&docker_bin(invocation, &home.bin())?));
    Ok(format!("if [ -f {script} ]; then . {script}; fi\nexport DOCKER_BIN={docker}\n"))
}

/// The caller's value stays, unless it is a directory, which no script can run.
fn docker_bin(invocation: &Invocation, bin: &Path) -> Result<String> {
    match invocation.variable(docker_bin::VARIABLE) {
        Some(named) if !docker_bin::is_directory(invocation) => utf8(named.into()),
        _ => utf8(bin.join("docker")),
    }
}
