//! Separates the caches that hold programs for one system, such as npx's packages and pip's wheels. HOME is shared with
//! the host, so each system needs its own caches. They stay in HOME, where all worktrees share them.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::super::variables::Variables;
use super::super::{Cache, make_directory};
use super::{entries, hash, npm};
use crate::common::model::logs::OrLog;

/// Each tool's variable, and the name of its directory. A variable that the caller or the workspace has set is not
/// changed.
const MOVED: [(&str, &str); 4] = [
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("POETRY_CACHE_DIR", "pypoetry"),
    ("PRE_COMMIT_HOME", "pre-commit"),
];

pub fn separate(program: &OsStr, directory: &Path, home: &Path, variables: &mut Variables<'_>, cache: &mut Cache) {
    let system = cache.get("system", "".as_ref(), || Some(system().into())).unwrap_or_default();
    let own = variables.get("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from).join("dual").join(&system);
    for (variable, name) in MOVED {
        if variables.get(variable).is_none() {
            variables.set(variable, own.join(name));
        }
    }
    // npm warns of a setting that it does not know, so only pnpm gets these.
    if ["pnpm", "pnpx"].iter().any(|name| program == *name) {
        for (variable, value) in [
            ("npm_config_cache_dir", own.join("pnpm").as_os_str()),
            ("npm_config_side_effects_cache", "false".as_ref()),
        ] {
            if variables.get_in_any_case(variable).is_none() {
                variables.set(variable, value);
            }
        }
    }

    let chosen = variables.get_in_any_case("npm_config_cache").filter(|value| !value.is_empty()).map(OsString::from);
    let key = [directory.as_os_str(), home.as_os_str(), chosen.as_deref().unwrap_or_default()].join(OsStr::new("\0"));
    if let Some(of_npm) = cache.get("npm cache", &key, || of_npm(chosen, directory, home, &system)) {
        variables.0.retain(|entry| !entry.to_ascii_lowercase().starts_with(b"npm_config_cache="));
        variables.set("npm_config_cache", of_npm);
    }
}

/// npm has one setting for npx's packages and for its downloads. So the system's cache lies in the usual one, and has
/// a link to the downloads there.
fn of_npm(chosen: Option<OsString>, directory: &Path, home: &Path, system: &OsStr) -> Option<OsString> {
    let in_npmrc = |folder: &Path| {
        let text = std::fs::read_to_string(folder.join(".npmrc")).ok()?;
        Some(npm::in_home(npm::setting_in(&text, "cache")?, home))
    };
    let project = directory.ancestors().find(|folder| folder.join("package.json").exists());
    let chosen = chosen.or_else(|| project.into_iter().chain([home]).find_map(in_npmrc));
    let usual = chosen.map_or(home.join(".npm"), |chosen| directory.join(chosen));
    let (own, downloads) = (usual.join("_dual").join(system), usual.join("_cacache"));
    // Until npm has been used, there is nothing to link to. No directory is made for a tool that may never run.
    if downloads.is_dir() && own.join("_cacache").symlink_metadata().is_err() {
        make_directory(&own)
            .and_then(|()| symlink("../../_cacache", own.join("_cacache")))
            .or_log("share npm's downloads");
    } else if own.join("_cacache").is_symlink() && !downloads.exists() {
        make_directory(&downloads).or_log("make npm's cache");
    }
    Some(own.into())
}

/// A name for the image's distribution, libc and processor.
fn system() -> String {
    let release = std::fs::read("/etc/os-release").unwrap_or_default();
    let is_loader = |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
    let mut loaders: Vec<PathBuf> =
        ["/lib", "/lib64"].into_iter().flat_map(|lib| entries(lib.as_ref())).filter(is_loader).collect();
    loaders.sort();
    format!("{}-{:.8}", rustix::system::uname().machine().to_string_lossy(), hash((release, loaders)))
}
