//! Makes ssh in the container ignore Apple's options in a Mac's `~/.ssh/config`. Linux's ssh fails on them, and so does
//! git over ssh.

use std::path::PathBuf;

use crate::common::model::record::Record;
use crate::common::proto::RUNTIME;
use crate::common::sys::OS;
use crate::host::config::TrustedWorkspace;
use crate::host::state::{files, sha256, text, user_home};

const APPLES: [&str; 2] = ["UseKeychain", "AppleMultipath"];
const PROGRAMS: [&str; 3] = ["ssh", "scp", "sftp"];

/// A directory for the container's PATH, with scripts that tell the image's programs to ignore those options.
/// `GIT_SSH_COMMAND` would help only git, and would override git's `core.sshCommand`.
pub fn wrappers(workspace: &TrustedWorkspace, record: &Record) -> Option<PathBuf> {
    if workspace.settings.private_home || !record.spec.mounts_runtime() {
        return None;
    }
    let ignored = to_ignore(OS, &text::read(&user_home().ok()?.join(".ssh/config")).ok()?)?;
    let script = format!(
        r#"#!/bin/sh
set -f
IFS=:
for directory in $PATH; do
    case $directory in {RUNTIME}/run/ssh-*) continue ;; esac
    [ ! -x "$directory/${{0##*/}}" ] || exec "$directory/${{0##*/}}" -o 'IgnoreUnknown={ignored}' "$@"
done
echo "dual: ${{0##*/}}: command not found in the container; add it to the image" >&2
exit 127
"#
    );
    let name = format!("ssh-{:.8}", sha256(&script));
    let directory = workspace.dir.shared().join(&name);
    if !directory.join(PROGRAMS[2]).exists() {
        files::private_directory(&directory).ok()?;
        if directory.is_symlink() {
            return None;
        }
        PROGRAMS
            .iter()
            .try_for_each(|program| files::write(&directory.join(program), script.as_bytes(), 0o755))
            .ok()?;
    }
    Some(format!("{RUNTIME}/run/{name}").into())
}

/// The value for `IgnoreUnknown`, if one is needed. It overrides the file's own `IgnoreUnknown`, so it includes those
/// patterns too.
fn to_ignore(system: &str, config: &str) -> Option<String> {
    let options = || config.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let values = |name: &'static str| options().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
    let has = |name: &'static str| values(name).next().is_some();
    let may_have_apples = APPLES.into_iter().any(has) || system == "macos" && has("Include");
    if !may_have_apples {
        return None;
    }
    let own = values("IgnoreUnknown").flat_map(|(_, list)| list.trim_matches([' ', '\t', '=', '"']).split(','));
    let own = own.filter(|pattern| pattern.chars().all(|c| c.is_ascii_alphanumeric() || "*?".contains(c)));
    Some(APPLES.into_iter().chain(own).collect::<Vec<&str>>().join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn apples_options_are_ignored_where_the_config_may_have_them() {
        for (system, config, expected) in [
            ("macos", "Host *\n\tusekeychain=yes", Some("UseKeychain,AppleMultipath")),
            ("macos", "Include other", Some("UseKeychain,AppleMultipath")),
            ("macos", "Host a\n# UseKeychain yes", None),
            ("linux", "Include other", None),
            ("linux", "IgnoreUnknown = Own*,it's\nUseKeychain yes", Some("UseKeychain,AppleMultipath,Own*")),
        ] {
            assert_eq!(super::to_ignore(system, config).as_deref(), expected);
        }
    }
}
