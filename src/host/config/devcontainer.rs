//! Reads devcontainer.json into a workspace's settings.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::parse::is_engine_name;
use super::paths::resolve;
use crate::common::model::invocation::Invocation;
use crate::common::model::record;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Build, MountRequest, Settings, Source, shell_command};

const CREATE_COMMANDS: [&str; 3] = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];

/// What the file's variables refer to.
pub struct Place<'a> {
    pub file: &'a Path,
    pub root: &'a Path,
    pub id: &'a str,
    pub invocation: &'a Invocation,
}

/// Returns a warning for each key that is not applied.
pub fn apply(text: &str, place: &Place<'_>, settings: &mut Settings) -> Result<Vec<String>> {
    let options = jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        ..Default::default()
    };
    let mut document: Value = jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| {
        let cause = match error.kind() {
            jsonc_parser::errors::ParseErrorKind::NestingDepthExceeded => {
                "nested deeper than the limit of 512 levels".into()
            }
            kind => kind.to_string(),
        };
        Failure::new(format!("{}:{}: {cause}", place.file.display(), error.line_display()))
            .hint(crate::host::state::text::syntax_hint(text, error.line_display(), "JSON, with comments allowed"))
    })?;
    substitute_all(&mut document, place);
    let Value::Object(entries) = document else {
        return Err(Failure::new(format!("{}:1: the file does not hold an object", place.file.display()))
            .hint("for example: { \"image\": \"node:22\" }"));
    };
    let mut keys = Keys { entries, text, file: place.file, unapplied: Vec::new() };

    settings.source = source(&mut keys)?;
    let container_env: BTreeMap<String, Scalar> =
        keys.take("containerEnv", "an object of strings")?.unwrap_or_default();
    settings.container_env = container_env.into_iter().map(|(name, value)| (name, value.text())).collect();
    let remote_env: BTreeMap<String, Option<Scalar>> =
        keys.take("remoteEnv", "an object of strings")?.unwrap_or_default();
    settings.remote_env = remote_env.into_iter().map(|(name, value)| (name, value.map(Scalar::text))).collect();
    for port in keys.take::<Vec<Scalar>>("forwardPorts", "a list of ports")?.unwrap_or_default() {
        let port = port.text();
        match port.trim_start_matches("localhost:").trim_start_matches("127.0.0.1:").parse() {
            Ok(number) if number != 0 => settings.add_port(number),
            _ if port.contains(':') => keys.unapplied.push(format!("forwardPorts: {port}")),
            _ => return Err(keys.fault("forwardPorts", "ports from 1 to 65535")),
        }
    }
    for written in keys.take::<Vec<Value>>("mounts", "a list of mounts")?.unwrap_or_default() {
        let wanted = "mounts such as \"source=/data,target=/data,type=bind\"";
        settings.mounts.push(mount(&written, place.root).ok_or_else(|| keys.fault("mounts", wanted))?);
    }
    let mut setup = Vec::new();
    for key in CREATE_COMMANDS {
        if let Some(written) = keys.take::<Value>(key, "a command")? {
            setup.extend(
                commands(&written)
                    .ok_or_else(|| keys.fault(key, "a string, a list of strings, or an object of those"))?,
            );
        }
    }
    settings.setup.splice(0..0, setup);

    let rest = keys.entries.keys().filter(|key| !matches!(key.as_str(), "name" | "$schema")).chain(&keys.unapplied);
    Ok(rest.map(|key| format!("{}: dual does not apply `{key}`", place.file.display())).collect())
}

struct Keys<'a> {
    entries: Map<String, Value>,
    text: &'a str,
    file: &'a Path,
    unapplied: Vec<String>,
}

impl Keys<'_> {
    /// Takes a key out, in any letter case unless that is ambiguous.
    fn take<T: DeserializeOwned>(&mut self, key: &str, wanted: &str) -> Result<Option<T>> {
        let spellings: Vec<String> =
            self.entries.keys().filter(|written| written.eq_ignore_ascii_case(key)).cloned().collect();
        match &spellings[..] {
            [] => Ok(None),
            [written] => {
                let value = self.entries.shift_remove(written).unwrap_or_default();
                serde_json::from_value(value).map_err(|_| self.fault(written, wanted))
            }
            _ => Err(self.fault(key, "one value, but is given twice in different letter case")),
        }
    }

    fn fault(&self, key: &str, wanted: &str) -> Failure {
        let offset = self.text.find(&format!("\"{}\"", key.rsplit('.').next().unwrap_or(key))).unwrap_or(0);
        let line = crate::host::state::text::line_at(self.text.as_bytes(), offset);
        Failure::new(format!("{}:{line}: `{key}` takes {wanted}", self.file.display()))
            .hint("fix that key, then run `dual trust`")
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl Scalar {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            // 3000.0 is 3000.
            Self::Number(number) => {
                number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), |float| float.to_string())
            }
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

