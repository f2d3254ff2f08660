//! The files, the variables and the project's name that compose would find for a command line.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::env_file::{self, Variables};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::policy::docker::line::{DEFAULT_FILES, Line};
use crate::host::state::{paths, text, yaml};

pub const FILE_FLAGS: &str = "-f --file";
pub const PROJECT_NAME_FLAGS: &str = "-p --project-name";
pub const PROJECT_DIRECTORY_FLAGS: &str = "--project-directory --workdir";
const OVERRIDES: [&str; 4] =
    ["compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"];
const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";

/// Gives an env file's text. The agent hook has its own, which knows what a command is about to write.
type Reader<'a> = &'a dyn Fn(&Path) -> io::Result<String>;

pub struct Project {
    /// The compose files, in the order in which compose merges them.
    pub files: Vec<PathBuf>,
    pub directory: PathBuf,
    /// The name from the line, or from the caller's environment.
    pub given_name: Option<String>,
    pub env_files: EnvFiles,
    /// Most lines need no name, so the compose files are read only on demand.
    written_name: OnceCell<WrittenName>,
}

/// The `name` in the compose files.
enum WrittenName {
    Absent,
    /// It may have variables in it.
    Text(String),
    /// dual cannot read one of the files.
    Unknown,
}

/// The env files that compose reads for itself, and the variables that it then has.
#[derive(Default)]
pub struct EnvFiles {
    callers: Variables,
    /// Compose reads the files in groups. Within a group the last file wins, and an earlier group wins over a later.
    groups: Vec<Vec<PathBuf>>,
    /// Each value, with the file that it came from.
    entries: HashMap<String, (String, PathBuf)>,
    /// The project's name may be written in a way that versions of compose read differently.
    has_unusual_name: bool,
    /// The first file that dual cannot read. Neither its group nor a later one is in `entries`.
    pub unreadable: Option<(PathBuf, io::Error)>,
}

/// The project's name that compose derives from a directory's name.
pub fn project_name(directory: &Path) -> String {
    let name = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let kept: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c)).collect();
    kept.trim_start_matches(['_', '-']).into()
}

fn is_valid_name(name: &str) -> bool {
    !name.is_empty() && name == project_name(name.as_ref())
}

impl Project {
    pub fn find(line: &Line, invocation: &Invocation) -> Self {
        Self::find_with(line, invocation, &env_file::read)
    }

    /// Compose reads the env files that are named, or else the `.env` where it starts to look. Those may name the
    /// compose files. It then reads the `.env` beside the first compose file.
    pub fn find_with(line: &Line, invocation: &Invocation, read: Reader<'_>) -> Self {
        let here = invocation.logical_directory().or(invocation.directory.as_deref()).unwrap_or("/".as_ref());
        let path = |text: &str| if is_remote(text) { text.into() } else { here.join(text) };
        let mut named: Vec<PathBuf> = line.uses("--env-file").map(|flag| here.join(&flag.value)).collect();
        if named.is_empty() {
            let list = invocation.text_variable("COMPOSE_ENV_FILES").unwrap_or_default();
            named = list.split(',').filter(|file| !file.is_empty()).map(|file| here.join(file)).collect();
        }
        let is_disabled = invocation
            .text_variable("COMPOSE_DISABLE_ENV_FILE")
            .is_some_and(|value| ["1", "t", "true"].contains(&value.to_lowercase().as_str()));
        let env_files_in = |directory: &Path| match &named[..] {
            [] if !is_disabled => vec![directory.join(".env")],
            named => named.into(),
        };
        let given_directory = line.value(PROJECT_DIRECTORY_FLAGS).map(path);
        let directory_of = |files: &[PathBuf]| {
            let first = files.iter().find(|file| **file != here.join("-"));
            given_directory.clone().or_else(|| first?.parent().map(Into::into))
        };

        let mut files: Vec<PathBuf> = line.uses(FILE_FLAGS).map(|flag| path(&flag.value)).collect();
        let start = directory_of(&files).unwrap_or(here.into());
        let mut env_files = EnvFiles::of_caller(invocation);
        env_files.load(env_files_in(&start), read);
        if files.is_empty() {
            let separator = env_files.non_empty("COMPOSE_PATH_SEPARATOR").unwrap_or(":");
            files = match env_files.non_empty("COMPOSE_FILE") {
                Some(list) => list.split(separator).map(path).collect(),
                None => default_files(&start),
            };
        }
        let directory = directory_of(&files).unwrap_or(start);
        env_files.load(env_files_in(&directory), read);
        let given_name = line.value(PROJECT_NAME_FLAGS).or(invocation.text_variable(NAME_VARIABLE)).map(String::from);
        Self { files, directory: paths::resolve(&directory, "."), given_name, env_files, written_name: OnceCell::new() }
    }

