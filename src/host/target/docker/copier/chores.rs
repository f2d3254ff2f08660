//! Runs the copier for a job that is one step, each time in a new container.

use serde_json::{Value, json};

use super::reports::Reports;
use super::{Container, CopyError, body, mount};
use crate::common::proto::copier::{Chore, Order, Report};
use crate::host::state::Home;
use crate::host::target::TargetError;
use crate::host::target::docker::{Engine, helper};

/// A copier that has done its job. It ends when this is dropped.
pub struct Done<'a> {
    reports: Reports,
    action: &'static str,
    _container: Container<'a>,
}

/// Gives the copies that `Copier::start_beside` made the place of the old files, or else removes them. It may be called
/// again if it was cut short.
pub fn settle_beside(
    engine: &Engine,
    home: &Home,
    name: &str,
    volumes: &[String],
    is_whole: bool,
) -> Result<(), CopyError> {
    let (mut paths, mut mounts) = (Vec::new(), Vec::new());
    for (index, volume) in volumes.iter().enumerate() {
        // The engine would make a volume that the user has removed since.
        if engine.volume(volume)?.is_some() {
            paths.push(format!("/to/{index}"));
            mounts.push(mount(volume, &format!("/to/{index}"), false));
        }
    }
    let chore = if is_whole { Chore::PutInPlace } else { Chore::Discard };
    run(engine, home, name, (chore, &paths), body(engine, mounts)?, "replace the volumes' files")?.confirm()
}

/// Pauses a container that the engine cannot pause. The pause ends with the result, or with this process.
pub fn freeze<'a>(engine: &'a Engine, home: &Home, name: &str, container: &str) -> Result<Done<'a>, CopyError> {
    let action = "pause the container's processes";
    // The copier holds all that it sees, so it must see no other container's processes.
    let pids = engine.inspect(container)?.and_then(|found| found.host_config?.pid_mode).unwrap_or_default();
    if !["", "private"].contains(&pids.as_str()) {
        return Err(TargetError::Refused { action, cause: "it has no pid namespace of its own".into() }.into());
    }
    let mut body = body(engine, Vec::new())?;
    body["HostConfig"]["PidMode"] = json!(format!("container:{container}"));
    body["HostConfig"]["CapAdd"] = json!(["SYS_PTRACE"]);
    run(engine, home, name, (Chore::Freeze, &[]), body, action)
}

fn run<'a>(
    engine: &'a Engine,
    home: &Home,
    name: &str,
    (chore, paths): (Chore, &[String]),
    body: Value,
    action: &'static str,
) -> Result<Done<'a>, CopyError> {
    let chore = json!(chore).to_string();
    let mode: Vec<&str> = ["copy", &chore].into_iter().chain(paths.iter().map(String::as_str)).collect();
    let container = Container { engine, name: name.into() };
    let reports = Reports::new(helper::run_attached(engine, home, name, &mode, body, action)?)?;
    let mut done = Done { reports, action, _container: container };
    let Report::Done = done.next_report()? else { return Err(CopyError::OutOfTurn) };
    Ok(done)
}

impl Done<'_> {
    /// Fails unless the copier has lived until now.
    pub fn confirm(&mut self) -> Result<(), CopyError> {
        self.reports.order(&Order::Finish)?;
        let Report::Finished = self.next_report()? else { return Err(CopyError::OutOfTurn) };
        Ok(())
    }

    fn next_report(&mut self) -> Result<Report, CopyError> {
        loop {
            match self.reports.next(None)? {
                Report::Progress(_) => {}
                Report::Failed(fault) => {
                    return Err(TargetError::Refused { action: self.action, cause: fault.cause }.into());
                }
                report => return Ok(report),
            }
        }
    }
}
