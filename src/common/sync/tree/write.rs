//! Changes a tree. Each step is atomic, and is refused if the path is no longer as it was last seen.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;
use twox_hash::XxHash3_128;

use super::Tree;
use crate::common::sync::directories::is_absent;
use crate::common::sync::rules::TEMPORARY;
use crate::common::sync::scan::{self, Known};
use crate::common::sync::{CHUNK, File, Name, Step, StepOutcome, Version, database};

/// A file that is being received. A failure is kept until `Tree::apply`, because the rest of the file's bytes must
/// still be read from the link.
pub struct Staged {
    file: io::Result<(Temporary, std::fs::File)>,
    hasher: XxHash3_128,
    /// The file begins with bytes that were copied from the file that it is to replace.
    is_appended: bool,
}

/// What one side sends of a file.
pub struct Content {
    /// The other side has this many of its first bytes already, so they are left out.
    pub kept: u64,
    pub rest: io::Result<io::Take<std::fs::File>>,
}

/// A temporary name in the directory of the path that is to change. The file at that name is removed on drop.
struct Temporary {
    directory: Writable,
    name: Option<String>,
}

/// A directory that its owner can write until this is dropped.
struct Writable {
    directory: Rc<OwnedFd>,
    mode: Option<u16>,
}

impl Staged {
    pub fn write(&mut self, bytes: &[u8]) {
        self.hasher.write(bytes);
        if let Ok((_, file)) = &mut self.file
            && let Err(error) = file.write_all(bytes)
        {
            self.file = Err(error);
        }
    }
}

impl Tree {
    /// Opens the first `size` bytes of a file for sending. `had` is the other side's present version.
    pub fn content(&mut self, name: &Name, size: u64, had: Option<&File>, tick: &mut dyn FnMut()) -> Content {
        let mut has_grown_from =
            |had: &File| had.size < size && self.scanner.hash(name, had.size, tick).is_ok_and(|hash| hash == had.hash);
        let kept = had.filter(|had| has_grown_from(had)).map_or(0, |had| had.size);
        let rest = self.open(name).and_then(|mut file| {
            file.seek(SeekFrom::Start(kept))?;
            Ok(file.take(size - kept))
        });
        Content { kept, rest }
    }

    fn open(&mut self, name: &Name) -> io::Result<std::fs::File> {
        self.scanner.directories.file(name)
    }