    /// Fails if an env file cannot be read, because that file may name the project and its files.
    pub fn check_env_files(&self) -> Result<(), Failure> {
        let Some((file, cause)) = &self.env_files.unreadable else { return Ok(()) };
        Err(Failure::new(format!("cannot read {}: {cause}", file.display()))
            .hint("make it a regular file that you can read, or export its variables and pass `--env-file /dev/null`"))
    }

    /// Whether compose finds neither a file nor a name. It will then say so itself.
    pub fn is_absent(&self) -> bool {
        let has_name = self.given_name.is_some() || self.env_files.project_name().is_some();
        self.files.is_empty() && !has_name
    }

    /// The project's name. `None` where only compose can tell.
    pub fn name(&self) -> Option<String> {
        let name = match &self.given_name {
            Some(name) => name.clone(),
            // With no compose file, compose cannot be asked.
            None if self.env_files.has_unusual_name && !self.files.is_empty() => return None,
            None => self.name_from(&self.directory, &self.env_files)?,
        };
        is_valid_name(&name).then_some(name)
    }

    /// The name for compose 1, which prints none and takes none from a compose file.
    pub fn name_for_compose_1(&self) -> Result<String, Failure> {
        if self.given_name.is_none() && self.env_files.has_unusual_name {
            return Err(Failure::new(
                "dual cannot work out the project's name from .env, and this compose does not print it",
            )
            .hint(format!("export {NAME_VARIABLE}, or use a current docker compose")));
        }
        let name = self.given_name.as_deref().or(self.env_files.project_name());
        Ok(project_name(name.map_or(&self.directory, Path::new)))
    }

    /// Whether the name comes from this checkout's own directory or `.env`, so that the same line in the main checkout
    /// would have another name. `in_main` gives a path's counterpart in the main checkout.
    pub fn is_named_for_its_place(&self, name: &str, in_main: impl Fn(&Path) -> PathBuf) -> bool {
        let mains_files = self.env_files_elsewhere(&in_main);
        // A name with variables in it may differ only by what this caller has set.
        if self.env_files.has_unusual_name || mains_files.has_unusual_name {
            return false;
        }
        let mains_name = self.name_from(&in_main(&self.directory), &mains_files);
        self.name_from(&self.directory, &self.env_files).as_deref() == Some(name)
            && mains_name.is_some_and(|mains_name| mains_name != name && is_valid_name(&mains_name))
    }

    /// The name that a line with no `-p` would have in another checkout. `moved` gives a path's counterpart there.
    pub fn name_elsewhere(&self, moved: impl Fn(&Path) -> PathBuf) -> Option<String> {
        self.name_from(&moved(&self.directory), &self.env_files_elsewhere(&moved)).filter(|name| is_valid_name(name))
    }

    fn env_files_elsewhere(&self, moved: &impl Fn(&Path) -> PathBuf) -> EnvFiles {
        let mut files = EnvFiles { callers: self.env_files.callers.clone(), ..EnvFiles::default() };
        for group in &self.env_files.groups {
            files.load(group.iter().map(|file| moved(file)).collect(), &env_file::read);
        }
        files
    }

    /// The name that a line with no `-p` would have in that directory and with those env files.
    fn name_from(&self, directory: &Path, env_files: &EnvFiles) -> Option<String> {
        if env_files.unreadable.is_some() {
            return None;
        }
        if let Some(name) = env_files.project_name() {
            return Some(name.into());
        }
        match self.written_name.get_or_init(|| written_name(&self.files)) {
            WrittenName::Absent => Some(project_name(directory)),
            WrittenName::Text(name) => Some(name.clone()),
            WrittenName::Unknown => None,
        }
    }
}

