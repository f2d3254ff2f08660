//! Finds out whether compose would remove orphans although no flag says so. An orphan is a container of the project
//! that the line's compose files do not define.

use std::io;
use std::path::Path;

use crate::common::model::invocation::Invocation;
use crate::host::compose::Project;
use crate::host::policy::docker::line::Line;
use crate::host::policy::docker::{self, Tool};

pub const VARIABLE: &str = "COMPOSE_REMOVE_ORPHANS";

/// Gives an env file's text.
type Reader<'a> = &'a dyn Fn(&Path) -> io::Result<String>;

/// Why compose may remove orphans, with the way to avoid that. No file is read unless the answer changes the line's classes.
pub fn cause(invocation: &Invocation, read: Reader<'_>) -> Option<String> {
    let (tool, arguments) = (Tool::named(invocation.name())?, invocation.arguments());
    // After an unknown flag, only the guard's own parser can tell whether the word is docker's command.
    let after_word =
        || Line::read(Tool::DockerCompose, &arguments[arguments.iter().position(|word| word == "compose")?..]);
    let line = Line::of_compose(tool, arguments).or_else(after_word)?;
    if docker::read(tool, arguments, true).classes == docker::read(tool, arguments, false).classes {
        return None;
    }
    let cause = find_cause(&line, invocation, read)?;
    Some(format!("{cause}; to keep the orphans, add `--remove-orphans=false` or run it with {VARIABLE}=0"))
}

/// Whether compose takes the value of a variable for "on".
pub fn is_true(value: &str) -> bool {
    ["1", "t", "true", "y"].iter().any(|word| word.eq_ignore_ascii_case(value.trim()))
}

/// The caller's environment wins over the env files, even with an empty value.
fn find_cause(line: &Line, invocation: &Invocation, read: Reader<'_>) -> Option<String> {
    if let Some((_, value)) = invocation.environment.iter().find(|(name, _)| name == VARIABLE) {
        return is_true(&value.to_string_lossy()).then(|| format!("{VARIABLE} is set"));
    }
    let env_files = Project::find_with(line, invocation, read).env_files;
    if let Some((value, file)) = env_files.entry(VARIABLE) {
        return is_true(value).then(|| format!("{} sets {VARIABLE}", file.display()));
    }
    let (file, cause) = env_files.unreadable?;
    Some(format!("{} may set {VARIABLE}, and dual cannot read it ({cause})", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::compose::env_file;

    #[test]
    fn the_variable_is_found_where_compose_finds_it() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("on/.env", "COMPOSE_REMOVE_ORPHANS=1"),
            ("on/compose.yaml", ""),
            ("on/deep/other", ""),
            ("on/off/.env", "COMPOSE_REMOVE_ORPHANS=0"),
            ("on/inner/compose.yml", ""),
            ("points/.env", "COMPOSE_FILE=../on/compose.yaml:other.yaml"),
            ("venv/.env/bin", ""),
        ] {
            crate::host::state::files::write(&root.path().join(path), text.as_bytes(), 0o644).unwrap();
        }
        for (directory, line, expected) in [
            ("on", "docker compose up", true),
            ("on", "docker-compose create", true),
            ("on", "docker --novel value compose up", true),
            ("on", "podman --url x compose run db", true),
            ("on", "colima ssh -- sudo docker compose up", true),
            ("on/deep", "docker compose up", true),
            ("points", "docker compose up", true),
            ("", "docker compose -f - -f on/x.yaml up", true),
            ("", "docker compose --project-directory=on -f x.yaml up", true),
            ("", "docker compose --env-file on/off/.env --env-file on/.env up", true),
            ("", "docker compose --env-file /dev/zero up", true),
            ("", "COMPOSE_FILE=on/x.yaml docker compose up", true),
            ("", "COMPOSE_ENV_FILES=absent,on/.env docker compose up", true),
            ("", "COMPOSE_REMOVE_ORPHANS=Y docker compose up", true),
            ("on", "COMPOSE_DISABLE_ENV_FILE=1 docker compose --env-file .env up", true),
            ("on", "COMPOSE_DISABLE_ENV_FILE=1 docker compose up", false),
            ("on", "COMPOSE_REMOVE_ORPHANS= docker compose up", false),
            ("on", "COMPOSE_ENV_FILES=.env docker compose --env-file /dev/null up", false),
            ("on", "docker compose --env-file .env --env-file off/.env up", false),
            ("on", "docker compose -f inner/compose.yml up", false),
            ("on", "docker compose up --remove-orphans=false", false),
            ("on", "docker compose ps", false),
            ("on", "docker run image compose up", false),
            ("on", "podman-compose up", false),
            ("on/off", "docker compose up", false),
            ("on/inner", "docker compose up", false),
            ("venv", "docker compose up", false),
        ] {
            let variable = line.split_once(' ').unwrap().0.split_once('=');
            let invocation = Invocation {
                argv: line.split(' ').skip(variable.iter().count()).map(Into::into).collect(),
                environment: variable.iter().map(|(name, value)| (name.into(), value.into())).collect(),
                directory: Some(root.path().join(directory)),
                ..Invocation::default()
            };
            assert_eq!(cause(&invocation, &env_file::read).is_some(), expected, "{directory}: {line}");
        }
    }
}
