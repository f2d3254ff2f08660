//! Refuses a change to dual's own files, whether a redirection, a program or an agent's file tool would make it.

use std::path::{Path, PathBuf};

use super::{ASK_THE_OWNER, Refusal, changes};
use crate::host::agents::event::patched_files;
use crate::host::config::SYSTEM_FILE;
use crate::host::hook::paths::{Relation, file_name, relation, resolve};
use crate::host::hook::text::{LOOSE, UNKNOWN, is_in, shown};
use crate::host::hook::walk::Run;
use crate::host::state::{Home, paths};

/// The programs that remove or replace a symlink, and leave the file behind it alone.
const REPLACING: &str = "rm grm mv gmv ln gln unlink trash trash-put rimraf install";
/// The kernel refuses a longer path.
const MAX_PATH_BYTES: usize = 4096;

/// dual's directories, and the places that they and the files in them are symlinks to.
pub fn places(home: &Home) -> Vec<String> {
    let directories = [&*home.root].into_iter().chain(Path::new(SYSTEM_FILE).parent());
    let links = home.own_files().into_iter().chain([SYSTEM_FILE.into()]).filter(|file| file.is_symlink());
    let all = directories.map(Into::into).chain(links).flat_map(|path: PathBuf| [path.clone(), paths::followed(&path)]);
    let mut places: Vec<String> = all.map(|path| path.to_string_lossy().into()).collect();
    places.dedup();
    places
}

/// A tool may resolve `..` in the text of the path, or leave it to the kernel, which follows symlinks first.
pub fn by_file_tool(own: &[String], directory: &Path, path: &str) -> Option<Refusal> {
    let [resolved, whole] = [paths::resolve, paths::absolute].map(|read| read(directory, path));
    by_writing(own, &resolved.to_string_lossy()).or_else(|| refusal(own, &followed(&whole.to_string_lossy()), false))
}

/// `path` is resolved.
pub fn by_writing(own: &[String], path: &str) -> Option<Refusal> {
    refusal(own, path, false).or_else(|| refusal(own, &followed(path), false))
}

pub fn by_program(own: &[String], run: &Run) -> Option<Refusal> {
    changes::of(&run.argv).into_iter().find_map(|change| {
        // Treat an unknown path as a file in the current directory. If that is one of dual's directories, the file
        // is most likely dual's.
        let is_unknown = change.path.starts_with([UNKNOWN, LOOSE]) && !change.path.contains('/');
        let path = resolve(&run.directory, &if is_unknown { format!("./{}", change.path) } else { change.path });
        let real = match path.rsplit_once('/') {
            Some((parent, name)) if is_in(file_name(&run.argv[0]), REPLACING) => format!("{}/{name}", followed(parent)),
            _ => followed(&path),
        };
        refusal(own, &path, change.is_recursive).or_else(|| refusal(own, &real, change.is_recursive))
    })
}

/// Codex's `apply_patch` takes a patch as an argument or as its input.
pub fn by_patch(own: &[String], run: &Run) -> Option<Refusal> {
    if !is_in(file_name(&run.argv[0]), "apply_patch applypatch") {
        return None;
    }
    let mut paths = run.argv.get(1).into_iter().chain([&run.input]).flat_map(|patch| patched_files(patch));
    paths.find_map(|path| by_file_tool(own, run.directory.as_ref(), &path.replace("$HOME", "~")))
}

fn followed(path: &str) -> String {
    let may_exist = path.starts_with('/') && path.len() < MAX_PATH_BYTES;
    if may_exist { paths::followed(path.as_ref()).to_string_lossy().into() } else { path.into() }
}

fn refusal(own: &[String], path: &str, is_recursive: bool) -> Option<Refusal> {
    let own = own.iter().find(|own| match relation(path, own) {
        Relation::Inside => true,
        Relation::Holds => is_recursive,
        Relation::Apart => false,
    })?;
    let message = format!("blocked a change to {:.256}: dual keeps its shims and rules in {own}", shown(path));
    Some(Refusal::new("an agent cannot change dual's files", message, ASK_THE_OWNER))
}
