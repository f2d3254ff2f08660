//! The container's processes at one moment, split into the watching process's own and all others.

use std::collections::{HashMap, HashSet};

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags, StatM};

use crate::common::sys::cgroup::Cgroup;

#[derive(Default)]
pub struct Sample {
    pub own: Side,
    pub others: Side,
    /// A signal is ending one of the processes.
    pub has_dying: bool,
}

#[derive(Default)]
pub struct Side {
    /// The pages that each process holds, without those of files.
    pub pages: HashMap<i32, u64>,
    /// The page faults of all the children that these processes have waited for. It tells the size of a child that
    /// lived too briefly to be in any sample.
    pub faults_of_children: u64,
    pub threads: u64,
}

impl Sample {
    /// This process must lead a session. Its own processes are those in that session, and their descendants.
    pub fn take(cgroup: &Cgroup) -> Self {
        let stat = |pid: i32| Stat::from_file(format!("/proc/{pid}/stat")).ok();
        let mut all: Vec<Stat> = cgroup.pids().into_iter().filter_map(stat).collect();
        // This puts each parent before its children.
        all.sort_by_key(|process| (process.starttime, process.pid));
        let (this, mut own, mut sample) = (std::process::id() as i32, HashSet::new(), Self::default());
        for process in all {
            if process.session == this || own.contains(&process.ppid) {
                own.insert(process.pid);
            }
            let is_killed = process.signal & 1 << (libc::SIGKILL - 1) != 0;
            sample.has_dying |= is_killed || process.flags & StatFlags::PF_SIGNALED.bits() != 0;
            let side = if own.contains(&process.pid) { &mut sample.own } else { &mut sample.others };
            side.faults_of_children += process.cminflt;
            if process.pid != this {
                let sizes = StatM::from_file(format!("/proc/{}/statm", process.pid));
                side.pages.insert(process.pid, sizes.map_or(0, |sizes| sizes.resident.saturating_sub(sizes.shared)));
                side.threads += process.num_threads.unsigned_abs();
            }
        }
        sample
    }

    pub fn own_pids(&self) -> impl Iterator<Item = i32> {
        self.own.pages.keys().copied()
    }

    pub fn process_count(&self) -> u32 {
        (self.own.pages.len() + self.others.pages.len()) as u32
    }
}
