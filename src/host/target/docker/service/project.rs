//! Runs compose on the workspace's files.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::model::Model;
use crate::common::model::dev_container::Compose;
use crate::host::state::{files, programs};
use crate::host::target::docker::{Engine, cli};
use crate::host::target::{Result, Subject, TargetError};

pub struct Project<'a> {
    pub engine: &'a Engine,
    pub subject: Subject<'a>,
    pub compose: &'a Compose,
}

impl Project<'_> {
    /// Compose would call every project in a `.devcontainer` the same. Any other is the one that
    /// `docker compose` finds in that directory.
    pub fn own_name(&self) -> Option<&str> {
        let first = &self.compose.files[0];
        let is_in_folder =
            first.strip_prefix(self.subject.root).unwrap_or(first).iter().any(|part| part == ".devcontainer");
        (is_in_folder && self.compose.name.is_none()).then_some(&self.subject.dir.id)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.subject.dir.directory.join(format!("compose-{name}.json"))
    }

    /// JSON is YAML. Compose would take a `$` for a variable.
    pub fn save(&self, name: &str, document: &Value) -> Result<PathBuf> {
        files::write(&self.file(name), document.to_string().replace('$', "$$").as_bytes(), 0o600)?;
        Ok(self.file(name))
    }

    pub fn model(&self, overlay: Option<&Path>) -> Result<Model> {
        let output = self.command(overlay).arg("config").output().map_err(TargetError::io("run compose"))?;
        let failure = |said: String| TargetError::Compose { action: "read its files".into(), said };
        if !output.status.success() {
            if !self.program().arg("version").output().is_ok_and(|version| version.status.success()) {
                return Err(TargetError::NoCompose);
            }
            let _ = std::io::stderr().write_all(&output.stderr);
            return Err(failure(String::new()));
        }
        Model::parse(&String::from_utf8_lossy(&output.stdout)).map_err(failure)
    }

    /// The project's containers, in any state.
    pub fn container_ids(&self) -> Result<Vec<String>> {
        let output =
            self.command(None).args(["ps", "--all", "--quiet"]).output().map_err(TargetError::io("run compose"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr).trim().into();
            return Err(TargetError::Compose { action: "list its containers".into(), said });
        }
        Ok(String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect())
    }

    /// Its output goes to stderr. What it last said of a mount goes into the error too.
    pub fn run(&self, overlay: Option<&Path>, verb: &[&str], services: &[String]) -> Result<()> {
        let mut command = self.command(overlay);
        cli::show_output(command.args(verb).args(services))?;
        let mut child = command.stderr(Stdio::piped()).spawn().map_err(TargetError::io("run compose"))?;
        let mut said = String::new();
        for line in child
            .stderr
            .take()
            .into_iter()
            .flat_map(|stderr| BufReader::new(stderr).split(b'\n').map_while(|line| line.ok()))
        {
            let _ = std::io::stderr().write_all(&[&line[..], b"\n"].concat());
            let line = String::from_utf8_lossy(&line);
            said = if line.to_lowercase().contains("mount") { line.trim().into() } else { said };
        }
        match child.wait().map_err(TargetError::io("run compose"))?.success() {
            true => Ok(()),
            false => Err(TargetError::Compose { action: format!("finish `{}`", verb.join(" ")), said }),
        }
    }

    fn command(&self, overlay: Option<&Path>) -> Command {
        let mut command = self.program();
        command.args(self.own_name().into_iter().flat_map(|name| ["-p", name]));
        command.args(self.compose.profiles.iter().flat_map(|profile| ["--profile", profile]));
        for file in self.compose.files.iter().map(PathBuf::as_path).chain(overlay) {
            command.arg("-f").arg(file);
        }
        // Files use `${PWD}`, and the caller may be anywhere in the workspace.
        let directory = self.compose.files[0].parent().unwrap_or(self.subject.root);
        command.current_dir(directory).env("PWD", self.subject.root);
        // They would bring in files, or a project, that trust does not cover.
        for name in ["COMPOSE_ENV_FILES", "COMPOSE_PROJECT_NAME"] {
            command.env_remove(name);
        }
        // Set, and not only removed, because `.env` could set it too.
        command.env("COMPOSE_REMOVE_ORPHANS", "0");
        command
    }

    /// Compose, with this workspace's own project, names and ports.
    fn program(&self) -> Command {
        let mut command = cli::aimed_at(self.engine, &programs::own_binary());
        command.arg0("dual").arg("__compose").arg(self.subject.root).env("DUAL_HOME", &self.subject.home.root);
        // Compose 1 builds by calling docker, which the guard would block.
        command.env("PATH", cli::host_path(self.subject.home, self.subject.root, self.subject.invocation));
        command
    }
}
