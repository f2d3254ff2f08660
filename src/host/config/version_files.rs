//! Reads and checks `[version_files]`. Each entry is a file such as `.nvmrc`, and the version that the file asked for
//! when `dual init` chose the image.

use std::path::{Path, PathBuf};

use super::values::{Checked, TomlEntry};
use crate::host::state::paths::resolve;
use crate::host::state::{StateError, text};

pub fn read(table: &TomlEntry<'_>, base: &Path) -> Checked<Vec<(PathBuf, String)>> {
    table.entries()?.iter().map(|entry| Ok((resolve(base, entry.key), entry.text()?.trim().into()))).collect()
}

/// The first entry whose file now asks for another version, which the image would not have.
pub fn first_changed(files: &[(PathBuf, String)]) -> Result<Option<&(PathBuf, String)>, StateError> {
    for entry @ (file, version) in files {
        if text::read_if_there(file)?.is_some_and(|text| !has_version(&text, version)) {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}

/// Looks for the version as a whole word, so that one rule works for the format of every version file.
fn has_version(text: &str, version: &str) -> bool {
    let code = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    let mut words = code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '.'));
    words.any(|word| word.eq_ignore_ascii_case(version) || word.trim_start_matches(char::is_alphabetic) == version)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_has_a_version_only_as_a_whole_word() {
        for (text, version, expected) in [
            ("22\n", "22", true),
            ("v22.1.0", "22.1.0", true),
            ("lts/Iron", "iron", true),
            ("python 3.12\nnodejs 22 # lts", "22", true),
            ("[tools]\nnode = \"22\"", "22", true),
            ("ruby-3.3.1", "3.3.1", true),
            ("22.5", "22", false),
            ("122", "22", false),
            ("# was 22\n24", "22", false),
            ("", "22", false),
        ] {
            assert_eq!(super::has_version(text, version), expected, "{text}");
        }
    }
}
