//! Decides whether a kill or a refused fork hit the watched command or another. In doubt it says no. No I/O happens here.

use super::sample::{Sample, Side};
use crate::common::proto::Outcome;
use crate::common::sys::signals;

/// The pages of a few small programs, such as those that a waiting shell loop runs between two samples.
const NOISE: u64 = 1024;
/// When the kernel kills a process, the one that it made room for may grow to about twice that size and then exit.
/// So a loss counts as a kill only if it is this many times what all others have lost.
const CLEAR_MARGIN: u64 = 4;

/// How the command has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    NotYet,
    /// By SIGKILL, or with the code that a shell gives for that.
    Killed,
    Failed,
    /// It has succeeded, or was asked to end.
    Other,
}

/// What has happened between two samples, to the command's processes and to all others.
#[derive(Debug)]
pub struct Change {
    own: SideChange,
    others: SideChange,
}

#[derive(Debug, Clone, Copy)]
struct SideChange {
    /// The size of the processes that have ended.
    lost_pages: u64,
    threads_before: u64,
    threads: u64,
}

/// Whether one of the command's forks was refused, in order from least to most sure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ForkVerdict {
    NotRefused,
    /// The command was starting or ending processes at the time. Its failure would show that it was hit.
    IfItFails,
    Refused,
}

/// Whether one of `kills` processes that the kernel has killed was the command's.
pub fn was_killed(Change { own, others }: &Change, kills: u64, end: End) -> bool {
    let (own, others) = (own.lost_pages, others.lost_pages);
    // Of several kills, each takes about an equal share.
    let has_its_share = |others: u64| own.saturating_mul(2 * kills - 1) >= others;
    match (kills, end) {
        (0, _) => false,
        (_, End::Killed) => has_its_share(others.saturating_sub(NOISE)),
        (1, _) => own > 0 && own / CLEAR_MARGIN >= others,
        _ => own > 0 && has_its_share(others),
    }
}

/// `limit` is the container's limit on processes, and `count` is how many it has now.
pub fn of_refused_fork(Change { own, others }: &Change, limit: u64, count: u64, end: End) -> ForkVerdict {
    let has_half = |side: &SideChange| side.threads.max(side.threads_before) * 2 >= limit;
    let took_the_last = own.threads > own.threads_before && count >= limit;
    let had_a_burst = !has_half(others) && own.lost_pages > others.lost_pages;
    let was_active = own.lost_pages > 0 || own.threads != own.threads_before || end != End::NotYet;
    if took_the_last || had_a_burst || has_half(own) && was_active {
        ForkVerdict::Refused
    } else if was_active || has_half(own) {
        ForkVerdict::IfItFails
    } else {
        ForkVerdict::NotRefused
    }
}

impl End {
    pub fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Code(0) => Self::Other,
            Outcome::Code(code) if i32::from(code) == 128 + libc::SIGKILL => Self::Killed,
            Outcome::Signal(signal) if signal.native() == libc::SIGKILL => Self::Killed,
            Outcome::Signal(signal) if signals::ENDING.contains(&signal.native()) => Self::Other,
            Outcome::Code(_) | Outcome::Signal(_) => Self::Failed,
        }
    }
}

impl Change {
    /// Without a sample from before, the command has only just started, and no loss is known.
    pub fn between(before: Option<&Sample>, now: &Sample) -> Self {
        let of_side = |before: Option<&Side>, now: &Side| SideChange {
            lost_pages: before.map_or(0, |before| lost_pages(before, now)),
            threads_before: before.map_or(0, |before| before.threads),
            threads: now.threads,
        };
        Self {
            own: of_side(before.map(|before| &before.own), &now.own),
            others: of_side(before.map(|before| &before.others), &now.others),
        }
    }

    pub fn has_large_loss(&self) -> bool {
        self.own.lost_pages.max(self.others.lost_pages) > NOISE
    }
}

/// Each of the two measures can be too low: one misses a process that came and went, and the other counts a huge page once.
fn lost_pages(before: &Side, now: &Side) -> u64 {
    let gone = before.pages.iter().filter(|(pid, _)| !now.pages.contains_key(pid)).map(|(_, pages)| pages);
    gone.sum::<u64>().max(now.faults_of_children.saturating_sub(before.faults_of_children))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each side has the pages that it has lost, its threads before, and its threads now.
    fn change(own: [u64; 3], others: [u64; 3]) -> Change {
        let side = |[lost_pages, threads_before, threads]: [u64; 3]| SideChange { lost_pages, threads_before, threads };
        Change { own: side(own), others: side(others) }
    }

    #[test]
    fn a_kill_is_laid_to_the_command_that_lost_a_large_process() {
        for (case, own, others, kills, end, expected) in [
            ("the command itself", 60_000, 300, 1, End::Killed, true),
            ("a child, while the command goes on", 60_000, 300, 1, End::NotYet, true),
            ("a child, and the command succeeds", 60_000, 0, 1, End::Other, true),
            ("a small program that filled /dev/shm", 100, 300, 1, End::Killed, true),
            ("before the first sample", 0, 0, 1, End::Killed, true),
            ("one of two at once", 30_000, 40_000, 2, End::Failed, true),
            ("an ordinary SIGKILL", 60_000, 0, 0, End::Killed, false),
            ("an ordinary SIGKILL just after another's kill", 2_500, 60_000, 1, End::Killed, false),
            ("an idle command", 0, 0, 1, End::NotYet, false),
            ("a shell loop beside another's kill", 300, 60_000, 1, End::Failed, false),
            ("the command that the kernel made room for", 55_000, 35_000, 1, End::Other, false),
        ] {
            assert_eq!(was_killed(&change([own, 1, 1], [others, 1, 1]), kills, end), expected, "{case}");
        }
    }

    #[test]
    fn a_refused_fork_is_laid_to_a_command_that_was_forking() {
        use ForkVerdict::*;
        for (case, own, others, count, end, expected) in [
            ("a fork loop", [0, 10, 95], [0, 4, 4], 100, End::NotYet, Refused),
            ("a burst that has passed", [9_000, 1, 0], [300, 4, 4], 5, End::Other, Refused),
            ("a newcomer that got the last ones", [0, 0, 2], [0, 97, 97], 100, End::NotYet, Refused),
            ("a shell loop beside a fork loop", [300, 2, 1], [0, 10, 98], 100, End::NotYet, IfItFails),
            ("a command that ends meanwhile", [0, 0, 0], [0, 0, 99], 99, End::Failed, IfItFails),
            ("an idle command beside a fork loop", [0, 1, 1], [0, 10, 98], 100, End::NotYet, NotRefused),
            ("an idle command beside a burst", [0, 1, 1], [9_000, 4, 4], 6, End::NotYet, NotRefused),
        ] {
            assert_eq!(of_refused_fork(&change(own, others), 100, count, end), expected, "{case}");
        }
    }

    #[test]
    fn a_loss_is_seen_by_either_measure() {
        let side = |pages: &[(i32, u64)], faults_of_children: u64| Side {
            pages: pages.iter().copied().collect(),
            faults_of_children,
            threads: 1,
        };
        let before = side(&[(1, 50), (2, 7_000)], 100);
        assert_eq!(lost_pages(&before, &side(&[(1, 50)], 400)), 7_000);
        assert_eq!(lost_pages(&before, &side(&[(1, 50), (2, 10)], 9_100)), 9_000);
    }
}
