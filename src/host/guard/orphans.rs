//! Finds out whether compose would remove orphans although no flag says so. An orphan is a container of the project
//! that the line's compose files do not define.

use std::io;
use std::path::{Path, PathBuf};

use super::env_file::{self, Variables};
use crate::common::model::invocation::Invocation;
use crate::host::policy::docker::line::{DEFAULT_FILES, Line};
use crate::host::policy::docker::{self, Tool};

pub const VARIABLE: &str = "COMPOSE_REMOVE_ORPHANS";

/// Gives an env file's text.
type Reader<'a> = &'a dyn Fn(&Path) -> io::Result<String>;

/// Why it may, with the way to avoid that. No file is read unless the answer changes the line's classes.
pub fn cause(invocation: &Invocation, read: Reader<'_>) -> Option<String> {
    let (tool, arguments) = (Tool::named(invocation.name())?, invocation.arguments());
    // After an unknown flag, only the guard's own parser can tell whether the word is docker's command.
    let after_word =
        || Line::read(Tool::DockerCompose, &arguments[arguments.iter().position(|word| word == "compose")?..]);
    let line = Line::of_compose(tool, arguments).or_else(after_word)?;
    if docker::read(tool, arguments, true).classes == docker::read(tool, arguments, false).classes {
        return None;
    }
    let cause = find_cause(&line, invocation, read).unwrap_or_else(Some)?;
    Some(format!("{cause}; to keep the orphans, add `--remove-orphans=false` or run it with {VARIABLE}=0"))
}

/// As compose reads a variable that is a switch.
pub fn is_true(value: &str) -> bool {
    ["1", "t", "true", "y"].iter().any(|word| word.eq_ignore_ascii_case(value.trim()))
}

/// The environment wins, even with an empty value. Then come the env files that are named, or else the `.env` where
/// compose starts to look, and then the `.env` beside the compose file that it finds. An error says why the answer
/// is unknown.
fn find_cause(line: &Line, invocation: &Invocation, read: Reader<'_>) -> Result<Option<String>, String> {
    let pairs = invocation.environment.iter().rev();
    let mut known: Variables =
        pairs.map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())).collect();
    if let Some(value) = known.get(VARIABLE) {
        return Ok(is_true(value).then(|| format!("{VARIABLE} is set")));
    }
    let here = invocation.logical_directory().or(invocation.directory.as_deref()).unwrap_or(".".as_ref());
    let mut named: Vec<PathBuf> = line.uses("--env-file").map(|flag| here.join(&flag.value)).collect();
    if named.is_empty() {
        let list = invocation.text_variable("COMPOSE_ENV_FILES").unwrap_or_default();
        named = list.split(',').filter(|file| !file.is_empty()).map(|file| here.join(file)).collect();
    }
    if !named.is_empty() {
        return load(&named, &mut known, read);
    }
    if invocation.text_variable("COMPOSE_DISABLE_ENV_FILE").is_some_and(is_true) {
        return Ok(None);
    }

    let beside = |file: &str| Some(here.join(file).parent()?.to_path_buf());
    let first_file = line.uses("-f --file").find(|flag| flag.value != "-").and_then(|flag| beside(&flag.value));
    let given = line.value("--project-directory --workdir").map(|directory| here.join(directory)).or(first_file);
    let cause = load(&[given.as_deref().unwrap_or(here).join(".env")], &mut known, read)?;
    if given.is_some() || known.contains_key(VARIABLE) {
        return Ok(cause);
    }
    let setting = |name: &str| known.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let has_file = |directory: &&Path| DEFAULT_FILES.iter().any(|name| directory.join(name).exists());
    let project = match setting("COMPOSE_FILE") {
        Some(list) => list.split(setting("COMPOSE_PATH_SEPARATOR").unwrap_or(":")).next().and_then(beside),
        None => here.ancestors().find(has_file).map(Into::into),
    };
    match project {
        Some(project) if project != here => load(&[project.join(".env")], &mut known, read),
        _ => Ok(None),
    }
}

/// Adds to `known` what the files set and it lacks, where a later file wins. Gives the cause, if they turn the
/// variable on.
fn load(files: &[PathBuf], known: &mut Variables, read: Reader<'_>) -> Result<Option<String>, String> {
    let (mut found, mut cause) = (Variables::new(), None);
    for file in files {
        let unknown = |why: &str| format!("{} may set {VARIABLE}, and dual cannot read it ({why})", file.display());
        let text = read(file).map_err(|error| unknown(&error.to_string()))?;
        env_file::parse(&text, known, &mut found).ok_or_else(|| unknown("a value is too deep or too large"))?;
        if found.get(VARIABLE).is_some_and(|value| is_true(value)) {
            cause.get_or_insert_with(|| format!("{} sets {VARIABLE}", file.display()));
        } else {
            cause = None;
        }
    }
    for (name, value) in found {
        known.entry(name).or_insert(value);
    }
    Ok(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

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
