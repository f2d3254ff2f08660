//! The changes to a command that only the supervisor can make, because they depend on what the image has.

use serde::{Deserialize, Serialize};

/// The names of the sockets of GnuPG's daemons. No variable can move them, but GnuPG follows a file in their place that
/// names another path, and expands variables in that path.
pub const GNUPG_SOCKETS: [&str; 2] = ["S.gpg-agent", "S.keyboxd"];
/// The variable in that path. Its value is the part of the stand-in sockets' path between `calls::PREFIX` and their
/// names.
pub const GNUPG_VARIABLE: &str = "DUAL_GNUPG";
pub const GIT_INDEX_VARIABLE: &str = "GIT_INDEX_FILE";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Adjustments {
    pub replacements: Vec<Replacement>,
    /// SHELL has the caller's value, and the image may lack that shell.
    pub checks_shell: bool,
    /// The variables that have the caller's locale, which the image may lack.
    pub locales: Vec<String>,
    /// The virtualenv whose Python the command must get. If that does not work, no other Python may run in its place.
    pub virtualenv: Option<String>,
    pub tools: Option<Tools>,
    pub git_index: Option<GitIndex>,
    /// The caller's pid namespace, if it is on this kernel. A container in the same one needs no `visible_pids`.
    pub pid_namespace: Option<u64>,
}

/// The index that the caller's `GIT_INDEX_FILE` names, where the sync does not carry it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum GitIndex {
    /// There is no such file yet, which git reads as an empty index.
    Absent,
    Bytes(Vec<u8>),
}

/// A path in a variable's value, and what takes its place if the container has nothing there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub variable: String,
    pub path: String,
    pub with: String,
    /// The files to write first, where no mount brings them into the container.
    pub files: Vec<File>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// Where package managers install for all projects, as with `npm install -g`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tools {
    pub directory: String,
    /// The directory outlives the container, so it is preferred even where the image's own place can be written.
    pub is_kept: bool,
    /// HOME is shared with the host, and the image is another system than the host's.
    pub has_own_system: bool,
    /// Which of `CARGO_HOME`, `GEM_HOME` and `PYTHONUSERBASE` may be changed, because the user did not set them.
    pub movable: Vec<String>,
}

/// Replaces `path` wherever it is a whole path in `value`, and not a part of a longer one.
pub fn replace(value: &str, path: &str, with: &str) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in value.match_indices(path) {
        let (before, after) = (&value[..start], &value[start + path.len()..]);
        let starts = before.is_empty() || before.ends_with(['"', '\'', ' ', '=', ':', '/']) || before.ends_with("-r");
        if starts && (after.is_empty() || after.starts_with(['"', '\'', ' '])) {
            replaced.extend([&value[copied..start], with]);
            copied = start + path.len();
        }
    }
    replaced + &value[copied..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_path_is_replaced() {
        let value = r#"-r /a.js -r "/a.js" -r /a.json -r /b/a.js --import=file:///a.js"#;
        assert_eq!(super::replace(value, "/a.js", "/X"), r#"-r /X -r "/X" -r /a.json -r /b/a.js --import=file:///X"#);
    }
}
