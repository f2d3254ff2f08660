//! The symlinks in `$DUAL_HOME/bin`. A link's own text says who wanted it, so there is no second
//! list to fall out of step with links made by hand.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{Home, files};
use crate::common::model::invocation::inode;
use crate::common::model::report::{Context, Failure, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Routes in every workspace, unless a rule says otherwise.
    Everywhere,
    /// Linked because some rule names it. Passes through where no rule does.
    ByRule,
}

impl Kind {
    fn target(self) -> &'static Path {
        Path::new(if self == Self::ByRule { "../bin/dual" } else { "dual" })
    }
}

pub fn is_valid_name(name: &str) -> bool {
    let is_odd = |c: char| c == '/' || c.is_control() || c.is_whitespace();
    !name.is_empty()
        && name.len() < 256
        && !name.starts_with(['.', '-'])
        && !name.contains(is_odd)
        && !is_own_name(name.as_ref())
}

/// The names under which the binary is dual itself, not a shim.
pub fn is_own_name(name: &OsStr) -> bool {
    name == "dual" || name.as_encoded_bytes().starts_with(b"dual-")
}

pub fn kind(home: &Home, name: &OsStr) -> Option<Kind> {
    let target = home.bin().join(name).read_link().ok()?;
    Some(if target == Kind::ByRule.target() { Kind::ByRule } else { Kind::Everywhere })
}

/// Links a name, and says whether anything changed. A link is never made weaker.
pub fn add(home: &Home, name: &str, wanted: Kind) -> Result<bool> {
    let link = home.bin().join(name);
    if !is_valid_name(name) {
        return Err(Failure::new(format!("`{name}` cannot be a shim's name"))
            .hint("give a command's bare name, such as `cargo`"));
    }
    if link.symlink_metadata().is_ok() {
        if !is_shim(home, &link) {
            return Err(Failure::new(format!("{} is there already, and is not a shim", link.display()))
                .hint("move it away, then try again"));
        }
        if wanted == Kind::ByRule || kind(home, name.as_ref()) == Some(wanted) {
            return Ok(false);
        }
    }
    // By rename, so that there is no moment at which the name finds the host's binary.
    let staged = home.bin().join(format!(".link-{}", std::process::id()));
    let linked = symlink(wanted.target(), &staged).and_then(|()| std::fs::rename(&staged, &link));
    linked.context(format_args!("link {}", link.display()))?;
    Ok(true)
}

pub fn remove(home: &Home, name: &str) -> Result<()> {
    if !list(home).iter().any(|shim| shim == name) {
        return Err(Failure::new(format!("there is no shim named `{name}`")).hint("`dual shim list` shows them"));
    }
    files::remove(&home.bin().join(name))
}

pub fn list(home: &Home) -> Vec<String> {
    let links = files::entries(&home.bin()).into_iter().filter(|path| is_shim(home, path));
    links.filter_map(|link| link.file_name()?.to_str().map(String::from)).collect()
}

fn is_shim(home: &Home, path: &Path) -> bool {
    path.is_symlink() && !path.ends_with("dual") && inode(path) == inode(&home.binary())
}
