//! Reads devcontainer.json into a workspace's settings.

mod compose;
mod folder;
mod keys;
pub mod metadata;
mod mounts;
mod properties;
mod run_args;
mod source;
#[cfg(test)]
mod tests;
pub mod units;
mod variables;

use std::path::{Path, PathBuf};

use serde_json::Value;
pub use variables::expand_container_env;

use self::keys::Keys;
use self::variables::Variables;
use crate::common::model::dev_container::{DevContainer, Hook};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Settings, Source};
use crate::host::state::{files, paths, text};

/// A word in `initializeCommand` with one of these extensions counts as a script.
const SCRIPTS: [&str; 8] = ["sh", "bash", "zsh", "py", "js", "mjs", "rb", "pl"];

/// The file, the workspace and the caller, from which the file's `${...}` variables get their values.
pub struct Place<'a> {
    pub file: &'a Path,
    pub root: &'a Path,
    pub id: &'a str,
    pub invocation: &'a Invocation,
}

/// What reading the file gave, in addition to its settings.
#[derive(Debug, Default)]
pub struct Findings {
    /// A warning for each thing that dual does not apply.
    pub warnings: Vec<String>,
    /// The other files that decide what is mounted or run, each with the bytes that trust must cover.
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

pub fn apply(text: &str, place: &Place<'_>, settings: &mut Settings) -> Result<Findings> {
    let mut keys = Keys::parse(text, place.file)?;
    let mut files = Vec::new();
    read_keys(&mut keys, place, settings, &mut files)?;
    let warning = |what: String| format!("{}: dual does not apply {what}", place.file.display());
    Ok(Findings { warnings: keys.left(&["name", "$schema"]).map(warning).collect(), files })
}

fn read_keys(
    keys: &mut Keys<'_>,
    place: &Place<'_>,
    settings: &mut Settings,
    files: &mut Vec<(PathBuf, Vec<u8>)>,
) -> Result<()> {
    let mut dev = DevContainer { file: place.file.into(), ..DevContainer::default() };
    let is_compose = keys.has("dockerComposeFile");
    let folder = folder::read(keys, place, is_compose)?;
    Variables::new(place, &folder.path).fill_in(&mut keys.entries);
    settings.source = match is_compose {
        true => Source::Compose(compose::read(keys, place, files)?),
        false => source::read(keys)?,
    };
    properties::read(keys, place.root, settings, &mut dev)?;

    dev.stages.splice(0..0, properties::stage(keys, Hook::Initialize)?);
    dev.waits_for_start =
        keys.take::<String>("waitFor", "a command's key")?.is_some_and(|key| key == "postStartCommand");
    if !is_compose {
        run_args::read(keys, place, settings, &mut dev, files)?;
        // dual's supervisor always takes the place of the image's command.
        keys.entries.retain(|key, value| key != "overrideCommand" || *value != true);
        folder.mount(keys, place, settings, &mut dev)?;
    }
    dev.folder = folder.path;
    read_features(keys, &mut dev, files)?;
    for script in host_scripts(&dev, place.root) {
        files.push((script.clone(), text::bytes(&script)?));
    }
    settings.dev_container = Some(dev);
    Ok(())
}

/// Reads only the features' ids, because the devcontainer CLI reads their options. A feature in the workspace can ask
/// for mounts, so trust must cover its files. It covers the lock file too, which says where the others come from.
fn read_features(keys: &mut Keys<'_>, dev: &mut DevContainer, files: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<()> {
    let features: serde_json::Map<String, Value> = keys.take("features", "an object")?.unwrap_or_default();
    keys.take::<Vec<String>>("overrideFeatureInstallOrder", "a list of features")?;
    dev.features = features.into_iter().map(|(id, _)| id).collect();
    if !dev.features.is_empty() && !files::is_absent(&dev.lock_file()) {
        files.push((dev.lock_file(), text::bytes(&dev.lock_file())?));
    }
    for id in dev.features.iter().filter(|id| id.starts_with("./") || id.starts_with("../")) {
        let directory = paths::resolve(keys.directory(), id);
        if !directory.is_dir() {
            let message = format!("{}: there is no feature at {}", keys.file.display(), directory.display());
            return Err(Failure::new(message).hint("fix `features`, then run `dual trust`"));
        }
        for file in ["devcontainer-feature.json", "install.sh"].map(|name| directory.join(name)) {
            files.push((file.clone(), text::bytes(&file)?));
        }
    }
    Ok(())
}

/// The workspace's scripts that `initializeCommand` names. Trust must cover them, because they run on the host and a
/// routed command can edit them.
fn host_scripts(dev: &DevContainer, root: &Path) -> Vec<PathBuf> {
    let words = dev.stages(&[Hook::Initialize]).flat_map(|stage| &stage.commands).flat_map(|(_, argv)| argv);
    let pieces = words.flat_map(|word| {
        let split = shlex::split(&word.replace([';', '&', '|', '(', ')'], " ")).unwrap_or_default();
        split.into_iter().chain([word.clone()])
    });
    let is_script = |path: &PathBuf| {
        let is_executable = |found: std::fs::Metadata| std::os::unix::fs::MetadataExt::mode(&found) & 0o100 != 0;
        let has_ending = path.extension().is_some_and(|ending| SCRIPTS.iter().any(|known| ending == *known));
        path.starts_with(root) && path.is_file() && (has_ending || path.metadata().is_ok_and(is_executable))
    };
    let mut scripts: Vec<PathBuf> = pieces.map(|word| paths::resolve(root, &word)).filter(is_script).collect();
    scripts.sort();
    scripts.dedup();
    scripts
}

/// Finds devcontainer.json. `path` may be the file, or a directory that has the file in one of the standard places.
pub fn locate(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let usual =
        ["devcontainer.json", ".devcontainer/devcontainer.json", ".devcontainer.json"].map(|name| path.join(name));
    if let Some(file) = usual.iter().find(|file| !files::is_absent(file)) {
        return Ok(file.clone());
    }
    let parent = Some(path.join(".devcontainer")).filter(|parent| parent.is_dir()).unwrap_or(path.into());
    let folders = files::list(&parent)?.into_iter();
    let found: Vec<PathBuf> =
        folders.map(|folder| folder.join("devcontainer.json")).filter(|file| !files::is_absent(file)).collect();
    match &found[..] {
        [] => Ok(usual[0].clone()),
        [file] => Ok(file.clone()),
        several => {
            let names: Vec<String> = several.iter().map(|file| file.display().to_string()).collect();
            Err(Failure::new(format!("there are several dev containers: {}", names.join(", ")))
                .hint("name one of them in `devcontainer`"))
        }
    }
}
