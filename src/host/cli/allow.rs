//! `dual allow`.

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Result};
use crate::host::guard::Caller;
use crate::host::guard::enforce::OUTER_COMMAND;
use crate::host::policy::secrets;
use crate::host::shim;

/// A longer line is of no use in a hint, and might not fit in the environment.
const MAX_LINE: usize = 4096;

pub fn run(mut invocation: Invocation) -> Result<i32> {
    let mut line = report::command_line(&secrets::mask(&invocation.argv));
    if line.len() > MAX_LINE {
        line = format!("{} ...", report::command_line(&[invocation.name()]));
    }
    invocation.environment.retain(|(name, _)| name != OUTER_COMMAND);
    invocation.environment.push((OUTER_COMMAND.into(), line.into()));
    shim::run(&invocation, Caller::Allow)
}
