//! What can be asked of a container from its record alone, be it an engine's or a pod's.

use std::time::{Duration, Instant};

use super::Result;
use super::docker::{Engine, ExecRequest};
use super::kube::Kubectl;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;

pub fn runs(record: &Record, invocation: &Invocation) -> Result<bool> {
    match &record.spec.pod {
        Some(pod) => Kubectl::for_pod(pod, invocation)?.runs(&record.id),
        None => Engine::find(invocation)?.runs(&record.id),
    }
}

/// For a moment after a container has died, the engine still says that it runs.
pub fn stops_soon(runs: impl Fn() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + Duration::from_secs(2);
    while runs()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(true)
}

/// For a small change to the container's own files. Says whether it was made.
pub fn exec_as_root(record: &Record, argv: Vec<String>, invocation: &Invocation) -> Result<bool> {
    match &record.spec.pod {
        Some(_) if record.user.is_none() => Ok(false),
        Some(pod) => Ok(Kubectl::for_pod(pod, invocation)?.exec(&argv, &[]).is_ok()),
        None => Engine::find(invocation)?.exec_as_root(record, argv),
    }
}

/// To its end, with all of its output on stderr. Returns its exit code.
pub fn run_as_root(record: &Record, request: ExecRequest, invocation: &Invocation) -> Result<i64> {
    match &record.spec.pod {
        Some(pod) => Kubectl::for_pod(pod, invocation)?.run(request),
        None => Engine::find(invocation)?.run_as_root(record, request),
    }
}
