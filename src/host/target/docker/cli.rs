//! Runs the engine's own tools, for what its API does not do.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Engine;
use crate::common::model::invocation::Invocation;
use crate::host::state::programs;
use crate::host::target::{Result, TargetError};

/// The real docker, or podman for Podman's socket.
pub fn command(engine: &Engine, invocation: &Invocation) -> Result<Command> {
    let find = |tool: &str| programs::real(tool.as_ref(), invocation).next();
    let is_podman = engine.connector.is_podman.load(std::sync::atomic::Ordering::Relaxed);
    match (find("podman").filter(|_| is_podman), find("docker")) {
        (Some(podman), _) => {
            let mut command = aimed_at(engine, &podman);
            command.args(["--url", engine.address()]);
            Ok(command)
        }
        (None, Some(docker)) => Ok(aimed_at(engine, &docker)),
        (None, None) => Err(TargetError::NoCli("building the image".into())),
    }
}

/// It runs outside the workspace, so that nothing it calls is routed back here.
pub fn aimed_at(engine: &Engine, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env_remove("PWD").stdin(Stdio::null());
    if engine.connector.endpoint.is_guessed {
        command.env("DOCKER_HOST", engine.address());
    }
    command
}

/// On stderr, as stdout belongs to the caller's command.
pub fn show_output(command: &mut Command) -> Result<()> {
    let stderr = std::io::stderr();
    command.stdout(stderr.as_fd().try_clone_to_owned().map_err(TargetError::io("show the build"))?);
    if !stderr.is_terminal() {
        command.env("BUILDKIT_PROGRESS", "plain");
    }
    Ok(())
}
