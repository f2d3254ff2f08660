//! How each of the caller's descriptors reaches the command.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat, stat};

use super::job::{Job, Streams};
use super::keyboard::Keyboard;
use super::transport::Transport;
use crate::common::proto::{Descriptor, End, Relay};
use crate::common::sys::descriptors::Inherited;

#[derive(Default)]
pub struct Plan {
    pub descriptors: Vec<(i32, Descriptor)>,
    pub passed: Vec<Inherited>,
    pub keyboard: Option<Keyboard>,
    relayed: Vec<(Descriptor, Inherited)>,
    /// Those that the shim lets go of once the command has them.
    spare: Vec<Inherited>,
}

impl Plan {
    pub fn new(job: &Job, transport: Transport) -> io::Result<Self> {
        let mut plan = Self::default();
        let given: Vec<(i32, Inherited)> = match job.streams {
            Streams::ToStderr => {
                plan.descriptors.push((0, Descriptor::Null));
                vec![(1, Inherited::STDERR), (2, Inherited::STDERR)]
            }
            Streams::Callers => {
                let inherited = Inherited::all();
                plan.keyboard = Keyboard::find(&inherited);
                inherited.into_iter().map(|descriptor| (descriptor.number(), descriptor)).collect()
            }
        };
        for (number, descriptor) in given {
            let way = if plan.keyboard.as_ref().is_some_and(|keyboard| keyboard.is(descriptor.as_fd())) {
                Some(Descriptor::Terminal)
            } else if transport == Transport::Direct {
                plan.passed.push(descriptor);
                Some(Descriptor::Passed)
            } else {
                plan.relay(number, descriptor, job)?
            };
            plan.descriptors.extend(way.map(|way| (number, way)));
            // dual may still have something to say on stderr.
            if descriptor.number() != 2 && way.is_some_and(|way| way != Descriptor::Terminal) {
                plan.spare.push(descriptor);
            }
        }
        Ok(plan)
    }

    /// A relay reads ahead. So above 2, an input is carried only if the arguments name it: it may be
    /// the script's own, or make's job tokens.
    fn relay(&mut self, number: i32, descriptor: Inherited, job: &Job) -> io::Result<Option<Descriptor>> {
        let file = fstat(descriptor)?;
        let kind = FileType::from_raw_mode(file.st_mode);
        if kind == FileType::CharacterDevice && stat("/dev/null").is_ok_and(|null| null.st_rdev == file.st_rdev) {
            return Ok(Some(Descriptor::Null));
        }
        let access = fcntl_getfl(descriptor)? & OFlags::RWMODE;
        let is_named =
            || job.argv.iter().any(|word| word.as_encoded_bytes().ends_with(format!("/fd/{number}").as_bytes()));
        let channel = number.unsigned_abs() + 1;
        let way = if number == 0 || number > 2 && access == OFlags::RDONLY && is_named() {
            Descriptor::Input(channel)
        } else if number <= 2 || access == OFlags::WRONLY || access == OFlags::RDWR && kind == FileType::RegularFile {
            // Two ways to one file share a pipe, which keeps the order of what is written to them.
            let is_twin = |(way, other): &&(Descriptor, Inherited)| {
                matches!(way, Descriptor::Output(_))
                    && fstat(other).is_ok_and(|other| (other.st_dev, other.st_ino) == (file.st_dev, file.st_ino))
            };
            if let Some((twin, _)) = self.relayed.iter().find(is_twin) {
                return Ok(Some(*twin));
            }
            Descriptor::Output(channel)
        } else {
            return Ok(None);
        };
        self.relayed.push((way, descriptor));
        Ok(Some(way))
    }

    /// Only once the command has started: until then the input may be another's to read.
    pub fn connect(&self, relay: &mut Relay) -> io::Result<()> {
        for &(way, descriptor) in &self.relayed {
            match way {
                Descriptor::Input(channel) => relay.add_source(channel, End::shared(descriptor.as_fd())?),
                Descriptor::Output(channel) => relay.add_sink(channel, End::shared(descriptor.as_fd())?),
                _ => {}
            }
        }
        self.keyboard.iter().try_for_each(|keyboard| keyboard.connect(relay))?;
        // Close our copies, or a reader never sees the command close its own.
        Inherited::release(self.spare.iter().copied());
        Ok(())
    }
}
