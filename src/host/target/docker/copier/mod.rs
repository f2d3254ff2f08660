//! The host's handle on the copier, which copies volumes in a helper container. Every call blocks.
//!
//! The caller starts the copier, calls `prepare`, pauses the containers that use the sources, calls `copy`, resumes those
//! containers, and calls `finish`. The copies are whole only if `finish` succeeds. The container lasts only as long as
//! the connection to it, so it ends if the caller is killed.

pub mod blank;
pub mod chores;
mod error;
mod reports;
mod room;

use std::time::Instant;

use serde_json::{Value, json};

pub use self::error::CopyError;
use self::reports::Reports;
use super::{Engine, helper};
use crate::common::model::logs::OrLog;
pub use crate::common::proto::copier::Size;
use crate::common::proto::copier::{BESIDE, Order, Report};
use crate::host::state::Home;
use crate::host::target::TargetError;

const ACTION: &str = "start the container that copies volumes";
/// They let the copier read any file and give a copy any owner, mode and attribute. Without `SYS_ADMIN`, the kernel
/// would hide the `trusted` attributes, on which an engine that runs inside a container depends.
const CAPABILITIES: [&str; 7] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP", "SYS_ADMIN"];

/// The names of two volumes that exist. The destination must be empty.
#[derive(Debug, Clone)]
pub struct Pair {
    pub source: String,
    pub destination: String,
}

/// Dropping it removes the container, which takes a while. So after an error, resume the sources' containers first.
pub struct Copier<'a> {
    reports: Reports,
    pairs: Vec<Pair>,
    measured: Vec<Size>,
    _container: Container<'a>,
}

struct Container<'a> {
    engine: &'a Engine,
    name: String,
}

impl<'a> Copier<'a> {
    /// Returns when the copier has measured the sources. `name` is the container's: the id of the
    /// workspace that gets the copies, a hyphen and a word. The error is `NoRoom` if the copies would not fit.
    pub fn start(engine: &'a Engine, home: &Home, name: &str, pairs: &[Pair]) -> Result<Self, CopyError> {
        Self::start_in(engine, home, name, pairs, "")
    }

    /// Like `start`, for destinations that have files. Those stay until `chores::settle_beside` is called.
    pub fn start_beside(engine: &'a Engine, home: &Home, name: &str, pairs: &[Pair]) -> Result<Self, CopyError> {
        Self::start_in(engine, home, name, pairs, BESIDE)
    }

    /// The copy is made in that directory of each destination.
    fn start_in(
        engine: &'a Engine,
        home: &Home,
        name: &str,
        pairs: &[Pair],
        directory: &str,
    ) -> Result<Self, CopyError> {
        // The engine would make an empty volume in place of a missing one.
        for volume in pairs.iter().flat_map(|pair| [&pair.source, &pair.destination]) {
            engine.volume(volume)?.ok_or_else(|| CopyError::NoVolume(volume.clone()))?;
        }
        let (mut paths, mut mounts) = (Vec::new(), Vec::new());
        for (index, pair) in pairs.iter().enumerate() {
            let (from, to) = (format!("/from/{index}"), format!("/to/{index}"));
            mounts.extend([mount(&pair.source, &from, true), mount(&pair.destination, &to, false)]);
            paths.extend([from, format!("{to}/{directory}")]);
        }
        let mode: Vec<&str> = ["copy"].into_iter().chain(paths.iter().map(String::as_str)).collect();
        let body = body(engine, mounts)?;
        let container = Container { engine, name: name.into() };
        let reports = Reports::new(helper::run_attached(engine, home, name, &mode, body, ACTION)?)?;
        let mut copier = Self { reports, pairs: pairs.into(), measured: Vec::new(), _container: container };
        let Report::Measured(measured) = copier.await_step(None, |_| {})? else { return Err(CopyError::OutOfTurn) };
        room::check(&measured)?;
        copier.measured = measured.iter().map(|volume| volume.size).collect();
        Ok(copier)
    }

    /// Each source's size before the pause, in the order of the pairs.
    pub fn measured(&self) -> &[Size] {
        &self.measured
    }

    /// Shortens the pause, by reading the sources into the kernel's cache while they are still in use.
    pub fn prepare(&mut self, on_progress: impl FnMut(Size)) -> Result<(), CopyError> {
        self.reports.order(&Order::Prepare)?;
        let Report::Prepared = self.await_step(None, on_progress)? else { return Err(CopyError::OutOfTurn) };
        Ok(())
    }

    /// Reads the sources, and returns each one's size as soon as they may change again. `on_progress` is told ten times
    /// a second how much of all the volumes has been copied.
    pub fn copy(&mut self, deadline: Instant, on_progress: impl FnMut(Size)) -> Result<Vec<Size>, CopyError> {
        self.reports.order(&Order::Copy)?;
        let Report::Copied(sizes) = self.await_step(Some(deadline), on_progress)? else {
            return Err(CopyError::OutOfTurn);
        };
        Ok(sizes)
    }

    /// Completes the copies, waits until they would survive a power cut, and removes the container.
    pub fn finish(mut self) -> Result<(), CopyError> {
        self.reports.order(&Order::Finish)?;
        let Report::Finished = self.await_step(None, |_| {})? else { return Err(CopyError::OutOfTurn) };
        Ok(())
    }

    /// Returns the report with which the current step ends.
    fn await_step(
        &mut self,
        deadline: Option<Instant>,
        mut on_progress: impl FnMut(Size),
    ) -> Result<Report, CopyError> {
        loop {
            match self.reports.next(deadline)? {
                Report::Progress(size) => on_progress(size),
                Report::Failed(fault) => {
                    let volume = self.pairs.get(fault.volume).ok_or(CopyError::OutOfTurn)?.source.clone();
                    return Err(CopyError::Failed { volume, fault });
                }
                report => return Ok(report),
            }
        }
    }
}

/// Removes a copier's container, if there is one. A caller that is killed after making the container and before starting
/// it leaves it behind, and the engine then refuses to remove its volumes.
pub fn remove(engine: &Engine, name: &str) -> Result<(), TargetError> {
    engine.remove_container(name)
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        remove(self.engine, &self.name).or_log("remove the copier's container");
    }
}

fn body(engine: &Engine, mounts: Vec<Value>) -> Result<Value, TargetError> {
    Ok(json!({
        "User": "0:0",
        "HostConfig": {
            "NetworkMode": "none",
            // Only the engine's own user namespace has the owners of every container's files.
            "UsernsMode": "host",
            "CapDrop": ["ALL"],
            "CapAdd": CAPABILITIES,
            // A source's files may have a label that lets only its own container in.
            "SecurityOpt": engine.facts()?.has_selinux.then_some(["label=disable"]),
            "Mounts": mounts,
        },
    }))
}

fn mount(volume: &str, path: &str, is_read_only: bool) -> Value {
    // Without `NoCopy`, the engine gives an empty volume the owner and mode of the image's directory.
    json!({ "Type": "volume", "Source": volume, "Target": path, "ReadOnly": is_read_only, "VolumeOptions": { "NoCopy": true } })
}
