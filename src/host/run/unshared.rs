//! Directories that a command can write in the container as it could on the host, though they are
//! not the host's. What the command leaves there would be silently lost.

use std::path::{Path, PathBuf};

use crate::common::command::caller::RemoteCommand;
use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Failure};
use crate::common::model::spec::GENERATION;
use crate::host::state::user_home;

const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run/lock"];

pub fn directories(record: &Record, invocation: &Invocation) -> Vec<PathBuf> {
    let (spec, home) = (&record.spec, user_home().unwrap_or_default());
    // A private HOME is meant to differ from the host's, but the directories between it and the workspace are not.
    let parents =
        spec.workspace.ancestors().skip(1).filter(|parent| *parent != home && spec.backend != Backend::Attached);
    let all = SCRATCH.into_iter().map(Path::new).chain(invocation.path_variable("TMPDIR")).chain(parents);
    let is_unshared = |path: &&Path| {
        spec.mount_at(path).is_none_or(|mount| !mount.read_only && !spec.shares(path))
            || record.engine_directories.iter().any(|own| own == path)
    };
    let mut directories: Vec<PathBuf> = all.filter(is_unshared).map(Into::into).collect();
    directories.sort();
    directories.dedup();
    directories
}

/// Whether the file lies directly in one of the directories that everyone may write.
pub fn is_scratch(file: &Path) -> bool {
    file.parent().is_some_and(|directory| SCRATCH.iter().any(|scratch| directory == Path::new(scratch)))
}

/// `written` is what the supervisor found in those directories. It is an error if the caller can be expected to look
/// for one of these files on the host. The rest are taken for temporary files, which many tools leave behind.
pub fn check(written: &[PathBuf], record: &Record, request: &RemoteCommand) -> Result<(), Failure> {
    // A mount point and the way to one are not the command's work.
    let is_mounted = |path: &Path| record.spec.mounts.iter().any(|mount| mount.target.starts_with(path));
    // A dev container's home is meant to be the container's.
    let is_home = |path: &Path| record.spec.image_home().is_some_and(|home| home.starts_with(path));
    let lost =
        written.iter().filter(|path| !is_mounted(path) && !is_home(path) && path.parent().is_some_and(Path::is_dir));
    let words = || request.argv.iter().chain(request.environment.0.iter().map(|(_, value)| value));
    let tmpdir = request.environment.get("TMPDIR").map(Path::new);
    let is_wanted = |path: &&PathBuf| {
        // A layered file system shows a directory such as /var/cache as new after its first change.
        let is_the_systems = path.components().count() <= 3;
        let is_temporary = is_the_systems || is_scratch(path) || path.parent() == tmpdir;
        !is_temporary || words().any(|word| names(&word.to_string_lossy(), &path.to_string_lossy()))
    };
    let (wanted, temporary): (Vec<&PathBuf>, Vec<&PathBuf>) = lost.partition(is_wanted);
    describe(&temporary, record).into_iter().for_each(report::warn);
    describe(&wanted, record).map_or(Ok(()), Err)
}

/// Whether the word has that path, or one below it.
fn names(word: &str, path: &str) -> bool {
    let is_of_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    word.match_indices(path).any(|(start, _)| !word[start + path.len()..].starts_with(is_of_name))
}

fn describe(lost: &[&PathBuf], record: &Record) -> Option<Failure> {
    let (first, others) = lost.split_first()?;
    let more = match others.len() {
        0 => "was".into(),
        count => format!("and {count} more were"),
    };
    let directory = first.parent().unwrap_or(first).display();
    let next = match record.spec.backend {
        Backend::Attached => format!("write in the workspace instead, or mount {directory} in that container"),
        _ if record.spec.files.is_synced() => "write in the workspace instead, because nothing else is synced".into(),
        _ if record.engine_directories.iter().any(|own| first.starts_with(own)) => {
            format!("write in the workspace instead, or share {directory} with the engine's machine")
        }
        _ if record.spec.generation != GENERATION => {
            "run `dual up --rebuild` for this release's mounts, or write in the workspace".into()
        }
        _ => format!("write in the workspace or in /tmp instead, or add {directory} to `mounts` in .dual.toml"),
    };
    Some(Failure::new(format!("{} {more} written in the container, and not on the host", first.display())).hint(next))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_names_a_path_only_as_a_whole() {
        for (word, expected) in [
            ("/tmp/out", true),
            ("--output=/tmp/out", true),
            ("-o/tmp/out/file", true),
            ("echo > /tmp/out; true", true),
            ("/tmp/out.log", false),
            ("/tmp/outer", false),
            ("/tmp", false),
        ] {
            assert_eq!(super::names(word, "/tmp/out"), expected, "{word}");
        }
    }
}
