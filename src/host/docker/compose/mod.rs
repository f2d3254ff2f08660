//! Gives a compose line the workspace's own project, and a file with its own names for the rest.

pub mod files;
mod model;
mod ownership;
mod starting;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use self::files::{FILE, PROJECT_DIRECTORY, PROJECT_NAME, Project};
use self::model::Model;
use super::line_socket;
use super::owner::Owner;
use super::{DockerError, Result, block_on};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::Invocation;
use crate::host::config::Config;
use crate::host::policy::docker::line::{Flag, Line};
use crate::host::run::{RunError, host};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{self, StateError, sha256};

/// They find the project's containers by its name, and use no other name in its files.
const BY_PROJECT: [&str; 15] = [
    "attach", "cp", "events", "exec", "images", "kill", "logs", "pause", "port", "ps", "restart", "rm", "stats",
    "stop", "top",
];
const MAX_PIPED: u64 = 16 << 20;

pub struct Compose<'a> {
    owner: &'a Owner,
    line: &'a Line,
    call: &'a Invocation,
    project: Project,
    /// The line's flags, as `flags_with` gives them.
    flags: Vec<OsString>,
}

impl<'a> Compose<'a> {
    pub fn new(owner: &'a Owner, line: &'a Line, call: &'a Invocation) -> Self {
        Self { owner, line, call, project: Project::find(line, call), flags: Vec::new() }
    }

    /// The other workspace, with `docker = "own"` too, that the project's directory lies in.
    pub fn other_workspace(&self) -> Option<PathBuf> {
        let directory = self.project.directory.canonicalize().ok().filter(|_| !self.project.files.is_empty())?;
        Config::load_at(&directory, self.call)
            .ok()?
            .docker_owner()
            .filter(|root| *root != self.owner.root && directory.starts_with(root))
    }

    /// Whether the line is known to be about the workspace's own project. It reads no input.
    pub fn means_own(mut self) -> Result<bool> {
        self.project.check_env_files().map_err(DockerError::Refused)?;
        self.flags = self.flags_with(&self.project.files);
        let name = match self.project.name() {
            None if self.project.files.iter().all(|file| file.is_file()) => self.read_model()?.name,
            name => name,
        };
        name.map_or(Ok(false), |name| block_on(self.is_anothers(&name)).map(|is_anothers| !is_anothers))
    }

    /// The line for this workspace. `None` if it means a project that is someone else's.
    pub fn isolate(mut self) -> Result<Option<Invocation>> {
        self.owner.check_checkout()?;
        self.project.check_env_files().map_err(DockerError::Refused)?;
        let has_pipe = self.line.uses(FILE).any(|flag| is_piped(&flag.value));
        let files = if has_pipe { self.save_pipes()? } else { self.project.files.clone() };
        self.flags = self.flags_with(&files);
        let known = self.project.name();
        let model = match &known {
            _ if self.project.is_absent() => {
                return Ok(Some(self.call.clone()));
            }
            Some(_) if files.is_empty() || BY_PROJECT.contains(&self.line.verb()) => Model::default(),
            _ => self.read_model()?,
        };
        let wanted = match model.name.clone().or(known) {
            Some(name) => name,
            None => self.project.name_for_compose_1().map_err(DockerError::Refused)?,
        };
        let planned = block_on(async {
            if self.is_anothers(&wanted).await? {
                return Ok(None);
            }
            let actual = self.claim_project(&wanted).await?;
            let mut names = self.claim_names(&model, &wanted, &actual).await?;
            for (kind, name, own) in &mut names {
                if own != name && self.owner.shares(*kind, name) {
                    own.clone_from(name);
                }
            }
            self.check_services(&model, &wanted, &names).await?;
            Ok(Some((model.replacement([&wanted, &actual], &names), actual)))
        })?;
        let Some((replacement, actual)) = planned else {
            return Ok(has_pipe.then(|| self.line_with(&[])));
        };
        if !has_pipe && replacement.is_none() && actual == wanted {
            return Ok(Some(self.call.clone()));
        }
        let mut call = self.line_with(&["-p".into(), actual.into()]);
        let Some(file) = replacement.map(|text| self.save(text.as_bytes())).transpose()? else { return Ok(Some(call)) };
        if self.line.uses(FILE).next().is_some() {
            let after_files = 1 + self.flags.len();
            call.argv.splice(after_files..after_files, ["-f".into(), file.into()]);
        } else {
            // With `-f`, compose would no longer read the current directory's `.env`.
            let all: Vec<&OsStr> = files.iter().chain([&file]).map(|file| file.as_os_str()).collect();
            let mut environment = Environment(call.environment);
            environment.set("COMPOSE_FILE", all.join(OsStr::new("\n")));
            environment.set("COMPOSE_PATH_SEPARATOR", "\n");
            call.environment = environment.0;
        }
        Ok(Some(call))
    }

