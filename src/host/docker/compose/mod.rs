//! Gives a compose line the workspace's own project, and a file with its own names for the rest.

mod images;
mod ownership;
mod starting;
mod volumes;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::line_socket;
use super::owner::Owner;
use super::steps::{Access, Steps};
use super::{DockerError, Result, block_on};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::Invocation;
use crate::host::compose::config::{self, ComposeCommand, ConfigError, Profiles};
use crate::host::compose::{FILE_FLAGS, Model, PROJECT_DIRECTORY_FLAGS, PROJECT_NAME_FLAGS, Project};
use crate::host::config::Config;
use crate::host::policy::docker::line::{Flag, Line};
use crate::host::run::{RunError, host};
use crate::host::state::{self, StateError, sha256};

/// These verbs find the project's containers by the project's name, and use no other name in its files.
const BY_PROJECT: [&str; 15] = [
    "attach", "cp", "events", "exec", "images", "kill", "logs", "pause", "port", "ps", "restart", "rm", "stats",
    "stop", "top",
];
/// These verbs do not read the files at all on a line that has `-p` and no `-f`.
const WITHOUT_FILES: [&str; 5] = ["down", "start", "unpause", "volumes", "wait"];
const MAX_PIPED: u64 = 16 << 20;

pub struct Compose<'a> {
    owner: &'a Owner,
    line: &'a Line,
    call: &'a Invocation,
    project: Project,
    /// The project's files, with a saved copy in place of each pipe.
    files: Vec<PathBuf>,
    /// False if the line is only checked, and will not run.
    copies_volumes: bool,
}

impl<'a> Compose<'a> {
    pub fn new(owner: &'a Owner, line: &'a Line, call: &'a Invocation) -> Self {
        let project = Project::find(line, call);
        Self { owner, line, call, files: project.files.clone(), project, copies_volumes: true }
    }

    /// Fails if `isolate` would refuse the line.
    pub fn check(self) -> Result<()> {
        Self { copies_volumes: false, ..self }.isolate().map(drop)
    }

    /// Whether the line is known to be about the workspace's own project. It reads no input.
    pub fn means_own(self) -> Result<bool> {
        self.project.check_env_files().map_err(DockerError::Refused)?;
        let name = match self.project.name() {
            None if self.project.files.iter().all(|file| file.is_file()) => self.read_model()?.name().map(String::from),
            name => name,
        };
        name.map_or(Ok(false), |name| {
            block_on(self.belongs_to_other_workspace(&name))
                .map(|belongs_to_other_workspace| !belongs_to_other_workspace)
        })
    }

    /// The line with this workspace's names, and any pushes that must follow it. `None` if the line means someone else's project, and can run as it is.
    pub fn isolate(mut self) -> Result<Option<Steps>> {
        self.owner.check_checkout()?;
        self.project.check_env_files().map_err(DockerError::Refused)?;
        let has_pipe = self.line.uses(FILE_FLAGS).any(|flag| is_piped(&flag.value));
        if has_pipe {
            self.files = self.save_pipes()?;
        }
        if self.project.is_absent() {
            return Ok(Some(self.call.clone().into()));
        }
        let known = self.project.name();
        let model = if known.is_some() && self.needs_only_name() { Model::default() } else { self.read_model()? };
        let wanted = match model.name().map(String::from).or(known) {
            Some(name) => name,
            None => self.project.name_for_compose_1().map_err(DockerError::Refused)?,
        };
        let planned = block_on(async {
            if self.belongs_to_other_workspace(&wanted).await? {
                return Ok(None);
            }
            let actual = self.claim_project(&wanted).await?;
            let mut names = self.claim_names(&model, &wanted, &actual).await?;
            for (kind, name, own) in &mut names {
                if own != name && self.owner.shares(*kind, name) {
                    own.clone_from(name);
                }
            }
            self.name_other_images(&model, &mut names)?;
            self.check_services(&model, &wanted, &names).await?;
            let mut overlay = model.renaming(&wanted, &actual, &names);
            let build_tags = self.own_bases(&model, &wanted, &mut overlay).await?;
            if self.copies_volumes {
                self.copy_volumes(&model, (&wanted, &actual), &names).await?;
            }
            Ok(Some((overlay, actual, names, Access::Socket(build_tags))))
        })?;
        let Some((overlay, actual, names, access)) = planned else {
            return Ok(
                has_pipe.then(|| self.with_verb(self.up_to_verb(self.project.given_name.as_deref(), None)).into())
            );
        };
        if !has_pipe && overlay.is_empty() && actual == wanted {
            return Ok(Some(Steps { access, ..self.call.clone().into() }));
        }
        let file = if overlay.is_empty() { None } else { Some(self.save(overlay.to_string().as_bytes())?) };
        let call = self.up_to_verb(Some(&actual), file.as_deref());
        let steps = self.split_push(&model, &names, &call).unwrap_or_else(|| self.with_verb(call).into());
        Ok(Some(Steps { access, ..steps }))
    }

    fn needs_only_name(&self) -> bool {
        let (verb, has_only_name) = (self.line.verb(), self.has_flag(PROJECT_NAME_FLAGS) && !self.has_flag(FILE_FLAGS));
        self.files.is_empty() || BY_PROJECT.contains(&verb) || has_only_name && WITHOUT_FILES.contains(&verb)
    }

    fn has_flag(&self, names: &str) -> bool {
        self.line.value(names).is_some()
    }

