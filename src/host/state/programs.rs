//! Finds real programs on PATH, past every copy of dual.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::common::model::invocation::{Invocation, inode};
use crate::host::state::shims;

/// This binary, even after an upgrade has replaced its file.
pub fn own_binary() -> PathBuf {
    match cfg!(linux) {
        true => "/proc/self/exe".into(),
        false => std::env::current_exe().and_then(|binary| binary.canonicalize()).unwrap_or_default(),
    }
}

/// Every executable that the name could mean, in the order of PATH. A path means only itself.
pub fn all<'a>(name: &'a OsStr, invocation: &Invocation) -> impl Iterator<Item = PathBuf> + use<'a> {
    let path = std::env::join_paths(invocation.search_path()).ok();
    let directory = invocation.directory.clone().unwrap_or_else(|| "/".into());
    which::which_in_all(name, path, directory).into_iter().flatten()
}

pub fn real<'a>(name: &'a OsStr, invocation: &Invocation) -> impl Iterator<Item = PathBuf> + use<'a> {
    all(name, invocation).filter(|program| !is_dual(program))
}

pub fn is_dual(program: &Path) -> bool {
    let leads_to_a_copy = || program.canonicalize().is_ok_and(|real| real.file_name().is_some_and(shims::is_own_name));
    inode(program) == inode(&own_binary()) || program.is_symlink() && leads_to_a_copy()
}