    fn line_with(&self, more_flags: &[OsString]) -> Invocation {
        let (program, verb_on) = (&self.call.argv[..1], &self.call.arguments()[self.line.verb_index..]);
        self.call.with_argv([program, &self.flags, more_flags, verb_on].concat())
    }

    /// With these in place of the files that it names, and with no `-p`.
    fn flags_with(&self, files: &[PathBuf]) -> Vec<OsString> {
        let replaced: Vec<usize> =
            self.line.uses(FILE).chain(self.line.uses(PROJECT_NAME)).flat_map(|flag| flag.place.clone()).collect();
        let words = self.call.arguments()[..self.line.verb_index].iter().enumerate();
        let kept = words.filter(|(index, _)| !replaced.contains(index)).map(|(_, word)| word.clone());
        let is_moved = files.first() != self.project.files.first() && self.line.value(PROJECT_DIRECTORY).is_none();
        let directory = is_moved.then(|| ["--project-directory".into(), ".".into()]);
        kept.chain(directory.into_iter().flatten())
            .chain(files.iter().take(self.line.uses(FILE).count()).flat_map(|file| ["-f".into(), file.into()]))
            .collect()
    }

    /// Compose is run twice, and a pipe can be read once.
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
        self.line.uses(FILE).zip(&self.project.files).map(save).collect()
    }

    /// It is kept, because the containers' labels name it. One that was damaged since is written again.
    fn save(&self, bytes: &[u8]) -> Result<PathBuf> {
        let directory = WorkspaceDir::of(&self.owner.home, &self.owner.root).directory.join("compose");
        let file = directory.join(saved_name(bytes));
        if !file.is_file() || !std::fs::read(&file).is_ok_and(|saved| saved == bytes) {
            state::files::private_directory(&directory)?;
            state::files::write(&file, bytes, 0o600)?;
        }
        Ok(file)
    }

    /// With the services of every profile, unless only those of the line's can be read.
    fn read_model(&self) -> Result<Model> {
        let mut output = self.ask(&["--profile", "*", "config"])?;
        if !output.status.success() {
            output = self.ask(&["config"])?;
        }
        Model::parse(&printed(output)?).map_err(DockerError::BadModel)
    }

    /// Runs compose on the line's files, with no engine.
    fn ask(&self, words: &[&str]) -> Result<Output> {
        let name = self.call.name();
        let program = host::candidates(name, self.call)?.next().ok_or_else(|| RunError::NotOnHost(name.into()))?;
        let mut command = Command::new(&program);
        command.env_clear().envs(self.call.environment.iter().cloned()).env("DOCKER_HOST", line_socket::NOWHERE);
        command.args(&self.flags).args(self.project.given_name.iter().flat_map(|name| ["-p", name])).args(words);
        command.stdin(Stdio::null()).output().map_err(DockerError::NotRunnable)
    }
}

fn printed(output: Output) -> Result<String> {
    if !output.status.success() {
        let _ = io::stderr().write_all(&output.stderr);
        return Err(DockerError::BadProject { code: output.status.code().unwrap_or(1) });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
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
