//! Makes containers that have pids of their own start them at different numbers. They share /tmp, where programs
//! name files after their pid, and each container would otherwise count from 1.

use std::fs::File;
use std::time::{Duration, Instant};

use crate::common::sys::pids;

const STEP: u32 = 1000;
/// Skipping a pid takes some microseconds, so after this many steps further containers start in the gaps between them.
const STEPS: u32 = 16;
const GAPS: u32 = 8;
/// The limit for a kernel on which skipping is far slower.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Claims a range and skips to it. PID 1 calls this before it forks. The claim lasts until the file is closed.
pub fn enter() -> Option<File> {
    let directory = File::open("/tmp").ok()?;
    let number = (0..STEPS * GAPS).find(|&number| pids::claim(&directory, number))?;
    let (started, stride) = (Instant::now(), STEP / GAPS);
    for _ in 0..start(number) / stride {
        if started.elapsed() >= TIMEOUT {
            break;
        }
        pids::skip(stride);
    }
    Some(directory)
}

fn start(number: u32) -> u32 {
    number % STEPS * STEP + number / STEPS * (STEP / GAPS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_start_at_one_number() {
        let starts: std::collections::BTreeSet<u32> = (0..STEPS * GAPS).map(start).collect();
        assert_eq!((starts.len(), start(0), start(1), start(16)), (128, 0, 1000, 125));
    }

    #[test]
    fn a_number_is_free_again_once_its_holder_has_gone() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| File::open(&directory).unwrap());
        assert!(pids::claim(&first, 0) && !pids::claim(&second, 0) && pids::claim(&second, 1));
        drop(first);
        assert!(pids::claim(&second, 0));
    }
}
