//! Finds the download caches that a project's containers mount. Their tools allow several writers at once, so `shared`
//! can list them.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::host::cli::init::tree::{Tree, regex};
use crate::host::cli::init::uses_docker::{COMPOSE_FILES, SCRIPTS};
use crate::host::config::is_image_name;

/// The caches' paths within a home directory.
const CACHES: &str = concat!(
    r"(?:\.m2|\.gradle|\.ivy2|\.sbt|\.npm|\.yarn|\.pnpm-store|\.local/share/pnpm|\.bun/install/cache|\.cargo|go/pkg",
    r"|\.nuget|\.composer|\.pub-cache|\.ccache",
    r"|\.cache/(?:pip|uv|pypoetry|yarn|pnpm|deno|go-build|composer|coursier|ccache|sccache|ms-playwright|Cypress|huggingface))",
    r"(?:/[\w.-]+)*",
);
const DEV_CONTAINER_FILES: &str = r"\.devcontainer(\.json|/.*\.(json|ya?ml))";

/// The caches' host paths and volume names, in the form that `shared` takes.
pub fn find(tree: &Tree) -> Vec<String> {
    let home = r"(?:~|\$HOME|\$[{(]HOME[})])";
    let mounted = regex(&format!(
        r#"(?m){home}/({CACHES})/?["']?:/|(?:source|src|device)(?:=|: *)["']?{home}/({CACHES})/?(?:["',}} ]|$)"#
    ));
    let is_cache = regex(&format!("/{CACHES}/?$"));
    let mut found = BTreeSet::new();
    for file in tree.matching(&[COMPOSE_FILES, SCRIPTS, DEV_CONTAINER_FILES].join("|")) {
        let code = tree.code(file);
        let paths = mounted.captures_iter(&code).filter_map(|path| path.get(1).or(path.get(2)));
        found.extend(paths.map(|path| format!("~/{}", path.as_str())));
    }
    for file in tree.matching(&[COMPOSE_FILES, DEV_CONTAINER_FILES].join("|")) {
        let data = tree.data(file);
        let volumes = external_volumes(&data).into_iter().chain(dev_container_volumes(&data));
        let is_name = |name: &str| is_image_name(name) && !name.contains(['/', ':', '@']);
        found.extend(volumes.filter(|(name, target)| is_name(name) && is_cache.is_match(target)).map(|(name, _)| name));
    }
    found.into_iter().collect()
}

/// The name of each external volume in a compose file, and the path at which a service mounts it.
fn external_volumes(file: &Value) -> Vec<(String, String)> {
    let services = file["services"].as_object().into_iter().flat_map(|services| services.values());
    let external = |mount: &Value| {
        let (key, target) = match mount.as_str() {
            Some(short) => (short.split(':').next()?, short.split(':').nth(1)?),
            None => (mount["source"].as_str()?, mount["target"].as_str()?),
        };
        let volume = &file["volumes"][key];
        (volume["external"] == true).then(|| (volume["name"].as_str().unwrap_or(key).into(), target.into()))
    };
    services.filter_map(|service| service["volumes"].as_array()).flatten().filter_map(external).collect()
}

/// The source and the target of each of a devcontainer.json's `mounts`.
fn dev_container_volumes(file: &Value) -> Vec<(String, String)> {
    let field = |mount: &Value, name: &str| -> Option<String> {
        let in_text = || mount.as_str()?.split(',').find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='));
        mount[name].as_str().or_else(in_text).map(String::from)
    };
    let mounts = file["mounts"].as_array().into_iter().flatten();
    mounts.filter_map(|mount| field(mount, "source").zip(field(mount, "target"))).collect()
}
