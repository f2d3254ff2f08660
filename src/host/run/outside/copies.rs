//! Read-only copies of the host's files, made once for each version of a file.

use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Context;
use crate::common::model::report::Failure;
use crate::common::proto::{RUNTIME, adjustments};
use crate::common::sys::process;
use crate::host::run::image;
use crate::host::state::{digest, files};

const MAX_BYTES: u64 = 16 << 20;
/// The limit for a container that has no mount for the copies. There the files travel with each command.
const MAX_SENT: u64 = 1 << 20;
/// A directory with more entries is not a single tool's, so no neighbours are copied from it.
const MAX_ENTRIES: usize = 100;
/// How long the copy of an earlier version is kept, because a command may still use it.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const CODE: [&str; 8] = ["js", "cjs", "mjs", "wasm", "sh", "py", "rb", "jar"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Code,
    /// A compiled program, which needs the host's libraries.
    Binary,
    Data,
}

/// Which of the files in the same directory are copied too, because code often loads its neighbours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Siblings {
    None,
    /// Only the script that a debugger's bootloader starts.
    Debuggers,
    Code,
}

pub struct Made {
    /// The copy's path in the container.
    pub path: String,
    pub files: Vec<adjustments::File>,
    pub on_host: Option<Copied>,
}

pub struct Copied {
    original: String,
    copy: PathBuf,
    stamp: Stamp,
}

/// A file's length, and its mtime in whole seconds, because not every file system keeps more.
type Stamp = (u64, i64);

impl Content {
    pub fn of(file: &Path, metadata: &Metadata) -> Self {
        match metadata.mode() & 0o111 {
            _ if is_code(file) => Self::Code,
            0 => Self::Data,
            _ if process::is_binary(file) => Self::Binary,
            _ => Self::Code,
        }
    }
}

/// Makes the copy. Returns `None` for a file that is too large or cannot be read, and the command then finds it
/// missing.
pub fn make(named: &str, real: &Path, siblings: Siblings, context: &Context<'_>) -> Option<Made> {
    let is_sent = !context.record.spec.mounts_runtime();
    let name = Path::new(named).file_name()?.to_str()?;
    let mut all = vec![(name.to_string(), real.to_path_buf(), real.metadata().ok()?)];
    all.extend(beside(real, siblings).into_iter().filter(|(other, ..)| other != name));
    let limit = if is_sent { MAX_SENT } else { MAX_BYTES };
    if all.iter().map(|(.., metadata)| metadata.len()).sum::<u64>() > limit {
        all.truncate(1);
    }
    let own = Some(stamp(&all[0].2)).filter(|(length, ..)| *length <= limit)?;
    let versions: String =
        all.iter().map(|(name, _, it)| format!("{name}{:?}", (stamp(it), it.ctime(), it.ctime_nsec()))).collect();
    let family = format!("copy-{:.8}-", digest(&[real.as_os_str().as_bytes()]));
    let directory = format!("{family}{:.8}", digest(&[versions.as_bytes()]));
    let mode = |metadata: &Metadata| if metadata.mode() & 0o111 == 0 { 0o400 } else { 0o500 };

    if is_sent {
        let directory = format!("{}/{directory}", image::scratch_directory(&context.workspace.dir, context.record));
        let read = |(name, file, metadata): &(String, PathBuf, Metadata)| {
            Some(adjustments::File {
                path: format!("{directory}/{name}"),
                mode: mode(metadata),
                bytes: fs::read(file).ok()?,
            })
        };
        let files = all.iter().map(read).collect::<Option<_>>()?;
        return Some(Made { path: format!("{directory}/{name}"), files, on_host: None });
    }
    let shared = context.workspace.dir.shared();
    let copied = Copied { original: named.into(), copy: shared.join(&directory).join(name), stamp: own };
    if !copied.is_intact() {
        sweep(&shared, &family);
        files::private_directory(&shared.join(&directory)).ok()?;
        if shared.join(&directory).is_symlink() {
            return None;
        }
        // The named file is copied last, because its presence is taken to mean that all were copied.
        for (name, file, metadata) in all.iter().rev() {
            let _ = copy(file, metadata, mode(metadata), &shared.join(&directory).join(name));
        }
        if !copied.is_intact() {
            return None;
        }
    }
    Some(Made { path: format!("{RUNTIME}/run/{directory}/{name}"), files: Vec::new(), on_host: Some(copied) })
}

impl Copied {
    fn is_intact(&self) -> bool {
        self.copy.symlink_metadata().is_ok_and(|copy| stamp(&copy) == self.stamp)
    }

    /// Fails if the copy has changed. A command can still replace or remove a read-only file, and the user would think
    /// that the host's file had changed.
    pub fn check(&self) -> Result<(), Failure> {
        if self.is_intact() {
            return Ok(());
        }
        let message = format!("the container's copy of {} was changed, but the host's file was not", self.original);
        Err(Failure::new(message).hint("to share the file, add its directory to `mounts` in .dual.toml"))
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.mtime())
}

fn is_code(file: &Path) -> bool {
    file.extension().is_some_and(|extension| CODE.iter().any(|code| extension == *code))
}

fn beside(file: &Path, siblings: Siblings) -> Vec<(String, PathBuf, Metadata)> {
    if siblings == Siblings::None || !is_code(file) {
        return Vec::new();
    }
    let listed = file.parent().and_then(|directory| fs::read_dir(directory).ok()).into_iter().flatten().flatten();
    let entries: Vec<fs::DirEntry> = listed.take(MAX_ENTRIES + 1).collect();
    if entries.len() > MAX_ENTRIES {
        return Vec::new();
    }
    let is_wanted = |name: &String| match siblings {
        Siblings::Code => is_code(name.as_ref()) || name == "package.json",
        _ => name.starts_with("watchdog") && name.ends_with(".js"),
    };
    let wanted = |entry: &fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(is_wanted)?;
        Some((name, entry.path(), entry.metadata().ok().filter(Metadata::is_file)?))
    };
    entries.iter().filter_map(wanted).collect()
}

fn copy(file: &Path, metadata: &Metadata, mode: u32, to: &Path) -> std::io::Result<()> {
    let mut staged = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
    std::io::copy(&mut files::open_regular(file, File::options().read(true))?, staged.as_file_mut())?;
    staged.as_file().set_modified(metadata.modified()?)?;
    staged.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
    Ok(staged.persist(to).map(drop)?)
}

fn sweep(shared: &Path, family: &str) {
    let is_old = |copy: &PathBuf| {
        copy.file_name().is_some_and(|name| name.as_bytes().starts_with(family.as_bytes()))
            && copy
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR))
    };
    files::entries(shared).into_iter().filter(is_old).for_each(|copy| drop(files::remove(&copy)));
}
