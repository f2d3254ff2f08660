//! Asks about a container that dual has a record of.

use std::time::{Duration, Instant};

use super::{Result, site_of};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;

pub fn runs(record: &Record, invocation: &Invocation) -> Result<bool> {
    site_of(&record.spec).runs(record, invocation)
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

/// Makes a small change to the container's own files. Says whether it was made.
pub fn exec_as_root(record: &Record, argv: Vec<String>, invocation: &Invocation) -> Result<bool> {
    site_of(&record.spec).exec_as_root(record, argv, invocation)
}