impl EnvFiles {
    fn of_caller(invocation: &Invocation) -> Self {
        // Of two variables with one name, the first counts.
        let pairs = invocation.environment.iter().rev();
        let callers = pairs.map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self { callers: callers.collect(), ..Self::default() }
    }

    /// The value that an env file gives the variable, and that file. The caller's environment is not looked at.
    pub fn entry(&self, name: &str) -> Option<(&str, &Path)> {
        self.entries.get(name).map(|(value, file)| (value.as_str(), file.as_path()))
    }

    /// Every file that compose looks for, and the variables in those that are there.
    pub(super) fn contents(&self) -> (Vec<PathBuf>, Variables) {
        (self.groups.concat(), self.entries.iter().map(|(name, (value, _))| (name.clone(), value.clone())).collect())
    }

    /// The caller's environment wins, even with an empty value.
    fn get(&self, name: &str) -> Option<&str> {
        self.callers.get(name).map(String::as_str).or_else(|| Some(self.entry(name)?.0))
    }

    fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// The name that the files give, unless the caller has hidden it with an empty variable.
    fn project_name(&self) -> Option<&str> {
        self.non_empty(NAME_VARIABLE)?;
        self.entry(NAME_VARIABLE).map(|(name, _)| name).filter(|name| !name.is_empty())
    }

    fn load(&mut self, group: Vec<PathBuf>, read: Reader<'_>) {
        if self.unreadable.is_some() || self.groups.contains(&group) {
            return;
        }
        let (mut values, mut sources) = (Variables::new(), HashMap::new());
        for file in &group {
            let loaded = read(file).and_then(|text| {
                let names = env_file::parse(&text, &|name| self.get(name).map(String::from), &mut values)?;
                sources.extend(names.into_iter().map(|name| (name.to_string(), file)));
                Ok(has_unusual_name(&text))
            });
            match loaded {
                Ok(is_unusual) => self.has_unusual_name |= is_unusual,
                Err(cause) => {
                    self.unreadable = Some((file.clone(), cause));
                    return;
                }
            }
        }
        for (name, value) in values {
            let file = sources[&name].clone();
            self.entries.entry(name).or_insert((value, file));
        }
        self.groups.push(group);
    }
}

/// Whether an env file may name the project with more than `NAME=text`. A file with a NUL is most likely in UTF-16.
fn has_unusual_name(text: &str) -> bool {
    let is_unusual = |line: &str| {
        let rest = line.trim_start().trim_start_matches("export").trim_start().strip_prefix(NAME_VARIABLE);
        rest.is_some_and(|rest| rest.contains([':', '$', '\\']))
    };
    text.contains('\0') || text.lines().any(is_unusual)
}

fn is_remote(file: &str) -> bool {
    file.contains("://") || file.starts_with("git@")
}

/// The nearest compose file at or above that directory, and the override file beside it.
fn default_files(start: &Path) -> Vec<PathBuf> {
    let first_of =
        |directory: &Path, names: [&str; 4]| names.iter().map(|name| directory.join(name)).find(|file| file.exists());
    for directory in start.ancestors() {
        if let Some(file) = first_of(directory, DEFAULT_FILES) {
            return [file].into_iter().chain(first_of(directory, OVERRIDES)).collect();
        }
    }
    Vec::new()
}

