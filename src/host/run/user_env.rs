//! `userEnvProbe`: the variables that the start-up files of a dev container's shell set. They are kept in the record, so
//! that no command has to start that shell.

use std::collections::HashSet;

use super::Result;
use super::environment::{DEFAULT_PATH, of_account};
use crate::common::model::dev_container::DevContainer;
use crate::common::model::environment::is_among;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::remote_user::ShellProbe;
use crate::common::model::report::{self, Failure, quote};
use crate::host::config::TrustedWorkspace;
use crate::host::state::user_home;
use crate::host::target::docker::Engine;

/// These describe the probing shell itself, or are set for each command.
const OF_THE_SHELL: &[&str] = &["_", "PWD", "OLDPWD", "SHLVL", "PS1", "TERM", "HOME", "USER", "LOGNAME", "SHELL"];

/// Returns what the shell adds to the container's variables, as `NAME=value`. A shell that fails adds nothing.
pub fn probe(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<Vec<String>> {
    let flags = workspace.settings.dev_container.as_ref().and_then(DevContainer::probe_flags);
    let (Some(flags), Some(supervisor)) = (flags, record.transport.supervisor()) else { return Ok(Vec::new()) };
    let user = record.spec.remote_user.as_ref();
    let mut variables: Vec<(String, String)> =
        of_account(&record.spec).into_iter().map(|(name, value)| (name.into(), value)).collect();
    // The start-up files in the host's HOME are written for the host.
    let private_home = if workspace.settings.private_home { Some(user_home()?) } else { None };
    let home = user.and_then(|user| user.home.clone()).or(private_home).filter(|home| !record.spec.shares(home));
    variables.push(("HOME".into(), home.unwrap_or("/nonexistent".into()).display().to_string()));
    let probe = ShellProbe {
        shell: user.map_or("/bin/sh", |user| &user.shell).into(),
        flags: flags.into(),
        printer: supervisor.iter().map(|word| quote(word) + " ").collect::<String>() + "environment",
        variables,
    };
    match Engine::find(invocation)?.probe_shell(record, &probe)? {
        Ok(found) => Ok(additions(found, &record.environment)),
        Err(cause) => {
            let message = format!("commands lack the variables that `{} {flags}` sets, because {cause}", probe.shell);
            let hint = "fix the shell's start-up files, or set `userEnvProbe` in devcontainer.json to another kind or \"none\"";
            report::warn(Failure::new(message).hint(hint));
            Ok(Vec::new())
        }
    }
}

fn additions(found: Vec<String>, of_container: &[String]) -> Vec<String> {
    let path = of_container.iter().find_map(|entry| entry.strip_prefix("PATH=")).unwrap_or(DEFAULT_PATH);
    let added = |entry: String| match entry.split_once('=')? {
        ("PATH", of_shell) => Some(format!("PATH={}", merge_paths(of_shell, path))),
        (name, _) if is_among(name.as_ref(), OF_THE_SHELL) || of_container.contains(&entry) => None,
        _ => Some(entry),
    };
    found.into_iter().filter_map(added).collect()
}

/// Many an /etc/profile sets PATH anew, which would lose the image's directories. So the image's PATH takes the place of
/// the shell's first system directory.
fn merge_paths(of_shell: &str, of_image: &str) -> String {
    let entries: Vec<&str> = of_shell.split(':').collect();
    let is_systems = |entry: &&str| DEFAULT_PATH.split(':').any(|known| known == *entry);
    let (before, after) = entries.split_at(entries.iter().position(is_systems).unwrap_or(entries.len()));
    let mut seen = HashSet::new();
    let all = before.iter().copied().chain(of_image.split(':')).chain(after.iter().copied());
    all.filter(|entry| !entry.is_empty() && seen.insert(*entry)).collect::<Vec<&str>>().join(":")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_adds_to_the_images_variables_and_loses_none_of_its_directories() {
        let of_container = ["PATH=/venv:/usr/sbin:/usr/bin", "SAME=1", "CHANGED=1"].map(String::from);
        for (found, expected) in [
            ("PATH=/nvm:/usr/bin:/games", "PATH=/nvm:/venv:/usr/sbin:/usr/bin:/games"),
            ("PATH=/nvm:/venv:/usr/sbin:/usr/bin:/late", "PATH=/nvm:/venv:/usr/sbin:/usr/bin:/late"),
            ("PATH=", "PATH=/venv:/usr/sbin:/usr/bin"),
            ("SAME=1 CHANGED=2 NEW=a=b SHLVL=2 PWD=/ HOME=/h", "CHANGED=2 NEW=a=b"),
        ] {
            let found = found.split(' ').map(String::from).collect();
            assert_eq!(super::additions(found, &of_container).join(" "), expected);
        }
    }
}
