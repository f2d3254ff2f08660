//! Gives a command on a copy of the files the index that its caller's `GIT_INDEX_FILE` names, as a git hook's does.
//! git reads an index that is missing as an empty one, so a check of the staged files would pass on nothing.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Result, RunError};
use crate::common::model::environment::Environment;
use crate::common::model::remote::Layout;
use crate::common::proto::adjustments::{GIT_INDEX_VARIABLE, GitIndex};
use crate::common::sync::{Name, Rules};
use crate::host::state::files;
use crate::host::state::git::Repository;

/// The index travels in the command's request, which must fit in one frame.
const MAX_SIZE: u64 = 12 << 20;

/// Returns the index, unless it lies in a git directory that the sync carries.
pub fn carry(environment: &mut Environment, layout: &Layout, directory: &Path) -> Result<Option<GitIndex>> {
    let Some(named) = environment.get(GIT_INDEX_VARIABLE).map(PathBuf::from) else { return Ok(None) };
    // git takes a relative path from the top of the working tree.
    let path = Repository::around(directory).map_or(directory.into(), |repository| repository.top).join(&named);
    let in_real_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let real = path.canonicalize().ok().or_else(in_real_parent).unwrap_or_else(|| path.clone());
    if let (Ok(rules), Ok(name)) = (Rules::new(layout), Name::of(&real))
        && rules.is_synced(&name)
        && rules.is_git_data(&name)
    {
        // The container lacks a symlink through which the checkout was entered.
        if real != path {
            environment.set(GIT_INDEX_VARIABLE, real);
        }
        return Ok(None);
    }
    // The supervisor sets the variable again, to the path of the copy.
    environment.remove(GIT_INDEX_VARIABLE);
    match read(&real) {
        Ok(bytes) => Ok(Some(GitIndex::Bytes(bytes))),
        Err(error) if files::is_absence(&error) => Ok(Some(GitIndex::Absent)),
        Err(cause) => Err(RunError::GitIndex { path, cause }),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    files::open_regular(path, std::fs::File::options().read(true))?.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_SIZE >> 20)));
    }
    Ok(bytes)
}
