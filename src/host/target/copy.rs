//! What a container with a copy of the workspace needs, in an engine or in a pod.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Subject;
use crate::common::model::invocation::Invocation;
use crate::common::model::mount::Source;
use crate::common::model::spec::ContainerSpec;
use crate::host::state::programs;

/// dual's git config, which `GIT_CONFIG_SYSTEM` names. It is outside HOME, because HOME is the user's to change.
pub const GIT_CONFIG: &str = "/.dual-runtime/gitconfig";

/// The directories in one mount that lead to another. dual makes them, because the runtime would make them as root.
pub fn directories_between_mounts(spec: &ContainerSpec) -> BTreeSet<&Path> {
    let is_in_own = |path: &&Path| {
        spec.mount_at(path).is_some_and(|it| matches!(it.source, Source::Synced | Source::Volume(_)) && !it.read_only)
    };
    spec.mounts.iter().flat_map(|mount| mount.target.ancestors().skip(1).filter(is_in_own)).collect()
}

/// The user's name and address, because HOME's config is not there. It also tells git not to go by inodes and times of
/// change, because a synced index has the host's.
pub fn git_config(subject: Subject<'_>) -> String {
    let setting = |key: &str| {
        let value = git_user(key, subject.root, subject.invocation)?.replace('\\', "\\\\").replace('"', "\\\"");
        Some(format!("{key} = \"{}\"\n", value.replace('\n', " ")))
    };
    let user: String = ["name", "email"].into_iter().filter_map(setting).collect();
    format!("[include]\npath = /etc/gitconfig\n[core]\ncheckStat = minimal\ntrustctime = false\n[user]\n{user}")
}

/// The caller's `user.name` or `user.email`, as the host's git has it in this directory.
pub fn git_user(key: &str, directory: &Path, invocation: &Invocation) -> Option<String> {
    let mut git = Command::new(programs::real("git".as_ref(), invocation).next()?);
    git.args(["config", "--get", &format!("user.{key}")]).current_dir(directory);
    let output = git.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|value| !value.is_empty())
}
