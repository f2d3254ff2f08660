//! Runs compose as if it were typed in the workspace's directory.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::common::model::environment::Environment;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{Context, FAILED, Failure, REFUSED, Result, command_line};
use crate::host::compose::config::{self, ConfigError, Profiles};
use crate::host::compose::{Model, Project};
use crate::host::config::TrustedWorkspace;
use crate::host::policy::docker::line::Line;
use crate::host::run::{docker_bin, host, publisher};
use crate::host::state::copies::checkout_top;
use crate::host::state::git;
use crate::host::state::programs;
use crate::host::target::docker::labels::WORKING_DIRECTORY;
use crate::host::target::docker::{Engine, cli};

/// A way to call compose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    DockerPlugin,
    Standalone,
    Podman,
    PodmanCompose,
}

impl Program {
    /// The first choice comes first.
    const ALL: [Self; 4] = [Self::DockerPlugin, Self::Standalone, Self::Podman, Self::PodmanCompose];

    fn words(self) -> &'static [&'static str] {
        match self {
            Self::DockerPlugin => &["docker", "compose"],
            Self::Standalone => &["docker-compose"],
            Self::Podman => &["podman", "compose"],
            Self::PodmanCompose => &["podman-compose"],
        }
    }

    fn is_podmans(self) -> bool {
        matches!(self, Self::Podman | Self::PodmanCompose)
    }
}

pub struct Compose<'a> {
    workspace: &'a TrustedWorkspace,
    /// The caller's circumstances, moved to the workspace's directory.
    pub call: Invocation,
    pub project: Project,
}

impl<'a> Compose<'a> {
    pub fn new(workspace: &'a TrustedWorkspace, invocation: &Invocation) -> Self {
        let mut environment = Environment(invocation.environment.clone());
        environment.set("PWD", &workspace.root);
        // A routed command would wait for the workspace's lock, which the caller holds.
        environment.set("PATH", cli::host_path(&workspace.home, &workspace.root, invocation));
        let directory = Some(workspace.root.clone());
        let call = Invocation { directory, environment: environment.0, ..invocation.clone() };
        Self { workspace, project: Project::find(&Line::default(), &call), call }
    }

    pub fn has_files(&self) -> bool {
        !self.project.files.is_empty()
    }

    /// Fails unless compose would find files, and those are this checkout's.
    pub fn check_files(&self) -> Result<()> {
        let root = &self.workspace.root;
        self.project.check_env_files()?;
        let Some(first) = self.project.files.first() else {
            return Err(Failure::new(format!("`services` needs a compose file, and {} has none", root.display()))
                .hint("add a compose.yaml, name another file with COMPOSE_FILE in .env, or remove `services`"));
        };
        // Compose also looks in the directories above, and a worktree may lie within the main checkout.
        let directory = self.project.directory.canonicalize().unwrap_or_else(|_| self.project.directory.clone());
        if git::is_sibling(root, &directory) {
            let message = format!("compose would start `services` from {}, in another checkout", first.display());
            return Err(Failure::new(message).hint("give this checkout a compose file, or remove `services`"));
        }
        Ok(())
    }

    /// Where each way to call compose would lead.
    pub fn programs(&self) -> Vec<Option<PathBuf>> {
        Program::ALL.into_iter().map(|program| self.find(program)).collect()
    }

    fn find(&self, program: Program) -> Option<PathBuf> {
        host::candidates(program.words()[0].as_ref(), &self.call).ok()?.next()
    }

    /// The first program that works, and what it says that the files mean.
    pub fn read(&self, engine: &Engine) -> Result<(Program, Model)> {
        // The engine's answer also shows whether it is Podman.
        engine.facts()?;
        for program in Program::ALL.into_iter().filter(|program| !program.is_podmans() || engine.is_podman()) {
            let Some(path) = self.find(program) else { continue };
            let compose = |overlay: Option<&Path>| {
                let mut command = self.command(&path);
                command.args(&program.words()[1..]);
                if let Some(overlay) = overlay {
                    let files = self.project.files.iter().map(PathBuf::as_path).chain([overlay]);
                    command.args(files.flat_map(|file| ["-f".as_ref(), file]));
                }
                command
            };
            match config::model(&compose, Profiles::All) {
                Ok(model) => return Ok((program, model)),
                Err(_) if config::print(compose(None), &["version"]).is_err() => {}
                Err(error) => return Err(unreadable(error, program)),
            }
        }
        Err(Failure::new("`services` needs compose, and neither `docker compose` nor `docker-compose` works here")
            .hint("install Docker Compose, or remove `services`"))
    }

