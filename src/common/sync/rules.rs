//! Which paths are synced, and which of the other side's changes may reach the host. No I/O happens here.

use super::name::{BadName, parts};
use super::{Name, Version};
use crate::common::model::remote::{Flow, Layout};

/// How the name of a file begins while it is written.
pub const TEMPORARY: &str = ".dual-partial-";
/// These files decide what is trusted and routed, so a container may not change them.
const OWN_FILES: [&str; 2] = [".dual.toml", ".dual.local.toml"];

#[derive(Debug, Clone)]
pub struct Rules {
    pub workspace: Name,
    pub roots: Vec<Name>,
    /// The directories with their directions of sync, the innermost first.
    areas: Vec<(Name, Flow)>,
    git_directory: Option<Name>,
    ignores_case: bool,
}

impl Rules {
    pub fn new(layout: &Layout) -> Result<Self, BadName> {
        let areas = layout.areas.iter().map(|(path, flow)| Ok((Name::of(path)?, *flow)));
        let mut areas: Vec<(Name, Flow)> = areas.collect::<Result<_, _>>()?;
        areas.sort_by_key(|(name, _)| std::cmp::Reverse(name.bytes().len()));
        Ok(Self {
            workspace: Name::of(&layout.workspace)?,
            roots: layout.roots().map(Name::of).collect::<Result<_, _>>()?,
            areas,
            git_directory: layout.git_directory.as_deref().map(Name::of).transpose()?,
            ignores_case: layout.ignores_case,
        })
    }

    pub fn two_way_areas(&self) -> impl Iterator<Item = &Name> {
        self.areas.iter().filter(|(_, flow)| *flow == Flow::BothWays).map(|(name, _)| name)
    }

    /// A root itself is not synced, because it always exists on both sides.
    pub fn is_synced(&self, name: &Name) -> bool {
        let is_temporary = name.file_name().starts_with(TEMPORARY.as_bytes());
        self.flow(name) != Flow::None && !self.roots.contains(name) && !is_temporary
    }

    /// Whether the host accepts this version from the remote side. `None` is a deletion. Protected names match in any
    /// letter case, because a Mac's file system ignores case.
    pub fn comes_back(&self, name: &Name, version: Option<&Version>) -> bool {
        let is_allowed = match version {
            Some(Version::Other) => false,
            Some(Version::Link(target)) => self.stays_inside(name, target),
            _ => true,
        };
        is_allowed
            && !self.is_git_data(name)
            && self.flow(name) == Flow::BothWays
            && !parts(name.bytes()).any(|part| is_among(part, &OWN_FILES))
    }

    fn flow(&self, name: &Name) -> Flow {
        let is_around = |(area, flow): &&(Name, Flow)| {
            let (head, rest) = name.bytes().split_at(area.bytes().len().min(name.bytes().len()));
            // A Linux host's file system may ignore case too, so an area that must not come back always matches in any
            // case.
            let ignores_case = self.ignores_case || *flow == Flow::FromHost;
            let is_same = if ignores_case { head.eq_ignore_ascii_case(area.bytes()) } else { head == area.bytes() };
            is_same && rest.first().is_none_or(|&byte| byte == b'/')
        };
        if self.roots.iter().all(|root| name.relative_to(root).is_none()) {
            return Flow::None;
        }
        self.areas.iter().find(is_around).map_or(Flow::None, |(_, flow)| *flow)
    }

    /// Whether this is a git directory, lies in one, or is a `.git` file that leads to one.
    pub fn is_git_data(&self, name: &Name) -> bool {
        self.git_directory_length(name).is_some()
    }

    /// The outermost git directory or `.git` file that the name is, or lies in.
    pub fn git_directory_of(&self, name: &Name) -> Option<Name> {
        name.bytes()[..self.git_directory_length(name)?].to_vec().try_into().ok()
    }

    /// The workspace may itself lie in a git directory, but does not count as git's data.
    fn git_directory_length(&self, name: &Name) -> Option<usize> {
        let path = name.bytes();
        let mut end = if name.relative_to(&self.workspace).is_some() { self.workspace.bytes().len() } else { 0 };
        let own = self.git_directory.as_ref().map(Name::bytes);
        for part in parts(&path[end..]) {
            end += 1 + part.len();
            if is_among(part, &[".git"]) || own.is_some_and(|own| own.eq_ignore_ascii_case(&path[..end])) {
                return Some(end);
            }
        }
        None
    }

    /// Whether the link leads into a synced directory. `..` is allowed only at the start of the target, because after
    /// another symlink it could lead anywhere.
    fn stays_inside(&self, link: &Name, target: &[u8]) -> bool {
        let mut steps = parts(target).filter(|part| *part != b".").peekable();
        let mut start = link.parent();
        while !target.starts_with(b"/") && steps.next_if(|part| *part == b"..").is_some() {
            start = start.parent();
        }
        let start = if target.starts_with(b"/") { &[] } else { start.bytes() };
        let end = Name::try_from(steps.fold(start.to_vec(), |path, step| [&path[..], b"/", step].concat()));
        end.is_ok_and(|end| self.roots.iter().any(|root| end.relative_to(root).is_some()))
    }
}