/// The last document that has a name wins.
fn written_name(files: &[PathBuf]) -> WrittenName {
    for file in files.iter().rev() {
        let Some(documents) = text::read(file).ok().and_then(|text| yaml::documents(&text).ok()) else {
            return WrittenName::Unknown;
        };
        for document in documents.iter().rev() {
            match &document["name"] {
                Value::Null => {}
                Value::String(name) => return WrittenName::Text(name.clone()),
                _ => return WrittenName::Unknown,
            }
        }
    }
    WrittenName::Absent
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::policy::docker::Tool;

    #[test]
    fn a_dotenv_gives_its_name_or_leaves_it_to_compose_however_it_was_saved() {
        let name = b"COMPOSE_PROJECT_NAME=shop\n";
        for (text, expected) in [
            ([b"# Caf\xe9\nTITLE=\xe9\n", &name[..]].concat(), Some("shop")),
            ([b"\xef\xbb\xbf", &name[..]].concat(), Some("shop")),
            ([&[b'#'; 2 << 20][..], b"\n", name].concat(), Some("shop")),
            (name.iter().flat_map(|&byte| [byte, 0]).collect(), None),
            (b"COMPOSE_PROJECT_NAME: shop".into(), None),
            (b"COMPOSE_PROJECT_NAME=${A:-shop}".into(), None),
        ] {
            let root = tempfile::tempdir().unwrap();
            std::fs::write(root.path().join(".env"), text).unwrap();
            std::fs::write(root.path().join("compose.yaml"), "name: written").unwrap();
            let invocation = Invocation { directory: Some(root.path().into()), ..Default::default() };
            assert_eq!(Project::find(&Line::default(), &invocation).name().as_deref(), expected);
        }
    }

    #[test]
    fn the_files_and_the_name_are_found_as_compose_finds_them() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("My.App/docker-compose.yml", "services: {a: {ports: !reset [], labels: {commit: 12e4567}}}"),
            ("My.App/docker-compose.override.yml", "x-a: &a {b: 1}\nservices: {a: {<<: *a}}"),
            ("My.App/named.yml", "\u{feff}name: first\r\n---\r\nname: 'shop' # ours\r\n"),
            ("My.App/variable.yml", "name: ${NAME}"),
            ("My.App/deep/compose.txt", ""),
            ("My.App/expanded/.env", "A=a\nCOMPOSE_FILE: $A.yml:${B:-b}.yml\nCOMPOSE_PROJECT_NAME=x${B:-y}"),
            ("My.App/appended/.env", "COMPOSE_FILE=../named.yml\nCOMPOSE_FILE=$COMPOSE_FILE:two words.yml"),
            ("My.App/nested/.env", "COMPOSE_PROJECT_NAME=inner"),
            (
                "My.App/dotenv/.env",
                "\u{feff}ODD: it's\r\nexport COMPOSE_FILE=\"a.yml:b.yml\"\r\nCOMPOSE_PROJECT_NAME=mine\r\n",
            ),
        ] {
            crate::host::state::files::write(&root.path().join(path), text.as_bytes(), 0o644).unwrap();
        }
        let usual = "docker-compose.yml docker-compose.override.yml";
        for (directory, words, files, name) in [
            ("deep", "up", usual, Some("myapp")),
            ("deep", "-f ../docker-compose.yml up", "docker-compose.yml", Some("myapp")),
            ("", "-f named.yml -f docker-compose.yml up", "named.yml docker-compose.yml", Some("shop")),
            ("", "-f named.yml -p given up", "named.yml", Some("given")),
            ("", "-f variable.yml up", "variable.yml", None),
            ("", "-f absent.yml up", "absent.yml", None),
            ("", "--project-directory deep -f docker-compose.yml up", "docker-compose.yml", Some("deep")),
            ("expanded", "up", "a.yml b.yml", None),
            ("expanded", "B=c up", "a.yml c.yml", None),
            ("appended", "up", "named.yml two words.yml", None),
            ("nested", "up", usual, Some("inner")),
            ("nested", "COMPOSE_PROJECT_NAME= up", usual, Some("myapp")),
            ("nested", "COMPOSE_DISABLE_ENV_FILE=T up", usual, Some("myapp")),
            ("dotenv", "up", "a.yml b.yml", Some("mine")),
            ("", "--env-file dotenv/.env up", "a.yml b.yml", Some("mine")),
        ] {
            let variable = words.split(' ').next().unwrap().split_once('=');
            let arguments: Vec<_> = words.split(' ').skip(variable.iter().count()).map(Into::into).collect();
            let invocation = Invocation {
                directory: Some(root.path().join("My.App").join(directory)),
                environment: variable.iter().map(|(name, value)| (name.into(), value.into())).collect(),
                ..Default::default()
            };
            let project = Project::find(&Line::read(Tool::DockerCompose, &arguments).unwrap(), &invocation);
            let found: Vec<_> = project.files.iter().map(|file| file.file_name().unwrap().to_str().unwrap()).collect();
            assert_eq!((found.join(" ").as_str(), project.name().as_deref()), (files, name), "{directory}: {words}");
        }
    }
}
