//! A thread's scheduling policy. Only Linux has these policies.
//!
//! A thread is a batch job for as long as it relays much data. An ordinary thread that a write wakes takes the CPU from
//! the writer, and so finds only that one write. A batch job waits for its turn, and then moves many writes at once. Its
//! share of the CPU is the same.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A transfer of at least this many bytes in one period is called bulk.
const BULK: usize = 1 << 20;
const PERIOD: Duration = Duration::from_millis(50);

thread_local! {
    /// When this period began, and its bytes so far.
    static RELAYED: Cell<(Instant, usize)> = Cell::new((Instant::now(), 0));
    static IS_BATCH: Cell<bool> = const { Cell::new(false) };
}

/// Call this for each piece that the thread passes on. The first piece after a quiet period ends the batch job.
pub fn count_relayed(bytes: usize) {
    let (start, before) = RELAYED.get();
    let elapsed = start.elapsed();
    if elapsed < PERIOD {
        return RELAYED.set((start, before.saturating_add(bytes)));
    }
    RELAYED.set((Instant::now(), bytes));
    set_batch(is_bulk(before, elapsed));
}

/// Call this before the thread starts a process, because the process would inherit the thread's policy.
pub fn end_bulk() {
    set_batch(false);
}

/// Gives this thread the usual scheduling policy and I/O priority, and every CPU, as far as it may.
#[cfg(linux)]
pub fn reset() {
    use rustix::thread::{CpuSet, sched_setaffinity};

    const IOPRIO_WHO_PROCESS: libc::c_int = 1;
    let mut every_cpu = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
    let _ = sched_setaffinity(None, &every_cpu);
    set_policy(libc::SCHED_OTHER);
    // SAFETY: the call takes no pointer. Priority 0 means that the I/O priority follows the niceness.
    unsafe { libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, 0) };
}

#[cfg(not(linux))]
pub fn reset() {}

/// Whether this thread runs only when no other wants the CPU.
pub fn is_idle_job() -> bool {
    #[cfg(linux)]
    return has_policy(libc::SCHED_IDLE);
    #[cfg(not(linux))]
    false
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
#[cfg(linux)]
fn change_policy(to_batch: bool) -> bool {
    use libc::{SCHED_BATCH, SCHED_OTHER};

    let (from, to) = if to_batch { (SCHED_OTHER, SCHED_BATCH) } else { (SCHED_BATCH, SCHED_OTHER) };
    has_policy(from) && set_policy(to)
}

/// This and `set_policy` make the system calls themselves, because musl's functions for them always fail.
#[cfg(linux)]
fn has_policy(policy: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) == libc::c_long::from(policy) }
}

#[cfg(linux)]
fn set_policy(policy: libc::c_int) -> bool {
    let priority: libc::c_int = 0;
    // SAFETY: the kernel reads one int at the pointer.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) == 0 }
}

#[cfg(not(linux))]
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
    #[cfg(linux)]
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
