//! Expands `${...}` in the strings of devcontainer.json.

use std::path::Path;

use serde_json::{Map, Value};

use super::Place;

/// The variables whose values are known before the container exists.
pub struct Variables<'a> {
    place: &'a Place<'a>,
    folder: &'a Path,
}

impl<'a> Variables<'a> {
    pub fn new(place: &'a Place<'a>, folder: &'a Path) -> Self {
        Self { place, folder }
    }

    pub fn fill_in(&self, entries: &mut Map<String, Value>) {
        entries.values_mut().for_each(|value| self.fill_in_value(value));
    }

    pub fn filled(&self, text: &str) -> String {
        substitute(text, &|variable| self.value(variable))
    }

    fn fill_in_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.filled(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill_in_value(item)),
            Value::Object(entries) => self.fill_in(entries),
            _ => {}
        }
    }

    fn value(&self, variable: &str) -> Option<String> {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        match variable {
            "localWorkspaceFolder" => Some(self.place.root.display().to_string()),
            "containerWorkspaceFolder" => Some(self.folder.display().to_string()),
            "localWorkspaceFolderBasename" => Some(name(self.place.root)),
            "containerWorkspaceFolderBasename" => Some(name(self.folder)),
            "devcontainerId" => Some(self.place.id.into()),
            _ => {
                let reference = variable.strip_prefix("localEnv:").or(variable.strip_prefix("env:"))?;
                Some(or_default(reference, &|name| self.place.invocation.text_variable(name).map(String::from)))
            }
        }
    }
}

/// Fills in `${containerEnv:NAME}`, which is known only once there is a container.
pub fn expand_container_env(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    substitute(text, &|variable| Some(or_default(variable.strip_prefix("containerEnv:")?, lookup)))
}

/// Looks up a reference that is written `NAME` or `NAME:default`.
fn or_default(reference: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    let (name, default) = reference.split_once(':').unwrap_or((reference, ""));
    lookup(name).unwrap_or_else(|| default.into())
}

/// Replaces each `${...}` that `lookup` knows. Any other is left for a shell to expand.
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
