//! The umask, resource limits and niceness that a command inherits.

use rustix::fs::Mode;
use rustix::process::{self, Resource, Rlimit};
use serde::{Deserialize, Serialize};

use super::OS;

/// Limits are sent by their position in this list, so those that only Linux has come last.
const RESOURCES: &[Resource] = &[
    Resource::Cpu,
    Resource::Fsize,
    Resource::Data,
    Resource::Stack,
    Resource::Core,
    Resource::Nproc,
    Resource::Nofile,
    Resource::Memlock,
    Resource::As,
    #[cfg(linux)]
    Resource::Rss,
    #[cfg(linux)]
    Resource::Locks,
    #[cfg(linux)]
    Resource::Sigpending,
    #[cfg(linux)]
    Resource::Msgqueue,
    #[cfg(linux)]
    Resource::Nice,
    #[cfg(linux)]
    Resource::Rtprio,
    #[cfg(linux)]
    Resource::Rttime,
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    umask: u16,
    niceness: i32,
    /// Each resource's soft and hard limit. `None` is unlimited.
    resources: Vec<(Option<u64>, Option<u64>)>,
    /// The command's `oom_score_adj`, if not the runner's. Only the runner sets this.
    #[serde(skip)]
    pub oom_score: Option<i32>,
}

impl Limits {
    pub fn current(umask: u16) -> Self {
        let limits = RESOURCES.iter().map(|&resource| carried(OS, resource, process::getrlimit(resource)));
        Self {
            umask,
            niceness: process::getpriority_process(None).unwrap_or(0),
            resources: limits.map(|limit| (limit.current, limit.maximum)).collect(),
            oom_score: None,
        }
    }

    /// Gives this process the limits, as far as it may. An ordinary process cannot raise its hard limits or its priority.
    pub fn adopt(&self) {
        process::umask(Mode::from_bits_truncate(self.umask as _));
        let _ = process::setpriority_process(None, self.niceness);
        if let Some(score) = self.oom_score {
            set_oom_score(process::getpid().as_raw_pid(), score);
        }
        for (&resource, &(soft, hard)) in RESOURCES.iter().zip(&self.resources) {
            let ceiling = process::getrlimit(resource).maximum;
            let capped = |limit: Option<u64>| limit.into_iter().chain(ceiling).min();
            let _ = process::setrlimit(resource, Rlimit { current: capped(soft), maximum: capped(hard) });
        }
    }
}

/// The limit as it is to apply in the container. A Mac allows a user only a few thousand processes, and Linux would count
/// every thread of that uid in all containers against that number. So the container's own limit holds instead.
fn carried(system: &str, resource: Resource, limit: Rlimit) -> Rlimit {
    if system == "macos" && resource == Resource::Nproc { Rlimit { current: None, maximum: None } } else { limit }
}

/// A higher score makes Linux kill the process sooner when memory runs out. Another user's process is left as it is.
pub fn set_oom_score(pid: i32, score: i32) {
    let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string());
}

/// Reading the umask changes it for a moment, so call this once, when the process starts.
pub fn umask() -> u16 {
    let umask = process::umask(Mode::empty());
    process::umask(umask);
    umask.bits() as _
}

/// Lets this process hold as many descriptors as it is allowed to.
pub fn raise_descriptor_limit() {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    // macOS refuses "unlimited", and stops at this number.
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

/// How many descriptors this process may hold.
pub fn descriptor_limit() -> u32 {
    process::getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(u32::MAX)
}

/// Speeds up a process that moves bytes in large pieces. By default glibc gives freed memory back to the kernel at once,
/// and every piece then needs new pages.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set numbers, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 3 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_limit_is_carried_but_a_macs_on_processes() {
        let limit = Rlimit { current: Some(1392), maximum: Some(2088) };
        assert_eq!(carried("macos", Resource::Nproc, limit), Rlimit { current: None, maximum: None });
        assert_eq!(carried("macos", Resource::Nofile, limit), limit);
        assert_eq!(carried("linux", Resource::Nproc, limit), limit);
    }
}
