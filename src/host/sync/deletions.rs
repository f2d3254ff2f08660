//! Decides whether deletions on the remote side are carried to the host. A command that deletes files and a pod that is
//! being emptied look the same at first, so the host waits to see how far the deletions go. No I/O happens here.

use std::time::Duration;

use super::Moment;

/// How long a deletion waits while a command runs.
pub const HOLD: Duration = Duration::from_millis(400);
/// If there are more deletions than this, they wait until no new ones come.
const FEW: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Deletions {
    pub count: usize,
    pub since_first: Duration,
    pub since_last: Duration,
    /// A synced directory has lost every file, even those that only the host may change.
    pub is_emptied: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Carry,
    /// Carry only the deletions of files that the remote side made, such as a daemon's pid file. The other files are
    /// put back.
    CarryOwn,
    Hold,
    PutBack,
}

/// `commands` is how many commands run. It includes a command that is ending, but not one that is starting.
pub fn judge(deletions: Deletions, moment: Moment, commands: usize) -> Verdict {
    let is_settled = deletions.since_first >= HOLD && (deletions.count <= FEW || deletions.since_last >= HOLD);
    match moment {
        // If a command deleted everything, that command must not find the files again. The host keeps them in any case.
        Moment::Meanwhile if deletions.is_emptied && commands > 0 => Verdict::Hold,
        _ if deletions.is_emptied => Verdict::PutBack,
        Moment::Meanwhile if !is_settled => Verdict::Hold,
        Moment::Start if !is_settled && commands > 0 => Verdict::Hold,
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
        for (moment, commands, count, first, last, is_emptied, expected) in [
            (Moment::End, 1, 500, 0, 0, false, Carry),
            (Moment::End, 1, 3, 0, 0, true, PutBack),
            (Moment::Meanwhile, 1, 1, 100, 100, false, Hold),
            (Moment::Meanwhile, 1, 1, 500, 0, false, Carry),
            (Moment::Meanwhile, 1, 500, 5000, 100, false, Hold),
            (Moment::Meanwhile, 1, 500, 5000, 500, false, Carry),
            (Moment::Meanwhile, 1, 500, 5000, 500, true, Hold),
            (Moment::Meanwhile, 0, 500, 0, 0, true, PutBack),
            (Moment::Start, 1, 500, 0, 0, true, PutBack),
            (Moment::Last { ends_commands: true }, 1, 1, 0, 0, false, Carry),
            (Moment::Meanwhile, 0, 1, 500, 500, false, CarryOwn),
            (Moment::Start, 0, 1, 0, 0, false, CarryOwn),
            (Moment::Start, 1, 1, 0, 0, false, Hold),
        ] {
            let (since_first, since_last) = (Duration::from_millis(first), Duration::from_millis(last));
            let deletions = Deletions { count, since_first, since_last, is_emptied };
            assert_eq!(judge(deletions, moment, commands), expected, "{moment:?} {commands} {deletions:?}");
        }
    }
}
