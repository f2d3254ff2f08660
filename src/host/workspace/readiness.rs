//! Whether a command can start at once. This is the only test of that, and it asks no engine.

use super::observe::{fit, missing_mount, refuse_exposure};
use super::plan::{Observed, SetupState, Step, plan};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Phase, Record};
use crate::host::config::TrustedWorkspace;
use crate::host::target::{State, bundle, hosts};

/// It is ready if the record's container, taken to be running, would need no step but `Connect`, and if that step would
/// change nothing. `is_busy` says whether another command runs there.
pub fn is_ready(record: &Record, workspace: &TrustedWorkspace, invocation: &Invocation, is_busy: bool) -> bool {
    if record.phase != Phase::Ready || !is_connected(record, workspace) {
        return false;
    }
    let (spec, state) = (&record.spec, Some(State::Running));
    match plan(Observed { state, fit: fit(spec, workspace, invocation), is_busy, setup: SetupState::Done })[..] {
        [Step::Connect] => true,
        // After an upgrade, a server keeps the old container, and commands beside it must not be slow for all that time.
        [Step::GoOnWithoutMounts, Step::Connect] => {
            missing_mount(spec, workspace, invocation).is_none() && refuse_exposure(spec, workspace).is_ok()
        }
        _ => false,
    }
}

/// Whether the record has all that `Connect` would put in it now.
fn is_connected(record: &Record, workspace: &TrustedWorkspace) -> bool {
    let settings = &workspace.settings;
    record.build == bundle::build_id()
        && record.is_bare == workspace.is_bare
        && record.ports == settings.ports
        && record.localhost == settings.localhost
        && record.grants == settings.grants
        && record.limits == Some(settings.limits)
        && hosts::are_current(record)
}
