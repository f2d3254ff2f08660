//! Finds the newest release line of a language on which the project's locked tools and packages still work.

use super::languages::{Constraint, Wanted};
use super::managers::ManagerUse;
use super::tree::{Tree, regex};
use super::versions::Version;

#[derive(Debug, Clone)]
pub struct Ceiling {
    pub line: Version,
    pub reason: String,
}

/// The lowest ceiling that the managers impose. `None` if there is none, or if the version that the project asks for
/// excludes it.
pub fn find(tree: &Tree, managers: &[ManagerUse], wanted: Option<&Wanted>) -> Option<Ceiling> {
    let ceilings = managers.iter().filter_map(|used| match used.manager.name {
        "pnpm" => of_pnpm(used.version.as_ref()?),
        "uv" | "poetry" | "pdm" => of_wheels(tree, &used.file),
        _ => None,
    });
    ceilings.min_by_key(|ceiling| ceiling.line.start()).filter(|ceiling| match wanted.map(|wanted| &wanted.version) {
        Some(Constraint::Pinned(_)) => false,
        Some(Constraint::Within(range, _)) => range.admits(&ceiling.line),
        None => true,
    })
}

/// From Node 20 on, an old pnpm fails every download with ERR_INVALID_THIS.
fn of_pnpm(version: &Version) -> Option<Ceiling> {
    // A release line stands for its newest release.
    let end = version.end(3);
    let is_early = end <= [7, 33, 0] || version.start()[0] == 8 && end <= [8, 3, 1];
    if !is_early {
        return None;
    }
    Some(Ceiling { line: Version::find("18")?, reason: format!("pnpm {version} does not work after Node 18") })
}

/// The newest Python that the lock file has wheels for. A newer Python would have to compile packages that predate it.
fn of_wheels(tree: &Tree, lock_file: &str) -> Option<Ceiling> {
    let (text, wheel) = (tree.text(lock_file), regex(r"-cp3(\d{1,2})-cp3"));
    let last = wheel.captures_iter(&text).filter_map(|found| found[1].parse::<u8>().ok()).max()?;
    let line = Version::find(&format!("3.{last}"))?;
    Some(Ceiling { reason: format!("{lock_file} has no wheels after Python {line}"), line })
}

impl Ceiling {
    /// Whether the version is above the ceiling. A release line counts as its newest release.
    pub fn is_below(&self, version: &Version) -> bool {
        self.line.end(3) < version.end(3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_early_pnpm_needs_an_old_node() {
        for (versions, is_early) in [("6 7.1.7 7.32.0 8.0.0 8.3.0", true), ("7 7.33.0 8 8.3.1 9.0.0 10", false)] {
            for version in versions.split(' ') {
                assert_eq!(of_pnpm(&Version::find(version).unwrap()).is_some(), is_early, "{version}");
            }
        }
    }
}
