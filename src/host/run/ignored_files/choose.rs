//! Decides which of the main checkout's files a worktree gets. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

/// A directory with one of these is a virtualenv, a conda environment or cargo's build directory. What is in it has the
/// main checkout's paths, and so would run that checkout's code.
pub const CODE_MARKERS: [&str; 3] = ["pyvenv.cfg", "conda-meta", ".rustc_info.json"];
pub const PACKAGES: &str = "node_modules";

/// What git says of the main checkout. Paths are from its top.
pub struct Candidates {
    /// The untracked files that the patterns match.
    pub listed: Vec<PathBuf>,
    /// Which of those files, and of the directories above them, git ignores.
    pub ignored: HashSet<PathBuf>,
    pub patterns: Patterns,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patterns {
    /// `.env` and `.env.*`. One of those in an ignored directory is a build's or a package's, and not the user's.
    Default,
    /// Those of `.worktreeinclude`. Packages have files of every name, so they count only if it names their directory.
    Written { names_packages: bool },
}

#[derive(Debug, Default, PartialEq)]
pub struct Chosen {
    pub files: Vec<PathBuf>,
    /// The directories that `.worktreeinclude` asks for in vain.
    pub left_out: Vec<PathBuf>,
}

/// `has_code_marker` says whether a path is a directory with one of the `CODE_MARKERS`.
pub fn among(candidates: &Candidates, has_code_marker: impl Fn(&Path) -> bool) -> Chosen {
    let Candidates { listed, ignored, patterns } = candidates;
    let (mut files, mut left_out) = (Vec::new(), BTreeSet::new());
    let mut runs_main_code: BTreeMap<&Path, bool> = BTreeMap::new();
    for file in listed.iter().filter(|file| ignored.contains(*file)) {
        let is_wanted = match *patterns {
            Patterns::Default => !file.ancestors().skip(1).any(|directory| ignored.contains(directory)),
            Patterns::Written { names_packages } => names_packages || !file.iter().any(|part| part == PACKAGES),
        };
        if !is_wanted {
            continue;
        }
        // The file itself counts too, because it may be a link to such a directory.
        let with_code = file.ancestors().filter(|path| *path != Path::new("")).find(|path| {
            let is_target = || path.ends_with("target") && !path.iter().any(|part| part == PACKAGES);
            *runs_main_code.entry(path).or_insert_with(|| is_target() || has_code_marker(path))
        });
        match with_code {
            None => files.push(file.clone()),
            Some(directory) if *patterns != Patterns::Default => drop(left_out.insert(directory.to_path_buf())),
            Some(_) => {}
        }
    }
    Chosen { files, left_out: left_out.into_iter().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_file_is_copied_if_it_is_ignored_and_runs_no_code_of_the_main_checkouts() {
        let paths = |text: &str| text.split_whitespace().map(PathBuf::from).collect::<Vec<PathBuf>>();
        let (written, with_packages) =
            (Patterns::Written { names_packages: false }, Patterns::Written { names_packages: true });
        for (patterns, listed, ignored, files, left_out) in [
            (Patterns::Default, ".env .env.example web/.env", ".env web/.env", ".env web/.env", ""),
            (Patterns::Default, "build/.env", "build build/.env", "", ""),
            (Patterns::Default, "venv/.env", "venv/.env", "", ""),
            (written, "certs/a.pem", "certs certs/a.pem", "certs/a.pem", ""),
            (written, "node_modules/a/.env", "node_modules/a/.env", "", ""),
            (with_packages, "node_modules/a/target/b", "node_modules/a/target/b", "node_modules/a/target/b", ""),
            (written, "venv/bin/a venv/b api/target/a", "venv/bin/a venv/b api/target/a", "", "api/target venv"),
            (written, "venv", "venv", "", "venv"),
        ] {
            let candidates =
                Candidates { listed: paths(listed), ignored: paths(ignored).into_iter().collect(), patterns };
            let chosen = among(&candidates, |path| path.ends_with("venv"));
            assert_eq!(chosen, Chosen { files: paths(files), left_out: paths(left_out) }, "{listed}");
        }
    }
}
