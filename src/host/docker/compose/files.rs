//! The files and the project's name that compose would find for a line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::config::paths;
use crate::host::policy::docker::line::{DEFAULT_FILES, Line};
use crate::host::state::{dotenv, text};

const OVERRIDES: [&str; 4] =
    ["compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"];
const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";
/// Stands for a name that only compose can work out. No project can have it.
const UNKNOWN: &str = "?";
pub const FILE: &str = "-f --file";
pub const PROJECT_NAME: &str = "-p --project-name";
pub const PROJECT_DIRECTORY: &str = "--project-directory --workdir";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Project {
    pub files: Vec<PathBuf>,
    pub directory: PathBuf,
    /// From the line, or from the caller's variables.
    pub given_name: Option<String>,
    /// From `.env`.
    dotenv_name: Option<String>,
    /// The files that such a name may be in. The last wins.
    dotenv_files: Vec<PathBuf>,
    /// The files' `name`, as it is written. An error if a file cannot be read here.
    written_name: Option<Result<String, ()>>,
}

/// What compose makes of a directory's name.
pub fn project_name(directory: &Path) -> String {
    let name = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let kept: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c)).collect();
    kept.trim_start_matches(['_', '-']).into()
}

/// The nearest at or above that directory, and the override beside it.
fn default_files(start: &Path) -> Vec<PathBuf> {
    let among =
        |directory: &Path, names: [&str; 4]| names.iter().map(|name| directory.join(name)).find(|file| file.exists());
    let found = start
        .ancestors()
        .find_map(|directory| Some([Some(among(directory, DEFAULT_FILES)?), among(directory, OVERRIDES)]));
    found.into_iter().flatten().flatten().collect()
}

/// The variables that compose reads for itself. A file that cannot be read may give the project any name.
fn dotenv(files: &[PathBuf]) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for file in files {
        let text = dotenv::read(file).ok().filter(|text| !text.contains('\0'));
        let is_name =
            |line: &&str| line.trim_start().trim_start_matches("export").trim_start().starts_with(NAME_VARIABLE);
        let mut variables = text.as_deref().map(dotenv::variables).unwrap_or_default();
        // Only compose knows all the ways to write a variable and to expand one.
        let is_unknown = |line: &str| line.contains('$') || dotenv::variables(line).is_empty();
        if text.is_none_or(|text| text.lines().rfind(is_name).is_some_and(is_unknown)) {
            variables.insert(NAME_VARIABLE.into(), UNKNOWN.into());
        }
        all.extend(variables);
    }
    all
}

fn dotenv_name(files: &[PathBuf]) -> Option<String> {
    dotenv(files).remove(NAME_VARIABLE).filter(|name| !name.is_empty())
}

fn written_name(file: &Path) -> Option<Result<String, ()>> {
    #[derive(Deserialize)]
    struct Named {
        name: Option<String>,
    }
    let named = text::read(file).ok().and_then(|text| serde_saphyr::from_str::<Named>(&text).ok());
    named.map_or(Some(Err(())), |named| named.name.map(Ok))
}

impl Project {
    pub fn find(line: &Line, invocation: &Invocation) -> Self {
        let here = invocation.logical_directory().or(invocation.directory.as_deref()).unwrap_or("/".as_ref());
        let variable = |name: &str| invocation.text_variable(name).map(String::from);
        let path =
            |text: &str| if text.contains("://") || text.starts_with("git@") { text.into() } else { here.join(text) };
        let given_directory = line.value(PROJECT_DIRECTORY).map(path);
        let mut env_files: Vec<PathBuf> = line.uses("--env-file").map(|flag| path(&flag.value)).collect();
        if let Some(list) = variable("COMPOSE_ENV_FILES").filter(|_| env_files.is_empty()) {
            env_files = list.split(',').map(path).collect();
        }
        let is_disabled =
            variable("COMPOSE_DISABLE_ENV_FILE").is_some_and(|value| ["1", "true"].contains(&&*value.to_lowercase()));
        let dotenv_in = |directory: &Path| match &env_files[..] {
            [] if !is_disabled => vec![directory.join(".env")],
            named => named.into(),
        };

        let mut files: Vec<PathBuf> = line.uses(FILE).map(|flag| path(&flag.value)).collect();
        let start = given_directory.clone().or_else(|| files.first()?.parent().map(Into::into)).unwrap_or(here.into());
        let first_files = dotenv_in(&start);
        let first = dotenv(&first_files);
        let setting =
            |name: &str| variable(name).or_else(|| first.get(name).cloned()).filter(|value| !value.is_empty());
        if let Some(list) = setting("COMPOSE_FILE").filter(|_| files.is_empty()) {
            files = list.split(&setting("COMPOSE_PATH_SEPARATOR").unwrap_or(":".into())).map(path).collect();
        }
        if files.is_empty() {
            files = default_files(&start);
        }
        let directory = given_directory.or_else(|| files.first()?.parent().map(Into::into)).unwrap_or(start);
        let directory = paths::resolve(&directory, ".");
        let dotenv_files = [dotenv_in(&directory), first_files].concat();
        Self {
            given_name: line.value(PROJECT_NAME).map(String::from).or_else(|| variable(NAME_VARIABLE)),
            dotenv_name: dotenv_name(&dotenv_files),
            dotenv_files,
            written_name: files.iter().rev().find_map(|file| written_name(file)),
            files,
            directory,
        }
    }

