//! Runs the engine's command-line tools, for work that its API does not do.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Engine;
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::report;
use crate::host::compose::role::{ComposeRole, Mode};
use crate::host::engine::EngineError;
use crate::host::state::{Home, files, programs};
use crate::host::target::{Result, Subject, TargetError};

/// A command that runs the real docker, or podman if the engine is Podman.
pub fn command(engine: &Engine, invocation: &Invocation) -> Result<Command> {
    let find = |tool: &str| programs::real(tool.as_ref(), invocation).next();
    if engine.client.is_podman()
        && let Some(podman) = find("podman")
    {
        let mut command = aimed_at(engine, &podman);
        command.args(["--url", engine.address()]);
        return Ok(command);
    }
    let docker = find("docker").ok_or_else(|| EngineError::NoCli("building the image".into()))?;
    Ok(aimed_at(engine, &docker))
}

/// A command that runs docker or compose with the workspace's own names, and without the guard.
pub fn with_own_names(engine: &Engine, workspace: Subject<'_>, mode: Mode, program: &[&str]) -> Command {
    let Subject { home, root, invocation, .. } = workspace;
    let mut command = aimed_at(engine, &programs::own_binary());
    command.arg0("dual").args(ComposeRole { root, mode }.arguments()).args(program).env("DUAL_HOME", &home.root);
    // Compose 1 builds by calling docker, and the shim would block that.
    command.env("PATH", host_path(home, root, invocation));
    command
}

/// The path of a script that does what `with_own_names` does, for a tool that calls docker or compose itself.
pub fn script_with_own_names(workspace: Subject<'_>, program: &str) -> Result<PathBuf> {
    let binary = std::env::current_exe().map_err(TargetError::io("find dual's own binary"))?;
    let role = ComposeRole { root: workspace.root, mode: Mode::Run }.arguments();
    let words = [&[binary.into()], &role[..], &[program.into()]].concat();
    let directory = workspace.dir.directory.join("own-names");
    files::private_directory(&directory)?;
    let script = format!("#!/bin/sh\nexec {} \"$@\"\n", report::command_line(&words));
    files::write(&directory.join(program), script.as_bytes(), 0o700)?;
    Ok(directory.join(program))
}

/// A command that uses this engine. It runs outside the workspace, so that nothing that it calls is routed back here.
pub fn aimed_at(engine: &Engine, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env_remove("PWD").stdin(Stdio::null());
    if engine.client.endpoint.is_unknown_to_cli {
        Invocation { engine: Some(engine.address().into()), ..Invocation::default() }.aim_at_engine(&mut command);
    }
    command
}

/// Sends the command's output to stderr, because stdout belongs to the caller's command.
pub fn show_output(command: &mut Command) -> Result<()> {
    let stderr = std::io::stderr();
    command.stdout(stderr.as_fd().try_clone_to_owned().map_err(TargetError::io("show the build"))?);
    if !stderr.is_terminal() {
        command.env("BUILDKIT_PROGRESS", "plain");
    }
    Ok(())
}

/// The PATH for programs that must run on the host while the container is being made. It has neither the shims nor the
/// directories that a routed command can write.
pub fn host_path(home: &Home, root: &Path, invocation: &Invocation) -> OsString {
    let is_kept = |entry: &PathBuf| {
        let is_in_workspace =
            entry.starts_with(root) && !invocation.path_variable("HOME").is_some_and(|home| home.starts_with(root));
        entry.is_absolute() && !is_in_workspace && inode(entry) != inode(&home.bin())
    };
    std::env::join_paths(invocation.search_path().into_iter().filter(is_kept)).unwrap_or_default()
}
