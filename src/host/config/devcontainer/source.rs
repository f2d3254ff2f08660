//! Reads `image` and `build`, which say where a dev container's image comes from.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::keys::{Keys, Scalar};
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Build, Source};
use crate::host::config::keys::is_image_name;
use crate::host::state::paths::resolve;

pub fn read(keys: &mut Keys<'_>) -> Result<Source> {
    let build: Map<String, Value> = keys.take("build", "an object")?.unwrap_or_default();
    keys.entries.extend(build.into_iter().map(|(key, value)| (format!("build.{key}"), value)));
    // Older files have the Dockerfile and the context at the top level, and not under `build`.
    let dockerfile: Option<String> = keys.take("build.dockerfile", "a path")?.or(keys.take("dockerFile", "a path")?);
    let Some(dockerfile) = dockerfile else {
        return match keys.take::<String>("image", "an image's name")? {
            Some(image) if is_image_name(image.trim()) => Ok(Source::Image(image.trim().into())),
            Some(_) => Err(keys.fault("image", "an image's name")),
            None => Err(Failure::new(format!("{} has neither `image` nor `build.dockerfile`", keys.file.display()))
                .hint("add one, or `dockerComposeFile` and `service`")),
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
    let base = keys.directory();
    Ok(Source::Build(Build {
        dockerfile: resolve(base, &dockerfile),
        context: resolve(base, context.as_deref().unwrap_or(".")),
        options,
    }))
}
