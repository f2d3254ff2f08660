//! The packages outside a workspace that its package.json depends on by path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::host::state::text;

const MAX_PACKAGES: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    dependencies: BTreeMap<String, String>,
    dev_dependencies: BTreeMap<String, String>,
    optional_dependencies: BTreeMap<String, String>,
}

/// Only what really is a package counts, so that `file:/etc` does not get /etc mounted.
pub fn find(root: &Path) -> Vec<PathBuf> {
    let mut found = vec![root.to_path_buf()];
    let mut next = 0;
    while next < MAX_PACKAGES
        && let Some(package) = found.get(next).cloned()
    {
        next += 1;
        for path in dependencies_by_path(&package).iter().filter_map(|path| package.join(path).canonicalize().ok()) {
            let is_package = path.join("package.json").is_file()
                || path.is_file() && path.extension().is_some_and(|kind| kind == "tgz");
            if is_package && path.parent().is_some() && !found.contains(&path) {
                found.push(path);
            }
        }
    }
    found.retain(|package| !package.starts_with(root));
    found
}

fn dependencies_by_path(package: &Path) -> Vec<String> {
    // Every routed command comes through here, and few manifests have such a dependency.
    let text = text::read(&package.join("package.json"))
        .ok()
        .filter(|text| text.contains("file:") || text.contains("link:") || text.contains("\"../"));
    let manifest: Manifest = text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let wanted = [manifest.dependencies, manifest.dev_dependencies, manifest.optional_dependencies]
        .into_iter()
        .flat_map(BTreeMap::into_values);
    let path = |wanted: String| {
        wanted
            .strip_prefix("file:")
            .or(wanted.strip_prefix("link:"))
            .or(wanted.starts_with("../").then_some(&wanted))
            .map(String::from)
    };
    wanted.filter_map(path).collect()
}