    /// Where dual gives the project no names and ports of its own, only one checkout can have it.
    pub fn refuse_shared_project(&self, program: Program, model: &Model, engine: &Engine) -> Result<()> {
        let root = &self.workspace.root;
        let is_other_tool = program == Program::DockerPlugin && docker_bin::is_other_tool(&self.call);
        let (cause, hint) = if self.workspace.settings.grants.docker != Docker::Own {
            ("`docker` is not \"own\"", "set `docker = \"own\"` in .dual.toml, and run `dual trust`")
        } else if !engine.is_on_this_machine() {
            ("the engine is on another machine", "set `services = []` in .dual.local.toml, or use a local engine")
        } else if program.is_podmans() || is_other_tool {
            ("`docker = \"own\"` does not cover podman's command", "put `docker-compose` on PATH; it works with Podman")
        } else {
            return Ok(());
        };
        let refusal = |whose: &str| {
            let message = format!("`services` could get the containers and data of {whose}, because {cause}");
            Err(Failure::new(message).hint(hint))
        };
        if !git::is_in_main_checkout(root)? {
            return refusal("the main checkout");
        }
        let name = model.name().map_or_else(|| self.project.name_for_compose_1(), |name| Ok(name.into()))?;
        let top = |directory: &Path| Some(checkout_top(&directory.canonicalize().ok()?));
        for found in engine.service_containers(&name, |_| true)? {
            if let Some(theirs) = found.labels[WORKING_DIRECTORY].as_str().and_then(|path| top(path.as_ref()))
                && Some(&theirs) != top(&self.project.directory).as_ref()
            {
                return refusal(&theirs.display().to_string());
            }
        }
        Ok(())
    }

    /// Its output goes to stderr.
    pub fn up(&self, program: Program, names: &[String]) -> Result<()> {
        let mut command = self.typed(program);
        cli::show_output(command.args(["up", "-d"]).args(names))?;
        let status = command.status().context("run compose")?;
        if status.success() {
            return Ok(());
        }
        let line = format!("{} up -d {}", program.words().join(" "), command_line(names));
        Err(Failure::new(format!("cannot start `services`, because `{line}` failed"))
            .hint("fix what it names above, and run `dual up` again")
            .code(if status.code() == Some(REFUSED) { REFUSED } else { FAILED }))
    }

    /// The project's name on the engine. `None` if it has no container.
    pub fn project_name(&self, program: Program, engine: &Engine) -> Result<Option<String>> {
        let ask = |words: &[&str]| config::print(self.typed(program), words);
        // podman-compose lists stopped containers anyway, and has no flag for that.
        let printed = ask(&["ps", "--all", "--quiet"]).or_else(|_| ask(&["ps", "--quiet"]));
        let printed = printed.or_log("list the services' containers").unwrap_or_default();
        for id in printed.lines().filter(|line| line.len() >= 12 && line.chars().all(|c| c.is_ascii_hexdigit())) {
            if let Some(found) = engine.service_container(id)? {
                return Ok(found.project().map(String::from));
            }
        }
        Ok(None)
    }

    /// Brings the stack's ports back after a reboot, as a typed line does. A monorepo's member has the stack at the top.
    pub fn revive_publisher(&self) {
        publisher::revive(&self.workspace.home, &self.project.directory, &self.call);
    }

    /// It goes through the shim, and so has the guard and the workspace's own names.
    fn typed(&self, program: Program) -> Command {
        let mut command = self.command(&programs::own_binary());
        command.arg0("dual").arg("host").args(program.words()).env("DUAL_HOME", &self.workspace.home.root);
        command
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.call.environment.iter().cloned());
        self.call.aim_at_engine(command.current_dir(&self.workspace.root).stdin(Stdio::null()));
        command
    }
}

/// Shows compose's own reason, to which the hint refers.
fn unreadable(error: ConfigError, program: Program) -> Failure {
    error.show_reason();
    Failure::new(format!("cannot start `services`: {error}"))
        .hint(format!("`{} config` checks the files", program.words().join(" ")))
}
