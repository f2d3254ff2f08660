//! The files and the project's name that compose would find for a line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::common::model::invocation::Invocation;
use crate::host::config::paths;
use crate::host::policy::docker::line::Line;
use crate::host::state::{dotenv, text};

const DEFAULTS: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDES: [&str; 4] =
    ["compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"];
const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";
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
    let found =
        start.ancestors().find_map(|directory| Some([Some(among(directory, DEFAULTS)?), among(directory, OVERRIDES)]));
    found.into_iter().flatten().flatten().collect()
}

fn dotenv(files: &[PathBuf]) -> BTreeMap<String, String> {
    // Only compose knows all the ways to expand a variable, so a name that has one is kept from looking plain.
    let masked = |line: &str| match line.split_once('=') {
        Some((name, value)) if name.trim().ends_with(NAME_VARIABLE) && !name.contains('#') && value.contains('$') => {
            format!("{NAME_VARIABLE}=?\n")
        }
        _ => format!("{line}\n"),
    };
    let texts = files.iter().filter_map(|file| text::read(file).ok());
    texts.flat_map(|text| dotenv::variables(&text.lines().map(masked).collect::<String>())).collect()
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
