//! `${...}` in the file's strings.

use serde_json::Value;

use super::Place;

pub fn substitute_all(value: &mut Value, place: &Place<'_>) {
    match value {
        Value::String(text) => *text = substitute(text, &|variable| local_variable(variable, place)),
        Value::Array(items) => items.iter_mut().for_each(|item| substitute_all(item, place)),
        Value::Object(entries) => entries.values_mut().for_each(|item| substitute_all(item, place)),
        _ => {}
    }
}

fn local_variable(variable: &str, place: &Place<'_>) -> Option<String> {
    match variable {
        "localWorkspaceFolder" | "containerWorkspaceFolder" => Some(place.root.display().to_string()),
        "localWorkspaceFolderBasename" | "containerWorkspaceFolderBasename" => {
            Some(place.root.file_name()?.display().to_string())
        }
        "devcontainerId" => Some(place.id.into()),
        _ => {
            let reference = variable.strip_prefix("localEnv:").or(variable.strip_prefix("env:"))?;
            Some(or_default(reference, &|name| place.invocation.text_variable(name).map(String::from)))
        }
    }
}

/// Fills in `${containerEnv:NAME}`, which is known only once there is a container.
pub fn expand_container_env(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    substitute(text, &|variable| Some(or_default(variable.strip_prefix("containerEnv:")?, lookup)))
}

/// `NAME` or `NAME:default`.
fn or_default(reference: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    let (name, default) = reference.split_once(':').unwrap_or((reference, ""));
    lookup(name).unwrap_or_else(|| default.into())
}

/// Replaces each `${...}` that `lookup` knows. The others are for the shell.
fn substitute(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split("${");
    let mut result = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.split_once('}').and_then(|(variable, rest)| Some((lookup(variable)?, rest))) {
            Some((value, rest)) => result.extend([&value, rest]),
            None => result.extend(["${", piece]),
        }
    }
    result
}
