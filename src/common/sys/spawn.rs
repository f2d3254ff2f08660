//! Starts a command with all that it inherits, as the caller's shell would have.

use std::ffi::{CString, OsStr};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Pid, WaitOptions, getpid, setpgid, waitpid};
use serde::{Deserialize, Serialize};

use super::limits::Limits;
use super::process::{self, Forker, Launch};
use super::signals::{self, Dispositions};

pub struct Spawn<'a> {
    pub launch: Launch,
    /// Tried in turn.
    pub programs: Vec<CString>,
    pub directory: &'a Path,
    /// The device and inode that the directory must have.
    pub directory_inode: Option<(u64, u64)>,
    /// Each at its number. The command gets no other.
    pub descriptors: Vec<(RawFd, OwnedFd)>,
    /// A terminal whose foreground the command is to be.
    pub foreground: Option<BorrowedFd<'a>>,
    #[cfg_attr(not(linux), expect(dead_code))]
    pub filter: Option<Filter<'a>>,
    pub limits: &'a Limits,
    pub signals: &'a Dispositions,
}

/// The calls that a seccomp filter is to hold.
#[derive(Clone, Copy)]
#[cfg_attr(not(linux), expect(dead_code))]
pub struct Filter<'a> {
    /// Its notifier, or the cause of a failure, is sent here.
    pub socket: BorrowedFd<'a>,
    pub network: NetworkCalls,
    /// `kill` with signal 0 is held for these.
    pub pids: &'a [i32],
}

#[derive(Clone, Copy)]
#[cfg_attr(not(linux), expect(dead_code))]
pub enum NetworkCalls {
    None,
    Listen,
    ListenAndConnect,
}

#[cfg(linux)]
impl NetworkCalls {
    fn numbers(self) -> &'static [libc::c_long] {
        match self {
            Self::None => &[],
            Self::Listen => &[libc::SYS_listen],
            Self::ListenAndConnect => &[libc::SYS_listen, libc::SYS_connect],
        }
    }
}

/// Why a command did not start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NotFound,
    NotRunnable(String),
    /// Missing, or another directory of that name.
    Directory,
    Failed(String),
    /// The container has reached this limit on processes.
    ProcessLimit(u64),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Spawn<'_> {
    /// The command leads a process group of its own, with the pid that this returns. Our copies of its
    /// descriptors are closed, or a reader would never see end of file.
    pub fn start(self, forker: &Forker) -> Result<Pid, Refusal> {
        let above = self.descriptors.iter().map(|(number, _)| number.saturating_add(1)).fold(3, RawFd::max);
        let (mut reader, writer) = io::pipe()?;
        let mut errors = std::fs::File::from(fcntl_dupfd_cloexec(writer, above).map_err(io::Error::from)?);
        // Blocked, so that no handler of ours runs in the child.
        let pid = signals::with_all_blocked(|| {
            forker.fork(|| {
                let refusal = self.prepare(above).err().unwrap_or_else(|| self.exec());
                i32::from(errors.write_all(&postcard::to_stdvec(&refusal).unwrap_or_default()).is_ok())
            })
        })?;
        drop((self, errors));
        let mut said = Vec::new();
        reader.read_to_end(&mut said)?;
        if said.is_empty() {
            return Ok(pid);
        }
        let _ = waitpid(Some(pid), WaitOptions::empty());
        Err(postcard::from_bytes(&said).map_err(io::Error::other)?)
    }

    /// Only for the child of `start`.
    fn prepare(&self, above: RawFd) -> Result<(), Refusal> {
        setpgid(None, None).map_err(io::Error::from)?;
        process::end_with_parent()?;
        if let Some(terminal) = self.foreground {
            let _ = rustix::termios::tcsetpgrp(terminal, getpid());
        }
        let here = || Path::new(".").metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let entered = std::env::set_current_dir(self.directory);
        if entered.is_err() || self.directory_inode.is_some_and(|wanted| here() != Some(wanted)) {
            return Err(Refusal::Directory);
        }
        #[cfg(linux)]
        self.filter.map_or(Ok(()), |it| super::seccomp::install_for(it.socket, it.network.numbers(), it.pids))?;
        // SAFETY: the child goes on only to exec, or to write to a descriptor from `above` on and exit.
        unsafe { arrange(&self.descriptors, above) }?;
        self.limits.adopt();
        self.signals.adopt();
        Ok(())
    }

    fn exec(&self) -> Refusal {
        // Looking before each try would cost a walk of its path, so only a failure is looked into.
        let errors: Vec<io::Error> = self.programs.iter().map(|program| self.launch.exec(program)).collect();
        let paths = self.programs.iter().map(|program| Path::new(OsStr::from_bytes(program.as_bytes())));
        let mut present =
            paths.zip(errors).filter(|(path, _)| path.is_file() || self.programs.len() == 1 && path.exists());
        present.next().map_or(Refusal::NotFound, |(path, error)| {
            Refusal::NotRunnable(format!("{}: {}", path.display(), process::why_not_run(&error)))
        })
    }
}

/// Puts each descriptor at its number, which is below `above`, and lets no other standard one through an exec.
///
/// # Safety
///
/// It replaces whatever has those numbers, so no descriptor below `above` may be used or closed afterwards.
unsafe fn arrange(wanted: &[(RawFd, OwnedFd)], above: RawFd) -> io::Result<()> {
    let parked = wanted.iter().map(|(number, source)| Ok((*number, fcntl_dupfd_cloexec(source, above)?)));
    let parked: Vec<(RawFd, OwnedFd)> = parked.collect::<io::Result<_>>()?;
    for number in 0..3 {
        // SAFETY: only sets a flag.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    for (number, source) in parked {
        // SAFETY: the caller gives up what had this number.
        if unsafe { libc::dup2(source.as_raw_fd(), number) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
