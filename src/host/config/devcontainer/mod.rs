//! Reads devcontainer.json into a workspace's settings.

mod keys;
mod mounts;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

pub use variables::expand_container_env;

use self::keys::{Keys, Scalar};
use self::mounts::mount;
use self::variables::substitute_all;
use super::parse::is_engine_name;
use super::paths::resolve;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Build, Settings, Source, shell_command};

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