    /// Fails if a file of variables cannot be read, because it may name the project and its files.
    pub fn check_env_files(&self) -> Result<(), Failure> {
        let hint = "make it a regular file that you can read, or export its variables and pass `--env-file /dev/null`";
        self.dotenv_files
            .iter()
            .try_for_each(|file| dotenv::read(file).map(drop))
            .map_err(|error| Failure::from(error).hint(hint))
    }

    /// The name for compose 1, which prints none and takes none from a compose file.
    pub fn name_for_compose_1(&self) -> Result<String, Failure> {
        match self.given_name.as_ref().or(self.dotenv_name.as_ref()) {
            Some(name) if name == UNKNOWN => Err(Failure::new(
                "dual cannot work out the project's name from .env, and this compose does not print it",
            )
            .hint(format!("export {NAME_VARIABLE}, or use a current docker compose"))),
            Some(name) => Ok(project_name(name.as_ref())),
            None => Ok(project_name(&self.directory)),
        }
    }

    /// Compose finds neither a file nor a name, and will say so.
    pub fn is_absent(&self) -> bool {
        self.files.is_empty() && self.given_name.is_none() && self.dotenv_name.is_none()
    }

    /// `None` where only compose can tell.
    pub fn name(&self) -> Option<String> {
        let is_plain = |name: &String| *name == project_name(name.as_ref()) && !name.is_empty();
        self.given_name.clone().or_else(|| self.own_name(&self.directory, self.dotenv_name.clone())).filter(is_plain)
    }

    fn own_name(&self, directory: &Path, dotenv_name: Option<String>) -> Option<String> {
        dotenv_name.or_else(|| self.written_name.clone().map_or(Some(project_name(directory)), Result::ok))
    }

    /// Whether the name comes from this checkout's own directory or `.env`, so that the same line in the
    /// main checkout would have another. `in_main` gives a path's counterpart there.
    pub fn is_named_for_its_place(&self, name: &str, in_main: impl Fn(&Path) -> PathBuf) -> bool {
        let files: Vec<PathBuf> = self.dotenv_files.iter().map(|file| in_main(file)).collect();
        let theirs = self.own_name(&in_main(&self.directory), dotenv_name(&files));
        self.own_name(&self.directory, self.dotenv_name.clone()).as_deref() == Some(name)
            && theirs.is_some_and(|theirs| theirs != name && theirs == project_name(theirs.as_ref()))
    }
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
        ] {
            let root = tempfile::tempdir().unwrap();
            std::fs::write(root.path().join(".env"), text).unwrap();
            let invocation = Invocation { directory: Some(root.path().into()), ..Default::default() };
            assert_eq!(Project::find(&Line::default(), &invocation).name().as_deref(), expected);
        }
    }

    #[test]
    fn the_files_and_the_name_are_found_as_compose_finds_them() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("My.App/docker-compose.yml", "services: {a: {ports: !reset []}}"),
            ("My.App/docker-compose.override.yml", "x-a: &a {b: 1}\nservices: {a: {<<: *a}}"),
            ("My.App/named.yml", "\u{feff}name: 'shop' # ours\r\n"),
            ("My.App/variable.yml", "name: ${NAME}"),
            ("My.App/deep/compose.txt", ""),
            ("My.App/expanded/.env", "A=a\nCOMPOSE_FILE=${A}.yml\nCOMPOSE_PROJECT_NAME=x${B:-y}"),
            (
                "My.App/dotenv/.env",
                "\u{feff}ODD: it's\r\nexport COMPOSE_FILE=\"a.yml:b.yml\"\r\nCOMPOSE_PROJECT_NAME=mine\r\n",
            ),
        ] {
            crate::host::state::files::write(&root.path().join(path), text.as_bytes(), 0o644).unwrap();
        }
        for (directory, words, files, name) in [
            ("deep", "up", "docker-compose.yml docker-compose.override.yml", Some("myapp")),
            ("deep", "-f ../docker-compose.yml up", "docker-compose.yml", Some("myapp")),
            ("", "-f named.yml -f docker-compose.yml up", "named.yml docker-compose.yml", Some("shop")),
            ("", "-f named.yml -p given up", "named.yml", Some("given")),
            ("", "-f variable.yml up", "variable.yml", None),
            ("", "-f absent.yml up", "absent.yml", None),
            ("", "--project-directory deep -f docker-compose.yml up", "docker-compose.yml", Some("deep")),
            ("expanded", "up", "a.yml", None),
            ("dotenv", "up", "a.yml b.yml", Some("mine")),
            ("", "--env-file dotenv/.env up", "a.yml b.yml", Some("mine")),
        ] {
            let arguments: Vec<_> = words.split(' ').map(Into::into).collect();
            let invocation =
                Invocation { directory: Some(root.path().join("My.App").join(directory)), ..Default::default() };
            let project = Project::find(&Line::read(Tool::DockerCompose, &arguments).unwrap(), &invocation);
            let found: Vec<_> = project.files.iter().map(|file| file.file_name().unwrap().to_str().unwrap()).collect();
            assert_eq!((found.join(" ").as_str(), project.name().as_deref()), (files, name), "{words}");
        }
    }
}
