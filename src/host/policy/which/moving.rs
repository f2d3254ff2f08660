//! Where a command starts in the container of a workspace that it names, and how its paths are written there.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::clues::{Mention, is_explicit_path};
use super::tools::Role;
use super::{Named, Search};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::Invocation;

/// Where a script starts if the container lacks the caller's directory. Every container has it, and not even root can
/// write there.
pub const NO_DIRECTORY: &str = "/proc/fs";

#[derive(Debug, Clone)]
pub struct Starts {
    pub first: Invocation,
    /// The call to make if the container does not have the directory of `first`. `None` if the arguments name files
    /// there, which the container does not have either.
    pub if_not_mounted: Option<Invocation>,
}

impl Search<'_> {
    pub(super) fn starts(&self, named: &Named<'_>, script: Option<(&Mention, PathBuf)>) -> Starts {
        let mut call = self.question.call.clone();
        let project = self.clues.last(&[Role::Prefix, Role::Project]);
        if self.base != self.here {
            let directories = self.clues.mentions.iter().filter(|mention| mention.role == Role::Directory);
            directories.for_each(|mention| mention.replace(&mut call, ".".as_ref()));
            call = in_directory(call, self.base);
        }
        // The path as it was typed may lead through a directory or a symlink that the container does not have.
        let real_project = project.and_then(|mention| Some((mention, self.real_so_far(&mention.path)?)));
        for (mention, real) in real_project.iter().chain(&script) {
            mention.replace(&mut call, real);
        }
        let Some(mention) = named.mention.filter(|mention| mention.role != Role::Directory) else {
            return Starts { first: call, if_not_mounted: None };
        };
        // A script was not told to work in its workspace, so it gets a directory in which it can change nothing.
        let directory = if mention.role == Role::Script { NO_DIRECTORY.as_ref() } else { named.directory.as_path() };
        let (moved, paths) = self.with_absolute_paths(in_directory(call.clone(), directory));
        // A program's connections go by its directory, so it must not start in a sibling.
        if self.clues.starts_program && self.machine.are_siblings(self.base, &named.directory) {
            return Starts { first: moved, if_not_mounted: None };
        }
        let is_mounted = |path: &PathBuf| named.workspace.as_ref().is_some_and(|root| path.starts_with(root));
        Starts { first: call, if_not_mounted: paths.iter().all(is_mounted).then_some(moved) }
    }

    /// Rewrites each argument that is a relative path, alone or after a flag's `=`. Also returns those paths.
    fn with_absolute_paths(&self, mut call: Invocation) -> (Invocation, Vec<PathBuf>) {
        let mut paths = Vec::new();
        for index in 1..call.argv.len() {
            let word = call.argv[index].as_bytes();
            let equals = if word.starts_with(b"-") { word.iter().position(|&byte| byte == b'=') } else { None };
            let path = Path::new(std::ffi::OsStr::from_bytes(&word[equals.map_or(0, |at| at + 1)..]));
            // A plain word such as `test` is more likely a subcommand, even if a directory has that name.
            let may_be_file = path.as_os_str().as_bytes().iter().any(|byte| b"./".contains(byte));
            let is_path =
                is_explicit_path(path.as_os_str()) || may_be_file && self.machine.real(&self.base.join(path)).is_some();
            if path.is_relative()
                && is_path
                && let Some(real) = self.real_so_far(path)
            {
                let mention = Mention { path: path.into(), ..Mention::operand(Role::Project, &call.argv, index) };
                mention.replace(&mut call, &real);
                paths.push(real);
            }
        }
        (call, paths)
    }

    /// The absolute path, without symlinks in the part that exists.
    fn real_so_far(&self, path: &Path) -> Option<PathBuf> {
        let path = self.base.join(path);
        let (above, real) = path.ancestors().find_map(|above| Some((above, self.machine.real(above)?)))?;
        Some(real.components().chain(path.strip_prefix(above).ok()?.components()).collect())
    }
}

fn in_directory(call: Invocation, directory: &Path) -> Invocation {
    let mut environment = Environment(call.environment);
    environment.set("PWD", directory);
    Invocation { directory: Some(directory.into()), environment: environment.0, ..call }
}
