//! Gathers the facts for the choice of a command's workspace, and loads that workspace's rules.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Caller, UNROUTED, host_program};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::common::proto::is_in_container;
use crate::host::compose::{FILE_FLAGS, PROJECT_DIRECTORY_FLAGS, Project};
use crate::host::config::{Config, lookup};
use crate::host::policy::docker::Tool;
use crate::host::policy::docker::line::Line;
use crate::host::policy::which::{self, Asker, Choice, Machine, Question};
use crate::host::state::{Home, files, git, names};

/// The config of the workspace that the command means. `given` is that of the place where the command was given.
pub fn config_for(given: Config, call: &Invocation, caller: Caller) -> Result<Config> {
    let choice = choose(&given, call, caller);
    let config = config_elsewhere(&choice, &given, call, caller)?.unwrap_or(given);
    Ok(Config { choice, ..config })
}

/// As `config_for`, but `None` if the command means the workspace in which it was given.
pub fn config_if_elsewhere(given: &Config, call: &Invocation, caller: Caller) -> Result<Option<Config>> {
    let choice = choose(given, call, caller);
    Ok(config_elsewhere(&choice, given, call, caller)?.map(|config| Config { choice, ..config }))
}

fn choose(given: &Config, call: &Invocation, caller: Caller) -> Choice {
    let asker = match caller {
        Caller::Run => Asker::Run,
        Caller::Container => Asker::Container,
        _ if call.variable(UNROUTED).is_some() => Asker::Host,
        _ => Asker::Shim,
    };
    let missing = given.missing.as_ref().map(|missing| missing.root.as_path());
    let workspace = missing.or(given.workspace.as_ref().map(|workspace| workspace.root.as_path()));
    let machine = ThisMachine { home: &given.home, call, given };
    let choice = which::choose(&Question { call, workspace, asker }, &machine);
    // A shim in the container only guards. It can reach no other container, and the host judges its docker commands.
    if (choice.elsewhere.is_some() || choice.exception.is_some()) && is_in_container() {
        Choice::default()
    } else {
        choice
    }
}

fn config_elsewhere(choice: &Choice, given: &Config, call: &Invocation, caller: Caller) -> Result<Option<Config>> {
    let Some(elsewhere) = &choice.elsewhere else { return Ok(None) };
    let mut config = Config::load_at(&elsewhere.directory, call)?;
    // A container may ask only for what its own workspace was granted. So it keeps that workspace's blocks, and does
    // not get the engine's plain names by way of another workspace.
    if caller == Caller::Container {
        if given.docker_owner().is_some() && config.docker_owner().is_none() {
            let is_docker_in_sibling =
                Tool::named(call.name()).is_some() && git::is_sibling(&given.root(call)?, &elsewhere.directory);
            return if is_docker_in_sibling { Err(lacks_own_names(&elsewhere.directory)) } else { Ok(None) };
        }
        let blocks = given.policy.layers.iter().filter(|layer| layer.only_tightens);
        config.policy.layers.extend(blocks.map(|layer| layer.clone().without_own()));
    }
    Ok(Some(config))
}

fn lacks_own_names(directory: &Path) -> Failure {
    let message = format!("{} is in another checkout, and does not have `docker = \"own\"`", directory.display());
    Failure::new(message).hint("run this docker command there on the host")
}

struct ThisMachine<'a> {
    home: &'a Home,
    call: &'a Invocation,
    given: &'a Config,
}

impl Machine for ThisMachine<'_> {
    fn real(&self, path: &Path) -> Option<PathBuf> {
        // Most scripts are in the current directory, which is real already. That spares a system call for each parent.
        let path: PathBuf = path.components().collect();
        let is_here = path.file_name().is_some() && path.parent() == self.call.directory.as_deref();
        if is_here && !path.symlink_metadata().ok()?.is_symlink() {
            return Some(path);
        }
        path.canonicalize().ok()
    }

    fn is_directory(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn workspace(&self, path: &Path) -> Option<PathBuf> {
        let directory = if path.is_dir() { path } else { path.parent()? };
        if self.given.workspace.as_ref().is_some_and(|workspace| workspace.root == directory) {
            return Some(directory.into());
        }
        let there = Invocation { directory: Some(directory.into()), ..self.call.clone() };
        let found = lookup::above(directory, self.home, &there);
        found.missing.map(|missing| missing.root).or(found.workspace.map(|workspace| workspace.root))
    }

    fn checkout(&self, path: &Path) -> Option<PathBuf> {
        path.ancestors().find(|top| !files::is_absent(&top.join(".git"))).map(Into::into)
    }

    fn are_siblings(&self, one: &Path, other: &Path) -> bool {
        git::is_sibling(one, other)
    }

    fn compose_paths(&self, call: &Invocation) -> Vec<PathBuf> {
        let Some(line) = Tool::named(call.name()).and_then(|tool| Line::of_compose(tool, call.arguments())) else {
            return Vec::new();
        };
        let has_flag = [FILE_FLAGS, PROJECT_DIRECTORY_FLAGS, "--env-file"].iter().any(|it| line.value(it).is_some());
        let has_variable = ["COMPOSE_FILE", "COMPOSE_ENV_FILES"].iter().any(|name| call.variable(name).is_some());
        // Under `docker = "own"`, the line itself follows a `.env` that names another workspace's files.
        if !has_flag && !has_variable && self.given.docker_owner().is_some() {
            return Vec::new();
        }
        let project = Project::find(&line, call);
        if !has_flag && !has_variable && project.env_files.entry("COMPOSE_FILE").is_none() {
            return Vec::new();
        }
        [project.directory].into_iter().chain(project.files).filter(|path| path.is_absolute()).collect()
    }

    fn is_host_program(&self, argv: &[OsString], directory: &Path, workspace: &Path) -> bool {
        let outermost = self.given.outermost.as_deref().filter(|outermost| workspace.starts_with(outermost));
        host_program::is_called(argv, directory, outermost.unwrap_or(workspace))
    }

    fn is_name_of_other(&self, name: &str, workspace: &Path) -> bool {
        // If the names cannot be read, the router on the host says so.
        names::all(self.home).map_or(true, |all| {
            all.iter().any(|given| given.name == name && given.root(self.home).as_deref() != Some(workspace))
        })
    }
}
