//! The directories between a private HOME and a workspace in it. They look like the host's and are not, so they are
//! read-only: a write to `../out` fails, where it would otherwise never reach the host.

use std::path::{Path, PathBuf};

/// Tools keep their own files in these, and a private HOME is there for just that.
const OF_TOOLS: [&str; 5] = [".cache", ".config", ".local", ".local/share", "go"];

/// The outermost of those directories. It and `workspace` are relative to HOME.
pub fn outermost(workspace: &Path) -> Option<PathBuf> {
    let parents = workspace.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
    parents.filter(|parent| OF_TOOLS.iter().all(|own| parent != &Path::new(own))).last().map(Into::into)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_parent_is_covered_but_home_and_the_tools_own() {
        for (workspace, expected) in [
            ("app", ""),
            ("", ""),
            ("code/app", "code"),
            ("code/team/app", "code"),
            ("go/src/example.invalid/app", "go/src"),
            (".local/share/agent/trees/app", ".local/share/agent"),
            (".config/app", ""),
        ] {
            assert_eq!(super::outermost(workspace.as_ref()).unwrap_or_default().to_str(), Some(expected));
        }
    }
}
