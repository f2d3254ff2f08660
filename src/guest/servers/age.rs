//! Says whether a server that listens on no port has lived long enough to count as started.

use std::time::Duration;

use super::state::{self, Start};
use crate::common::model::report;
use crate::common::model::settings::shell_command;
use crate::common::servers::{FIRST_STEPS_TIME, START_TIME, Wanted, has_first_steps};
use crate::common::sys::processes;

#[derive(Default)]
pub struct Age {
    /// When the server's shell was last seen at the steps before its `exec`. The server's own life begins after those.
    last_step: Duration,
    has_told: bool,
}

impl Age {
    pub fn is_young(&mut self, Wanted { name, command, .. }: &Wanted, start: &Start) -> bool {
        let now = state::now();
        let since_start = now.saturating_sub(start.time);
        if since_start < FIRST_STEPS_TIME && has_first_steps(command) && runs_shell(start.keeper, command) {
            self.last_step = now;
            if since_start > START_TIME && !std::mem::replace(&mut self.has_told, true) {
                report::note(format!("waiting for the steps before {name}'s `exec`; `dual logs -f {name}` shows them"));
            }
        }
        now.saturating_sub(start.time.max(self.last_step)) < START_TIME
    }
}

fn runs_shell(keeper: i32, command: &str) -> bool {
    let mut children = processes::descendants(keeper).into_iter().filter(|&pid| processes::parent(pid) == Some(keeper));
    children.any(|pid| processes::arguments(pid) == Some(shell_command(command)))
}
