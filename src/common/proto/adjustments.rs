//! What only the container can settle about a command, as it depends on what the image has.

use serde::{Deserialize, Serialize};

/// GnuPG's daemons, by their sockets' names. It takes no variable for them, but follows a file that names one.
pub const GNUPG_SOCKETS: [&str; 2] = ["S.gpg-agent", "S.keyboxd"];
/// That variable: what follows `calls::PREFIX` in the path of a command's stand-in sockets, up to their names.
pub const GNUPG_VARIABLE: &str = "DUAL_GNUPG";
pub const GIT_INDEX_VARIABLE: &str = "GIT_INDEX_FILE";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Adjustments {
    pub replacements: Vec<Replacement>,
    /// SHELL is the caller's, and the image may lack it.
    pub checks_shell: bool,
    /// The same, for these variables and their locales.
    pub locales: Vec<String>,
    /// Python is to be this virtualenv's, or none.
    pub virtualenv: Option<String>,
    pub tools: Option<Tools>,
    pub git_index: Option<GitIndex>,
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
    /// To be written first, where no mount has them.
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
    /// It outlives the container, so it is better than a place in the image that can be written.
    pub is_kept: bool,
    /// HOME is shared with the host, and the image is another system than the host's.
    pub has_own_system: bool,
    /// Those of `CARGO_HOME`, `GEM_HOME` and `PYTHONUSERBASE` that are not the user's choice.
    pub movable: Vec<String>,
}

/// Replaces the path wherever it stands whole.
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
