//! Decides, from what was observed, which steps let commands run. No I/O happens here.

use crate::host::target::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Observed {
    /// `None` if there is no container.
    pub state: Option<State>,
    pub fit: Fit,
    /// A command or a daemon runs in it.
    pub is_busy: bool,
    pub setup: SetupState,
}

/// How the container compares with one that would be made now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Current,
    /// The container's own mounts and settings are right, but this caller needs more mounts.
    LacksMounts,
    Outdated,
    /// It is replaced even if something runs in it, because its workspace's directory is gone or the user asked.
    Discarded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetupState {
    /// The workspace has no set-up commands.
    None,
    Due,
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    FetchImage,
    /// Makes the image from the old container, so that what `setup` did there is kept.
    Snapshot,
    PrepareMounts,
    Remove,
    Create,
    Start,
    Unpause,
    /// Goes on with a container that only lacks mounts. It fails if those mounts were to protect something.
    GoOnWithoutMounts,
    /// Fails, because a command would run on an image or with settings that are no longer the workspace's.
    RefuseOutdated,
    Connect,
    Setup,
}

/// If the steps do not include `Connect`, the caller observes the container again after them.
pub fn plan(observed: Observed) -> Vec<Step> {
    use Step::*;
    let (steps, setup): (&[Step], bool) = match (observed.state, observed.fit) {
        (None, _) => (&[FetchImage, PrepareMounts, Create, Start], observed.setup != SetupState::None),
        // Not every engine says what runs in a paused container.
        (Some(State::Paused), _) => return vec![Unpause],
        (Some(State::Running), Fit::Current) => (&[], observed.setup == SetupState::Due),
        (Some(State::Stopped), Fit::Current) => (&[Start], observed.setup == SetupState::Due),
        (Some(State::Running), Fit::LacksMounts) if observed.is_busy => {
            (&[GoOnWithoutMounts], observed.setup == SetupState::Due)
        }
        (Some(State::Running), Fit::Outdated) if observed.is_busy => return vec![RefuseOutdated],
        (Some(State::Running | State::Stopped), Fit::LacksMounts) if observed.setup == SetupState::Done => {
            (&[Snapshot, PrepareMounts, Remove, Create, Start], false)
        }
        // All that can fail comes first, so that a bad image or mount does not cost the old container.
        _ => (&[FetchImage, PrepareMounts, Remove, Create, Start], observed.setup != SetupState::None),
    };
    steps.iter().copied().chain([Connect]).chain(setup.then_some(Setup)).collect()
}
