//! Finds make's job server, whose tokens must not be read ahead.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use rustix::fs::{FileType, fstat};

use crate::common::model::environment::Environment;
use crate::common::sys::descriptors::Inherited;

pub struct JobServer {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
    /// The descriptor numbers that the reader and the writer have in the command.
    pub numbers: (RawFd, RawFd),
    /// The new `MAKEFLAGS`, if the caller's names a FIFO. A FIFO does not work across kernels.
    pub make_flags: Option<String>,
}

impl JobServer {
    pub fn find(environment: &Environment, given: &[(RawFd, Inherited)]) -> Option<Self> {
        let flags = ["CARGO_MAKEFLAGS", "MAKEFLAGS"].into_iter().find_map(|name| environment.get(name))?.to_str()?;
        let auth = flags
            .split(' ')
            .filter_map(|word| word.strip_prefix("--jobserver-auth=").or(word.strip_prefix("--jobserver-fds=")))
            .next_back()?;
        let is_pipe = |descriptor: &OwnedFd| {
            fstat(descriptor).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Fifo)
        };
        if let Some(path) = auth.strip_prefix("fifo:") {
            let reader =
                Some(OwnedFd::from(File::options().read(true).write(true).open(path).ok()?)).filter(is_pipe)?;
            let first = given.iter().map(|(number, _)| number + 1).fold(3, RawFd::max);
            let make_flags = Some(flags.replace(auth, &format!("{first},{}", first + 1)));
            return Some(Self { writer: reader.try_clone().ok()?, reader, numbers: (first, first + 1), make_flags });
        }
        let numbers: (RawFd, RawFd) =
            auth.split_once(',').and_then(|(reads, writes)| Some((reads.parse().ok()?, writes.parse().ok()?)))?;
        // make also names the descriptors to a command that does not inherit them.
        let pipe = |wanted: RawFd| {
            let (_, descriptor) = given.iter().find(|(number, _)| *number == wanted && wanted > 2)?;
            descriptor.as_fd().try_clone_to_owned().ok().filter(is_pipe)
        };
        Some(Self { reader: pipe(numbers.0)?, writer: pipe(numbers.1)?, numbers, make_flags: None })
    }
}