    /// Begins a new version with the first `kept` bytes of the present one. A failure to read them shows in the hash.
    pub fn stage(&mut self, name: &Name, kept: u64) -> Staged {
        let file = self.writable(name).map(Temporary::new).and_then(|temporary| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = fs::openat(&temporary.directory.directory, temporary.name(), flags, Mode::RUSR | Mode::WUSR)?;
            Ok((temporary, file.into()))
        });
        let mut staged = Staged { file, hasher: XxHash3_128::new(), is_appended: kept > 0 };
        if kept > 0
            && let Ok(present) = self.open(name)
        {
            let (mut start, mut buffer) = (present.take(kept), vec![0; CHUNK]);
            while let Ok(count @ 1..) = start.read(&mut buffer) {
                staged.write(&buffer[..count]);
            }
        }
        staged
    }

    /// A root has no step of its own, so one that is a git directory gets its mode here.
    pub fn make_git_roots_read_only(&mut self) -> io::Result<()> {
        for root in self.rules.roots.iter().filter(|root| self.rules.is_git_data(root)) {
            fs::fchmod(self.scanner.directories.open(root)?, permissions(0o555))?;
        }
        Ok(())
    }

    /// `staged` has the step's `content`, if it has any.
    pub fn apply(&mut self, step: &Step, staged: Option<Staged>) -> StepOutcome {
        // Even a new companion is refused, because SQLite would apply that journal to the open database.
        if (step.is_destructive() || database::of_companion(&step.name).is_some())
            && let Some(refusal) = self.refuse_if_open(&step.name)
        {
            return refusal;
        }
        let is_intact = |(file, staged): (&File, &Staged)| staged.hasher.finish_128().to_le_bytes() == file.hash;
        if step.content().is_some() && !step.content().zip(staged.as_ref()).is_some_and(is_intact) {
            // The wrong bytes may be those that were kept from this side's file, so that file is read again.
            if staged.is_some_and(|staged| staged.is_appended) {
                self.demand(&step.name);
            }
            return StepOutcome::SourceChanged;
        }
        let applied = self.change(step, staged);
        if step.from.as_ref().is_some_and(Version::is_directory) {
            self.scanner.directories.forget();
        }
        match applied {
            Ok(now) => {
                match now {
                    Some(now) => self.known.insert(step.name.clone(), now),
                    None => self.known.remove(&step.name),
                };
                StepOutcome::Done
            }
            Err(error) => self.outcome_of(&step.name, &error),
        }
    }

    /// The next scan reports both names.
    pub fn rename(&mut self, name: &Name, to: &Name) -> StepOutcome {
        if let Some(refusal) = self.refuse_if_open(name) {
            return refusal;
        }
        let renamed = self.writable(name).and_then(|it| rename_new(&it.directory, name.file_name(), to.file_name()));
        self.scanner.directories.forget();
        self.demand(name);
        self.demand(to);
        renamed.map_or_else(|error| self.outcome_of(name, &error), |()| StepOutcome::Done)
    }

    fn refuse_if_open(&mut self, name: &Name) -> Option<StepOutcome> {
        if !self.writers.is_in_use(name) {
            return None;
        }
        self.refused.insert(name.clone());
        let database = database::of_companion(name).unwrap_or_else(|| name.clone());
        let is_database = database::companions(&database).any(|companion| self.writers.has_open(&companion));
        Some(StepOutcome::Open { is_database })
    }

    fn outcome_of(&mut self, name: &Name, error: &io::Error) -> StepOutcome {
        self.demand(name);
        match error.kind() {
            io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::ResourceBusy if self.is_directory(name) => {
                StepOutcome::NotEmpty
            }
            kind if kind == io::ErrorKind::AlreadyExists || is_absent(error) => StepOutcome::Outdated,
            _ => StepOutcome::Failed(error.to_string()),
        }
    }

    fn is_directory(&self, name: &Name) -> bool {
        self.version(name).is_some_and(Version::is_directory)
    }

    fn change(&mut self, step: &Step, staged: Option<Staged>) -> io::Result<Option<Known>> {
        let (name, plain) = (&step.name, |version: &Version| Some(Known { version: version.clone(), stamp: None }));
        match (&step.to, staged) {
            (None, _) => self.clear(step).map(|()| None),
            (Some(Version::File(to)), Some(staged)) => {
                let (temporary, file) = staged.file?;
                set_attributes(&file, to)?;
                self.replace(step, temporary)?;
                known(&file, to)
            }
            (Some(Version::File(to)), None) => {
                let file = self.verify(step).and_then(|()| self.open(name))?;
                set_attributes(&file, to)?;
                self.recheck(name);
                Ok(plain(&Version::File(*to)))
            }
            (Some(to @ Version::Link(target)), _) => {
                let temporary = Temporary::new(self.writable(name)?);
                fs::symlinkat(&target[..], &temporary.directory.directory, temporary.name())?;
                self.replace(step, temporary).map(|()| plain(to))
            }
            (Some(to @ Version::Directory { mode }), _) => {
                if step.from.as_ref().is_some_and(Version::is_directory) {
                    self.verify(step)?;
                } else {
                    self.clear(step)?;
                    fs::mkdirat(&self.writable(name)?.directory, name.file_name(), Mode::RWXU)?;
                }
                fs::fchmod(self.scanner.directories.open(name)?, permissions(*mode))?;
                Ok(plain(to))
            }
            (Some(Version::Other), _) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn replace(&mut self, step: &Step, mut temporary: Temporary) -> io::Result<()> {
        let (directory, name) = (&temporary.directory.directory, step.name.file_name());
        match &step.from {
            None => rename_new(directory, temporary.name(), name)?,
            Some(Version::Directory { .. }) => {
                self.clear(step).and_then(|()| rename_new(directory, temporary.name(), name))?
            }
            Some(_) => {
                self.verify(step).and_then(|()| Ok(fs::renameat(directory, temporary.name(), directory, name)?))?
            }
        }
        temporary.name = None;
        Ok(())
    }

    fn clear(&mut self, step: &Step) -> io::Result<()> {
        let Some(from) = &step.from else { return Ok(()) };
        let (directory, flags) = (self.writable(&step.name)?, from.is_directory().then_some(AtFlags::REMOVEDIR));
        self.verify(step)?;
        Ok(fs::unlinkat(&directory.directory, step.name.file_name(), flags.unwrap_or(AtFlags::empty()))?)
    }

    /// Fails unless the path has the step's `from`.
    fn verify(&mut self, step: &Step) -> io::Result<()> {
        let stat = self.scanner.stat(&step.name)?.ok_or(Errno::NOENT)?;
        let read = self.scanner.read(&step.name, &stat, self.known.get(&step.name), &mut || {});
        let version = read.map_or(Version::Other, |read| read.version);
        // The file may have changed while it was being read.
        let after = self.scanner.stat(&step.name)?.ok_or(Errno::NOENT)?;
        let is_same = after.st_ino == stat.st_ino && version.file().is_none_or(|it| scan::file(&after, it.hash) == *it);
        if is_same && Some(version) == step.from { Ok(()) } else { Err(Errno::EXIST.into()) }
    }

    /// Opens the directory that the name is in, and makes it writable for the time being.
    fn writable(&mut self, name: &Name) -> io::Result<Writable> {
        let directory = self.scanner.directories.open(&name.parent())?;
        let mode = Some(scan::mode(&fs::fstat(&directory)?)).filter(|mode| mode & 0o200 == 0);
        if let Some(mode) = mode {
            fs::fchmod(&directory, permissions(mode | 0o200))?;
        }
        Ok(Writable { directory, mode })
    }
}

/// What is known of a file that was just written. Its stamp is kept only if nobody has changed the file since.
fn known(file: &std::fs::File, written: &File) -> io::Result<Option<Known>> {
    let now = Known::file(&fs::fstat(file)?, written.hash);
    let version = Version::File(*written);
    let stamp = if now.version == version { now.stamp } else { None };
    Ok(Some(Known { version, stamp }))
}

fn set_attributes(file: &std::fs::File, to: &File) -> io::Result<()> {
    let (tv_sec, rest) = (to.modified.div_euclid(1_000_000_000), to.modified.rem_euclid(1_000_000_000));
    let time = Timespec { tv_sec, tv_nsec: rest as _ };
    fs::fchmod(file, permissions(to.mode))?;
    Ok(fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?)
}

fn permissions(mode: u16) -> Mode {
    Mode::from_raw_mode((mode & 0o777) as _)
}

/// Renames without replacing anything. Some file systems, such as NFS, cannot promise that, so there the new name is
/// checked first.
fn rename_new(directory: &OwnedFd, from: &[u8], to: &[u8]) -> io::Result<()> {
    match fs::renameat_with(directory, from, directory, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
            match fs::statat(directory, to, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => Ok(fs::renameat(directory, from, directory, to)?),
                found => Err(found.err().unwrap_or(Errno::EXIST).into()),
            }
        }
        renamed => Ok(renamed?),
    }
}

impl Temporary {
    fn new(directory: Writable) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = format!("{TEMPORARY}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        Self { directory, name: Some(name) }
    }

    fn name(&self) -> &[u8] {
        self.name.as_deref().unwrap_or_default().as_bytes()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if self.name.is_some() {
            let _ = fs::unlinkat(&self.directory.directory, self.name(), AtFlags::empty());
        }
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        if let Some(mode) = self.mode {
            let _ = fs::fchmod(&self.directory, permissions(mode));
        }
    }
}