fn is_among(part: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| part.eq_ignore_ascii_case(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules() -> Rules {
        let areas = [
            ("/w", Flow::BothWays),
            ("/w/node_modules", Flow::None),
            ("/lib", Flow::FromHost),
            ("/r.git", Flow::BothWays),
            ("/r.git/worktrees", Flow::FromHost),
            ("/r.git/worktrees/w", Flow::BothWays),
        ];
        let areas = areas.map(|(path, flow)| (path.into(), flow)).into();
        Rules::new(&Layout { workspace: "/w".into(), areas, git_directory: Some("/r.git".into()), ignores_case: false })
            .unwrap()
    }

    fn name(path: &str) -> Name {
        Name::of(path.as_ref()).unwrap()
    }

    #[test]
    fn what_is_synced_and_what_comes_back() {
        let file = Version::File(super::super::File { mode: 0, modified: 0, size: 0, hash: [0; 16] });
        for (path, is_synced, comes_back) in [
            ("/w/a", true, true),
            ("/w/yarn.lock", true, true),
            ("/w/config", true, true),
            ("/w/hooks/a", true, true),
            ("/w/node_modules.txt", true, true),
            ("/w/node_modules/a", false, false),
            ("/w/NODE_MODULES", true, true),
            ("/r.git/WORKTREES/other/HEAD", true, false),
            ("/work/a", false, false),
            ("/etc/passwd", false, false),
            ("/lib/a", true, false),
            ("/w/.dual.toml", true, false),
            ("/w/a/.DUAL.local.toml", true, false),
            ("/w/.git", true, false),
            ("/w/a/.GIT/Config", true, false),
            ("/w/a/.git/hooks/pre-commit", true, false),
            ("/w/a/.git/commondir", true, false),
            ("/w/a/.git/index", true, false),
            ("/w/a/.git/index.lock", true, false),
            ("/w/a/.gitignore", true, true),
            ("/r.git/config", true, false),
            ("/r.git/modules/a/b/config", true, false),
            ("/r.git/modules/logs/hooks/x", true, false),
            ("/r.git/refs/heads/main", true, false),
            ("/r.git/next-index-7.lock", true, false),
            ("/r.git/worktrees/w/HEAD", true, false),
            ("/r.git/worktrees/w/config.worktree", true, false),
            ("/r.git/worktrees/other/HEAD", true, false),
        ] {
            let seen = (rules().is_synced(&name(path)), rules().comes_back(&name(path), Some(&file)));
            assert_eq!(seen, (is_synced, comes_back), "{path}");
        }
        for path in ["/w", "/r.git", "/w/.dual-partial-1"] {
            assert!(!rules().is_synced(&name(path)), "{path}");
        }
        assert!(!Rules { ignores_case: true, ..rules() }.is_synced(&name("/w/NODE_MODULES")));
    }

    #[test]
    fn a_path_belongs_to_the_outermost_git_directory_around_it() {
        let in_bare = Rules { workspace: name("/r.git/main"), ..rules() };
        for (rules, path, expected) in [
            (rules(), "/w/a", None),
            (rules(), "/w/.git", Some("/w/.git")),
            (rules(), "/w/a/.git/modules/b/.git/HEAD", Some("/w/a/.git")),
            (rules(), "/r.git/worktrees/w/index", Some("/r.git")),
            (rules(), "/r.github/a", None),
            (in_bare.clone(), "/r.git/main/a", None),
            (in_bare.clone(), "/r.git/main/.git", Some("/r.git/main/.git")),
            (in_bare, "/r.git/HEAD", Some("/r.git")),
        ] {
            assert_eq!(rules.git_directory_of(&name(path)), expected.map(name), "{path}");
        }
    }

    #[test]
    fn a_link_comes_back_only_if_it_leads_into_the_synced_directories() {
        for (link, target, expected) in [
            ("/w/a", "b", true),
            ("/w/a", ".", true),
            ("/w/d/a", "./../b/", true),
            ("/w/a", "/w/b", true),
            ("/w/a", "../lib/b", true),
            ("/w/a", "..", false),
            ("/w/d/a", "../../../../etc", false),
            ("/w/d/a", "up/..", false),
            ("/w/a", "/w/../etc", false),
            ("/w/a", "/../w", false),
            ("/w/a", "/", false),
            ("/w/a", "/usr/bin/python3", false),
            ("/r.git/info", "../w", false),
            ("/w/d/.git", "../e", false),
        ] {
            let version = Version::Link(target.as_bytes().into());
            assert_eq!(rules().comes_back(&name(link), Some(&version)), expected, "{link} -> {target}");
        }
    }
}
