//! Keeps a daemon from depending on the circumstances of the command that happened to start it.
//!
//! A new daemon sheds every limit that it may. What only root could undo, such as a network namespace or a hard limit,
//! is its `Confinement`. The daemon records that, and the next caller that is less confined replaces the daemon.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use serde::{Deserialize, Serialize};

use crate::common::model::invocation::inode;
use crate::common::sys::{limits, scheduling};

const GROUPS: &str = "/sys/fs/cgroup";
/// A login has no limit on these.
const UNLIMITED: [Resource; 4] = [Resource::Cpu, Resource::Fsize, Resource::Data, Resource::As];
/// A daemon that may hold this many descriptors gains nothing from being replaced by one that may hold more.
const ENOUGH_DESCRIPTORS: u64 = 10_240;
/// The idle scheduling policy ranks below the highest niceness, which is 19.
const IDLE_NICENESS: u8 = 20;

/// What a process cannot shed. The greater value is the more confined, and an earlier field outweighs all later ones,
/// so two callers never replace each other's daemons in turn. The default is no confinement.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    has_own_network: bool,
    /// An ordinary user needs a user namespace to make a namespace of any other kind.
    has_own_users: bool,
    /// An ordinary user must give up new privileges to be confined by seccomp or Landlock.
    has_no_new_privileges: bool,
    /// How many of the `UNLIMITED` resources have a hard limit.
    hard_limits: usize,
    /// How many limits on CPU or memory its control group, and the groups above that, have.
    group_limits: usize,
    missing_descriptors: u64,
    niceness: u8,
}

impl Confinement {
    pub fn of_this_process() -> Self {
        let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let niceness = getpriority_process(None).unwrap_or(0).max(0) as u8;
        Self {
            has_own_network: has_own_network(),
            has_own_users: has_own_users(),
            has_no_new_privileges: has_no_new_privileges(),
            hard_limits: UNLIMITED.into_iter().filter(|&resource| getrlimit(resource).maximum.is_some()).count(),
            group_limits: group_limits(
                &std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
                GROUPS.as_ref(),
            ),
            missing_descriptors: ENOUGH_DESCRIPTORS.saturating_sub(descriptors),
            niceness: if scheduling::is_idle_job() { IDLE_NICENESS } else { niceness },
        }
    }

    /// The contents of a daemon's lock file. No confinement is an empty file, so that a warm command need not read it.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        if *self == Self::default() { Ok(Vec::new()) } else { Ok(serde_json::to_vec(self)?) }
    }

    /// Whether the daemon that wrote this lock file is more confined than this process.
    pub fn is_worse_in(lock_file: &File) -> bool {
        // A file that cannot be parsed is being written. Its daemon stays, and the next caller looks again.
        let recorded: serde_json::Result<Self> = serde_json::from_reader(io::BufReader::new(lock_file.take(1 << 10)));
        recorded.is_ok_and(|recorded| recorded > Self::of_this_process())
    }
}

/// Undoes all that this process may undo. Whatever is refused shows in `Confinement::of_this_process`.
pub fn shed() {
    for resource in UNLIMITED {
        if setrlimit(resource, Rlimit { current: None, maximum: None }).is_err() {
            raise_soft_limit(resource);
        }
    }
    raise_soft_limit(Resource::Nproc);
    if getrlimit(Resource::Nofile).maximum.is_some_and(|maximum| maximum < ENOUGH_DESCRIPTORS) {
        let enough = Some(ENOUGH_DESCRIPTORS);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: enough, maximum: enough });
    }
    limits::raise_descriptor_limit();
    let _ = setpriority_process(None, 0);
    scheduling::reset();
}

fn raise_soft_limit(resource: Resource) {
    let maximum = getrlimit(resource).maximum;
    let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
}

/// Whether this process has another network namespace than process 1. Only root may read `/proc/1/ns`, but each
/// namespace also has its own files under `/proc/PID/net`, which everybody may look at.
fn has_own_network() -> bool {
    match (inode("/proc/1/net/dev".as_ref()), inode("/proc/self/net/dev".as_ref())) {
        (Some(first), Some(own)) => first != own,
        _ => false,
    }
}

/// The machine's own user namespace maps every user to itself.
fn has_own_users() -> bool {
    std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.split_whitespace().ne(["0", "0", "4294967295"]))
}

/// `membership` is the text of /proc/self/cgroup. Its line for version 2 of control groups starts with `0::`.
fn group_limits(membership: &str, groups: &Path) -> usize {
    let Some(own) = membership.lines().find_map(|line| line.strip_prefix("0::/")) else { return 0 };
    let files = Path::new(own)
        .ancestors()
        .flat_map(|group| ["cpu.max", "memory.max"].map(|file| groups.join(group).join(file)));
    files.filter(|file| std::fs::read_to_string(file).is_ok_and(|limit| !limit.starts_with("max"))).count()
}

fn has_no_new_privileges() -> bool {
    #[cfg(linux)]
    return rustix::thread::no_new_privs().is_ok_and(|is_set| is_set);
    #[cfg(not(linux))]
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_breaks_more_outweighs_all_that_breaks_less() {
        let free = Confinement::default;
        let slow = Confinement { niceness: IDLE_NICENESS, ..free() };
        let few_descriptors = Confinement { missing_descriptors: ENOUGH_DESCRIPTORS - 64, ..slow.clone() };
        let ranking = [
            free(),
            Confinement { niceness: 1, ..free() },
            slow,
            Confinement { missing_descriptors: 1, ..free() },
            few_descriptors.clone(),
            Confinement { group_limits: 1, ..free() },
            Confinement { hard_limits: 1, ..free() },
            Confinement { has_no_new_privileges: true, ..free() },
            Confinement { has_own_users: true, hard_limits: 4, ..few_descriptors },
            Confinement { has_own_network: true, ..free() },
        ];
        assert!(ranking.is_sorted_by(|less, more| less < more));
    }

    #[test]
    fn a_limit_counts_in_a_control_group_and_in_those_above_it() {
        let groups = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(groups.path().join("user/agent/task")).unwrap();
        for (file, limit) in [
            ("user/cpu.max", "max 100000"),
            ("user/agent/cpu.max", "5000 100000"),
            ("user/agent/task/memory.max", "4096"),
        ] {
            std::fs::write(groups.path().join(file), limit).unwrap();
        }
        for (membership, limits) in
            [("0::/", 0), ("0::/user", 0), ("1:cpu:/\n0::/user/agent", 1), ("0::/user/agent/task", 2), ("", 0)]
        {
            assert_eq!(group_limits(membership, groups.path()), limits, "{membership}");
        }
    }

    #[test]
    fn only_a_daemon_that_is_more_confined_is_replaced() {
        let own = Confinement::of_this_process();
        let worse = Confinement { niceness: own.niceness + 1, ..own.clone() };
        for (contents, is_replaced) in [
            (worse.to_bytes().unwrap(), true),
            (own.to_bytes().unwrap(), false),
            (Vec::new(), false),
            (b"{\"has_own_netw".to_vec(), false),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &contents).unwrap();
            assert_eq!(Confinement::is_worse_in(file.as_file()), is_replaced, "{}", contents.escape_ascii());
        }
        assert!(Confinement::default().to_bytes().unwrap().is_empty());
    }
}
