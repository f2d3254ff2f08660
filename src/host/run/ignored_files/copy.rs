//! Copies files from one checkout to another. Each file appears whole or not at all, and none is replaced.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tempfile::TempPath;

use crate::common::model::path::without_dots;
use crate::common::model::report::{Context, Failure, Result};
use crate::common::sync::{Name, database};
use crate::host::state::files;

/// The directory in the worktree where a file is written before it gets its name.
const STAGE: &str = ".dual-copying";
/// A file's time of change is this coarse, so an earlier change may hide a later one for so long.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// How long to wait for a moment in which nothing writes to a database.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);
const HINT: &str = "mend that, or leave the file out with `!` in .worktreeinclude; the next command tries again";

struct Copying<'a> {
    main: &'a Path,
    top: &'a Path,
    stage: PathBuf,
}

/// Returns the files that it has copied. Paths are from the top of each checkout.
pub fn all(main: &Path, top: &Path, chosen: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let copying = Copying { main, top, stage: top.join(STAGE) };
    files::remove(&copying.stage)?;
    // A file that has gone since git listed it is left out.
    let mut due: Vec<(&PathBuf, fs::Metadata)> = chosen
        .iter()
        .filter(|file| files::is_absent(&top.join(file)) && !is_companion(&main.join(file)))
        .filter_map(|file| Some((file, main.join(file).symlink_metadata().ok()?)))
        .collect();
    if due.is_empty() {
        return Ok(Vec::new());
    }
    // Links come last, because what becomes of one depends on whether its target has come.
    due.sort_by_key(|(_, metadata)| metadata.is_symlink());
    let bytes: u64 = due.iter().map(|(_, metadata)| metadata.len()).sum();
    check_room(top, bytes)?;
    // git must not list a half copy of a secret, if this process is killed.
    files::write(&copying.stage.join(".gitignore"), b"*\n", 0o600)?;
    let style = ProgressStyle::with_template("dual: copying ignored files {wide_bar} {bytes}/{total_bytes}");
    let bar = ProgressBar::new(bytes).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut copied: Vec<PathBuf> = Vec::new();
    let outcome = due.into_iter().try_for_each(|(file, metadata)| {
        let done = copying.one(file, metadata.is_symlink()).context(format!("copy {}", main.join(file).display()));
        if done.map_err(|failure| failure.hint(HINT))? {
            copied.push(file.clone());
        }
        bar.inc(metadata.len());
        Ok(())
    });
    bar.finish_and_clear();
    files::remove(&copying.stage)?;
    outcome.map(|()| copied)
}

fn check_room(top: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(top).context(format!("measure the room in {}", top.display()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if bytes > free {
        let (bytes, free) = (HumanBytes(bytes), HumanBytes(free));
        return Err(Failure::new(format!(
            "the main checkout's ignored files take {bytes}, and this disk has {free} free"
        ))
        .hint("make room, or list less in .worktreeinclude"));
    }
    Ok(())
}

/// A database's journal goes only with the database, because beside any other version it would do damage.
fn is_companion(path: &Path) -> bool {
    Name::of(path).ok().and_then(|name| database::of_companion(&name)).is_some_and(|main| is_database(main.path()))
}

fn is_database(path: &Path) -> bool {
    let mut start = [0; 16];
    let read = files::open_regular(path, File::options().read(true))
        .and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && start == *b"SQLite format 3\0"
}

impl Copying<'_> {
    /// Returns false if the worktree has something else in the file's way.
    fn one(&self, file: &Path, is_link: bool) -> io::Result<bool> {
        let (source, target) = (self.main.join(file), self.top.join(file));
        let done = self.make_parent(file).and_then(|()| match self.link_for(file, is_link)? {
            Some(link) => symlink(link, &target),
            None if is_database(&source) => self.database(&source.canonicalize()?, &target),
            None => Ok(self.staged(&source, 0)?.persist_noclobber(&target)?),
        });
        match done {
            Err(error) if error.kind() == ErrorKind::AlreadyExists || files::is_absent(&source) => Ok(false),
            done => done.map(|()| true),
        }
    }

    /// Fails if the way leads through a link, which may lead to another checkout.
    fn make_parent(&self, file: &Path) -> io::Result<()> {
        let Some(parent) = file.parent().filter(|parent| *parent != Path::new("")) else { return Ok(()) };
        self.make_parent(parent)?;
        let directory = self.top.join(parent);
        if directory.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(());
        }
        DirBuilder::new().mode(self.main.join(parent).metadata()?.mode() | 0o700).create(directory)
    }

    /// What the worktree's link must say, so that it never leads into the main checkout. `None` if a copy must take
    /// the link's place, because the worktree lacks the file that it leads to.
    fn link_for(&self, file: &Path, is_link: bool) -> io::Result<Option<PathBuf>> {
        if !is_link {
            return Ok(None);
        }
        let (source, written) = (self.main.join(file), fs::read_link(self.main.join(file))?);
        let meant = without_dots(&source.with_file_name(&written));
        let Ok(within) = meant.strip_prefix(self.main) else { return Ok(Some(meant)) };
        let own = self.top.join(within);
        if files::is_absent(&own) && source.is_file() {
            return Ok(None);
        }
        let is_right = without_dots(&self.top.join(file).with_file_name(&written)) == own;
        Ok(Some(if is_right { written } else { own }))
    }

    /// Copies a SQLite database with its journal, again and again until nothing has written to either meanwhile.
    fn database(&self, source: &Path, target: &Path) -> io::Result<()> {
        let parts = |path: &Path| -> io::Result<Vec<PathBuf>> {
            let companions = database::companions(&Name::of(path).map_err(io::Error::other)?).collect::<Vec<Name>>();
            let journals = companions.iter().filter(|name| !name.bytes().ends_with(database::SHARED_MEMORY.as_bytes()));
            Ok(journals.map(Name::path).chain([path]).map(PathBuf::from).collect())
        };
        let (sources, targets, deadline) = (parts(source)?, parts(target)?, Instant::now() + DATABASE_TIMEOUT);
        let stamp = |path: &PathBuf| path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        while Instant::now() < deadline {
            let before: Vec<_> = sources.iter().map(stamp).collect();
            std::thread::sleep(CLOCK_TICK);
            let copies: Vec<io::Result<TempPath>> =
                sources.iter().enumerate().map(|(number, part)| self.staged(part, number)).collect();
            if sources.iter().map(stamp).ne(before.iter().copied()) {
                continue;
            }
            // The database comes last. Until then, a journal in the worktree is only what an earlier attempt has left.
            for ((copy, part), stamp) in copies.into_iter().zip(&targets).zip(before) {
                match stamp {
                    _ if part == target => copy?.persist_noclobber(part)?,
                    Some(_) => copy?.persist(part)?,
                    None => files::remove(part).map_err(io::Error::other)?,
                }
            }
            return Ok(());
        }
        Err(io::Error::other("it is a database that is being written to without a pause"))
    }

    /// A copy with the file's mode and time. It shares the original's blocks where the disk can do that.
    fn staged(&self, source: &Path, number: usize) -> io::Result<TempPath> {
        let staged = TempPath::try_from_path(self.stage.join(number.to_string()))?;
        let time = source.metadata()?.modified()?;
        fs::copy(source, &staged)?;
        File::open(&staged)?.set_modified(time)?;
        Ok(staged)
    }
}