fn source(keys: &mut Keys<'_>) -> Result<Source> {
    let build: Map<String, Value> = keys.take("build", "an object")?.unwrap_or_default();
    keys.entries.extend(build.into_iter().map(|(key, value)| (format!("build.{key}"), value)));
    // Before `build`, the first two stood at the top.
    let dockerfile: Option<String> = keys.take("build.dockerfile", "a path")?.or(keys.take("dockerFile", "a path")?);
    let Some(dockerfile) = dockerfile else {
        return match keys.take::<String>("image", "an image's name")? {
            Some(image) if is_engine_name(image.trim(), "/:@") => Ok(Source::Image(image.trim().into())),
            Some(_) => Err(keys.fault("image", "an image's name")),
            None => Err(Failure::new(format!("{} has neither `image` nor `build.dockerfile`", keys.file.display()))
                .hint(
                    "add one; for a compose service, start it and put `container = \"its name\"` in .dual.toml instead",
                )),
        };
    };
    let context: Option<String> = keys.take("build.context", "a path")?.or(keys.take("context", "a path")?);
    let mut options: Vec<String> = keys.take("build.options", "a list of strings")?.unwrap_or_default();
    let arguments: BTreeMap<String, Scalar> = keys.take("build.args", "an object of strings")?.unwrap_or_default();
    options.extend(arguments.into_iter().map(|(name, value)| format!("--build-arg={name}={}", value.text())));
    options.extend(keys.take::<String>("build.target", "a stage's name")?.map(|target| format!("--target={target}")));
    let caches = match keys.take::<Value>("build.cacheFrom", "images")? {
        Some(Value::Array(caches)) => caches,
        cache => cache.into_iter().collect(),
    };
    options.extend(caches.iter().filter_map(Value::as_str).map(|cache| format!("--cache-from={cache}")));
    let base = keys.file.parent().unwrap_or(Path::new("/"));
    Ok(Source::Build(Build {
        dockerfile: resolve(base, &dockerfile),
        context: resolve(base, context.as_deref().unwrap_or(".")),
        options,
    }))
}

/// An object, or the value of docker's `--mount`, which is a line of CSV.
fn mount(written: &Value, root: &Path) -> Option<MountRequest> {
    let fields: Vec<(String, String)> = match written {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), value.as_str().map_or(value.to_string(), String::from)))
            .collect(),
        Value::String(line) => {
            let record = csv::ReaderBuilder::new()
                .has_headers(false)
                .from_reader(line.as_bytes())
                .into_records()
                .next()?
                .ok()?;
            let pairs = record.iter().map(|field| field.split_once('=').unwrap_or((field, "true")));
            pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
        }
        _ => return None,
    };
    let field = |names: &[&str]| {
        fields.iter().find(|(key, _)| names.contains(&key.to_lowercase().as_str())).map(|(_, value)| value.as_str())
    };
    let source = field(&["source", "src"]);
    Some(MountRequest {
        source: match field(&["type"]).unwrap_or("volume").to_lowercase().as_str() {
            "bind" => record::Source::Host(resolve(root, source?)),
            "volume" => record::Source::Volume(source.unwrap_or_default().into()),
            "tmpfs" => record::Source::Memory,
            _ => return None,
        },
        target: resolve(root, field(&["target", "destination", "dst"]).filter(|target| target.starts_with('/'))?),
        read_only: field(&["readonly", "ro"])
            .is_some_and(|value| !matches!(value.to_lowercase().as_str(), "false" | "0")),
    })
}

/// A string is for the shell, a list is an argv, and an object holds several of those.
fn commands(written: &Value) -> Option<Vec<Vec<String>>> {
    let one = |written: &Value| match written {
        Value::String(script) => Some(shell_command(script)),
        _ => serde_json::from_value::<Vec<String>>(written.clone()).ok(),
    };
    let all: Vec<Vec<String>> = match written {
        Value::Object(named) => named.values().map(one).collect::<Option<_>>()?,
        _ => vec![one(written)?],
    };
    Some(all.into_iter().filter(|argv| !argv.is_empty()).collect())
}

fn substitute_all(value: &mut Value, place: &Place<'_>) {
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
