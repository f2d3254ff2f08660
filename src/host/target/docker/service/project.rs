//! Runs compose on a dev container's files, with the workspace's own project, names and ports.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::common::model::dev_container::Compose;
use crate::common::model::logs::OrLog;
use crate::host::compose::config::{self, ConfigError, Profiles};
use crate::host::compose::role::Mode;
use crate::host::compose::{Model, Overlay};
use crate::host::state::files;
use crate::host::target::docker::{Engine, cli};
use crate::host::target::{Result, Subject, TargetError};

/// The ways to call compose, with the first choice first.
const PROGRAMS: [&[&str]; 2] = [&["docker", "compose"], &["docker-compose"]];
/// It starts the hash of a definition that compose could print only without the services' env files.
pub const PARTIAL_HASH: &str = "partial:";

pub struct Project<'a> {
    pub engine: &'a Engine,
    pub subject: Subject<'a>,
    pub compose: &'a Compose,
}

impl Project<'_> {
    /// The name that dual gives a project in `.devcontainer`, because compose would call all such projects the same.
    /// Any other project keeps the name that `docker compose` finds in its directory.
    pub fn own_name(&self) -> Option<&str> {
        let first = &self.compose.files[0];
        let is_in_folder =
            first.strip_prefix(self.subject.root).unwrap_or(first).iter().any(|part| part == ".devcontainer");
        (is_in_folder && self.compose.name.is_none()).then_some(&self.subject.dir.id)
    }

    /// Where the overlay for that purpose is kept.
    pub fn file(&self, purpose: &str) -> PathBuf {
        self.subject.dir.directory.join(format!("compose-{purpose}.json"))
    }

    pub fn save(&self, purpose: &str, overlay: &Overlay) -> Result<PathBuf> {
        files::write(&self.file(purpose), overlay.to_string().as_bytes(), 0o600)?;
        Ok(self.file(purpose))
    }

    pub fn model(&self, overlay: Option<&Path>) -> Result<Model> {
        let program = self.program()?;
        let compose = |last: Option<&Path>| self.command(Mode::Run, program, overlay.into_iter().chain(last));
        config::model(&compose, Profiles::Active).map_err(|error| failure("read its files", error))
    }

    /// The hash of each service's definition. It is taken of compose's YAML, as the stored hashes were. Where that cannot
    /// be had, as when a service's env file is missing, it is taken of the model.
    pub fn hashes(&self, model: &Model) -> Result<BTreeMap<String, String>> {
        let printed = config::print(self.command(Mode::Run, self.program()?, None), &["config"]);
        let whole = printed.and_then(|text| Model::parse_escaped(&text).map_err(ConfigError::Unreadable));
        Ok(match whole.or_log("read the services' whole definitions") {
            Some(whole) => whole.hashes(),
            None => model.hashes().into_iter().map(|(key, hash)| (key, format!("{PARTIAL_HASH}{hash}"))).collect(),
        })
    }

    /// The project's containers, in any state.
    pub fn container_ids(&self) -> Result<Vec<String>> {
        let printed = config::print(self.command(Mode::Run, self.program()?, None), &["ps", "--all", "--quiet"]);
        Ok(printed.map_err(|error| failure("list its containers", error))?.lines().map(String::from).collect())
    }

    /// Compose's output goes to stderr. Its last line about a mount also goes into the error.
    pub fn run(&self, mode: Mode, overlay: Option<&Path>, verb: &[&str], services: &[String]) -> Result<()> {
        let mut command = self.command(mode, self.program()?, overlay);
        cli::show_output(command.args(verb).args(services))?;
        let mut child = command.stderr(Stdio::piped()).spawn().map_err(TargetError::io("run compose"))?;
        let mut said = String::new();
        if let Some(stderr) = child.stderr.take() {
            for line in BufReader::new(stderr).split(b'\n').map_while(|line| line.ok()) {
                let _ = std::io::stderr().write_all(&[&line[..], b"\n"].concat());
                let line = String::from_utf8_lossy(&line);
                if line.to_lowercase().contains("mount") {
                    said = line.trim().into();
                }
            }
        }
        if child.wait().map_err(TargetError::io("run compose"))?.success() {
            return Ok(());
        }
        Err(TargetError::Compose { action: format!("finish `{}`", verb.join(" ")), said })
    }

    /// The first way to call compose that works. A process looks for it only once.
    fn program(&self) -> Result<&'static [&'static str]> {
        static FOUND: OnceLock<Option<&[&str]>> = OnceLock::new();
        let works = |program: &&[&str]| config::print(self.role(Mode::Run, program), &["version"]).is_ok();
        FOUND.get_or_init(|| PROGRAMS.into_iter().find(works)).ok_or(TargetError::NoCompose)
    }

    /// The command up to compose's verb.
    fn command<'p>(&self, mode: Mode, program: &[&str], overlays: impl IntoIterator<Item = &'p Path>) -> Command {
        let mut command = self.role(mode, program);
        command.args(self.own_name().into_iter().flat_map(|name| ["-p", name]));
        command.args(self.compose.profiles.iter().flat_map(|profile| ["--profile", profile]));
        for file in self.compose.files.iter().cloned().chain(overlays.into_iter().map(PathBuf::from)) {
            command.arg("-f").arg(file);
        }
        // Compose files use `${PWD}`, and the caller may be anywhere in the workspace.
        let directory = self.compose.files[0].parent().unwrap_or(self.subject.root);
        command.current_dir(directory).env("PWD", self.subject.root);
        // These variables would bring in files, or a project, that trust does not cover.
        for name in ["COMPOSE_ENV_FILES", "COMPOSE_PROJECT_NAME"] {
            command.env_remove(name);
        }
        // This one is set, and not only removed, because `.env` could set it too.
        command.env("COMPOSE_REMOVE_ORPHANS", "0");
        command
    }

    fn role(&self, mode: Mode, program: &[&str]) -> Command {
        cli::with_own_names(self.engine, self.subject, mode, program)
    }
}

/// Shows compose's own reason, to which the error's hint refers.
fn failure(action: &str, error: ConfigError) -> TargetError {
    error.show_reason();
    let said = match error {
        ConfigError::NotRunnable(cause) => return TargetError::Io { action: "run compose", cause },
        ConfigError::Unreadable(cause) => cause,
        ConfigError::Rejected { .. } => String::new(),
    };
    TargetError::Compose { action: action.into(), said }
}
