//! Makes a thread a batch job for as long as it relays bulk. Only Linux has that.
//!
//! A relay that is woken takes the CPU from its sender, and so finds only that one write. A batch job waits
//! for its turn, and then moves many at once. Its share of the CPU is the same.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Bulk is at least so much in one period.
const BULK: usize = 1 << 20;
const PERIOD: Duration = Duration::from_millis(50);

thread_local! {
    /// When this period began, and its bytes so far.
    static RELAYED: Cell<(Instant, usize)> = Cell::new((Instant::now(), 0));
    static IS_BATCH: Cell<bool> = const { Cell::new(false) };
}

/// To be called for each piece that this thread passes on. The first one after a quiet period ends the bulk.
pub fn count_relayed(bytes: usize) {
    let (start, before) = RELAYED.get();
    let elapsed = start.elapsed();
    if elapsed < PERIOD {
        return RELAYED.set((start, before.saturating_add(bytes)));
    }
    RELAYED.set((Instant::now(), bytes));
    set_batch(is_bulk(before, elapsed));
}

/// For a thread that is about to start a process, which would inherit its policy.
pub fn end_bulk() {
    set_batch(false);
}

fn is_bulk(bytes: usize, elapsed: Duration) -> bool {
    bytes >= BULK && elapsed < 2 * PERIOD
}

fn set_batch(is_wanted: bool) {
    if IS_BATCH.get() != is_wanted && change_policy(is_wanted) {
        IS_BATCH.set(is_wanted);
    }
}

/// A policy that the user chose is left alone.
#[cfg(target_os = "linux")]
fn change_policy(to_batch: bool) -> bool {
    use libc::{SCHED_BATCH, SCHED_OTHER, SYS_sched_getscheduler, SYS_sched_setscheduler, c_int, c_long, syscall};

    let (from, to) = if to_batch { (SCHED_OTHER, SCHED_BATCH) } else { (SCHED_BATCH, SCHED_OTHER) };
    let priority: c_int = 0;
    // SAFETY: the kernel reads one int at the pointer. musl's functions for these calls always fail.
    unsafe {
        syscall(SYS_sched_getscheduler, 0) == c_long::from(from)
            && syscall(SYS_sched_setscheduler, 0, to, &raw const priority) == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn change_policy(_: bool) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bulk_is_much_in_a_period_that_has_just_ended() {
        for (bytes, periods, expected) in [(BULK, 1, true), (BULK - 1, 1, false), (100 * BULK, 2, false)] {
            assert_eq!(is_bulk(bytes, periods * PERIOD), expected, "{bytes} bytes in {periods} periods");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_child_after_bulk_has_the_policy_from_before() {
        let of_child = || {
            let stat = std::process::Command::new("cut").args(["-d ", "-f41", "/proc/self/stat"]).output().unwrap();
            String::from_utf8_lossy(&stat.stdout).trim().parse::<i32>().unwrap()
        };
        let before = of_child();
        set_batch(true);
        assert_eq!(of_child(), if before == libc::SCHED_OTHER { libc::SCHED_BATCH } else { before });
        end_bulk();
        assert_eq!(of_child(), before);
    }
}
