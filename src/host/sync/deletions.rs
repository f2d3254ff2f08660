//! Whether to believe that files were deleted on the remote side. A command that deletes them and a pod that is
//! being emptied look the same at first, so the host waits to see how far it goes. No I/O happens here.

use std::time::Duration;

use super::Moment;

/// How long a deletion waits while a command runs.
pub const HOLD: Duration = Duration::from_millis(400);
/// More than this many wait until no more come.
const FEW: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Deletions {
    pub count: usize,
    pub since_first: Duration,
    pub since_last: Duration,
    pub extent: Extent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Some,
    /// What `rm -rf *` takes, of a workspace with more than a file or two.
    AllButHidden,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Carry,
    /// Only of files that the remote side made, as a daemon does its pid file. The rest are put back.
    CarryOwn,
    Hold,
    PutBack,
}

/// `commands` counts one that ends now, and not one that starts.
pub fn judge(deletions: Deletions, moment: Moment, commands: usize) -> Verdict {
    let is_settled = deletions.since_first >= HOLD && (deletions.count <= FEW || deletions.since_last >= HOLD);
    match (moment, deletions.extent) {
        (_, Extent::All) => Verdict::PutBack,
        (Moment::End, _) => Verdict::Carry,
        _ if !is_settled && (moment, commands) != (Moment::Start, 0) => Verdict::Hold,
        (_, Extent::AllButHidden) => Verdict::PutBack,
        _ if commands == 0 => Verdict::CarryOwn,
        _ => Verdict::Carry,
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn only_a_commands_deletions_are_believed() {
        for (moment, commands, count, first, last, extent, expected) in [
            (Moment::End, 1, 500, 0, 0, Extent::Some, Carry),
            (Moment::End, 1, 3, 0, 0, Extent::AllButHidden, Carry),
            (Moment::End, 1, 3, 0, 0, Extent::All, PutBack),
            (Moment::Meanwhile, 1, 1, 100, 100, Extent::Some, Hold),
            (Moment::Meanwhile, 1, 1, 500, 0, Extent::Some, Carry),
            (Moment::Meanwhile, 1, 500, 5000, 100, Extent::Some, Hold),
            (Moment::Meanwhile, 1, 500, 5000, 500, Extent::Some, Carry),
            (Moment::Meanwhile, 1, 500, 5000, 500, Extent::AllButHidden, PutBack),
            (Moment::Meanwhile, 0, 1, 500, 500, Extent::Some, CarryOwn),
            (Moment::Start, 0, 1, 0, 0, Extent::Some, CarryOwn),
            (Moment::Start, 1, 1, 0, 0, Extent::Some, Hold),
        ] {
            let (since_first, since_last) = (Duration::from_millis(first), Duration::from_millis(last));
            let deletions = Deletions { count, since_first, since_last, extent };
            assert_eq!(judge(deletions, moment, commands), expected, "{moment:?} {commands} {deletions:?}");
        }
    }
}