    /// The call up to compose's verb, with this project's name in place of the line's, and with the overlay after the
    /// project's files.
    fn up_to_verb(&self, project: Option<&str>, overlay: Option<&Path>) -> Invocation {
        let replaced_flags = self.line.uses(FILE_FLAGS).chain(self.line.uses(PROJECT_NAME_FLAGS));
        let replaced: Vec<usize> = replaced_flags.flat_map(|flag| flag.place.clone()).collect();
        let mut call = self.call.with_argv(self.call.argv[..1].into());
        for (index, word) in self.call.arguments()[..self.line.verb_index].iter().enumerate() {
            if !replaced.contains(&index) {
                call.argv.push(word.clone());
            }
        }
        // Compose would take the directory of a pipe's saved copy for the project's.
        if self.files.first() != self.project.files.first() && self.line.value(PROJECT_DIRECTORY_FLAGS).is_none() {
            let is_stdin = self.line.uses(FILE_FLAGS).next().is_some_and(|flag| flag.value == "-");
            let directory = if is_stdin { self.project.directory.as_path() } else { ".".as_ref() };
            call.argv.extend(["--project-directory".into(), directory.into()]);
        }
        let files: Vec<&OsStr> = self.files.iter().map(PathBuf::as_path).chain(overlay).map(Path::as_os_str).collect();
        let mut environment = Environment(call.environment);
        if self.has_flag(FILE_FLAGS) {
            call.argv.extend(files.into_iter().flat_map(|file| [OsString::from("-f"), file.into()]));
        } else if overlay.is_some() {
            // With `-f`, compose would no longer read the current directory's `.env`.
            environment.set("COMPOSE_FILE", files.join(OsStr::new("\n")));
            environment.set("COMPOSE_PATH_SEPARATOR", "\n");
        }
        if let Some(project) = project {
            if self.has_flag(FILE_FLAGS) || self.has_flag(PROJECT_NAME_FLAGS) {
                call.argv.extend(["-p".into(), project.into()]);
            } else {
                // With only `-p`, `stop` and `down` would ignore the files, and so also reach the inactive profiles.
                environment.set("COMPOSE_PROJECT_NAME", project);
            }
        }
        Invocation { environment: environment.0, ..call }
    }

    /// Adds the line's verb, and all that follows the verb.
    fn with_verb(&self, mut call: Invocation) -> Invocation {
        call.argv.extend_from_slice(&self.call.arguments()[self.line.verb_index..]);
        call
    }

    /// Compose runs more than once, and a pipe can be read only once. Returns the files with a copy for each pipe.
    fn save_pipes(&self) -> Result<Vec<PathBuf>> {
        let save = |(flag, file): (&Flag, &PathBuf)| {
            if !is_piped(&flag.value) {
                return Ok(file.clone());
            }
            let mut bytes: Vec<u8> = Vec::new();
            let pipe: io::Result<Box<dyn Read>> = if flag.value == "-" {
                Ok(Box::new(io::stdin()))
            } else {
                std::fs::File::open(file).map(|file| Box::new(file) as _)
            };
            pipe.and_then(|pipe| pipe.take(MAX_PIPED + 1).read_to_end(&mut bytes))
                .map_err(|cause| StateError::Read { path: flag.value.clone().into(), cause })?;
            if bytes.len() as u64 > MAX_PIPED { Err(DockerError::TooLarge) } else { self.save(&bytes) }
        };
        self.line.uses(FILE_FLAGS).zip(&self.project.files).map(save).collect()
    }

    /// The file is kept, because the containers' labels name it. If it has been damaged since, it is written again.
    fn save(&self, bytes: &[u8]) -> Result<PathBuf> {
        let directory = self.owner.dir().directory.join("compose");
        let file = directory.join(saved_name(bytes));
        if !file.is_file() || !std::fs::read(&file).is_ok_and(|saved| saved == bytes) {
            state::files::private_directory(&directory)?;
            state::files::write(&file, bytes, 0o600)?;
        }
        Ok(file)
    }

    /// The model has the services of every profile, because a line that names a service turns its profile on.
    fn read_model(&self) -> Result<Model> {
        self.ask(|compose| config::model(compose, Profiles::All))
    }

    /// Lets `question` run compose on the line's files, with no engine.
    fn ask<T>(&self, question: impl FnOnce(ComposeCommand<'_>) -> std::result::Result<T, ConfigError>) -> Result<T> {
        let name = self.call.name();
        let program = host::candidates(name, self.call)?.next().ok_or_else(|| RunError::NotOnHost(name.into()))?;
        let compose = |overlay: Option<&Path>| {
            let (call, mut command) =
                (self.up_to_verb(self.project.given_name.as_deref(), overlay), Command::new(&program));
            command.args(call.arguments()).env_clear().envs(call.environment).env("DOCKER_HOST", line_socket::NOWHERE);
            command
        };
        question(&compose).map_err(DockerError::after_showing)
    }
}

/// The workspace other than the one in `root` that the project's directory lies in, if it has `docker = "own"` too.
pub fn other_workspace(line: &Line, call: &Invocation, root: &Path) -> Option<PathBuf> {
    let project = Project::find(line, call);
    if project.files.is_empty() {
        return None;
    }
    let directory = project.directory.canonicalize().ok()?;
    Config::load_at(&directory, call).ok()?.docker_owner().filter(|other| other != root && directory.starts_with(other))
}

/// The name under which dual keeps a compose file with these contents.
pub fn saved_name(bytes: &[u8]) -> String {
    format!("{:.16}.yaml", sha256(bytes))
}

fn is_piped(file: &str) -> bool {
    file == "-"
        || Path::new(file).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
        || file.starts_with("/dev/")
}
