//! Notices when the container's limits hit the processes that a session or a server's keeper has started.
//!
//! The kernel counts kills and refused forks only for the whole container. So a `Watch` keeps a recent sample of the
//! container's processes. When a count rises it takes another, and `blame` tells from the two whose process it was.

mod blame;
mod sample;

use std::fs;
use std::time::{Duration, Instant};

use self::blame::{Change, End, ForkVerdict};
use self::sample::Sample;
use crate::common::proto::{LimitReached, Outcome, Refusal};
use crate::common::sys::cgroup::{Cgroup, Gauge};
use crate::common::sys::limits;

/// A command that ends before this costs no sample.
const FIRST_CHECK: Duration = Duration::from_millis(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The kernel counts a kill before the process has ended and been waited for. The watch looks for that end at this
/// interval, for at most `EXIT_TIMEOUT`.
const EXIT_INTERVAL: Duration = Duration::from_millis(100);
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause after a sample, for each process in it. It keeps sampling to about a hundredth of a core.
const PAUSE_PER_PROCESS: Duration = Duration::from_millis(3);
/// The kernel kills the largest process. It is to take a command for this much larger, which is more than any process
/// of dual's own holds.
const HANDICAP: u64 = 32 << 20;

/// Watches this process's descendants, one command at a time.
pub struct Watch {
    cgroup: Cgroup,
    memory_limit: Gauge,
    oom_kills: Gauge,
    refused_forks: Gauge,
    machine_memory: u64,
    own_oom_score: i32,
    progress: Progress,
}

/// What is known of the current command.
struct Progress {
    /// The counts at the time of `sample`.
    counts: Counts,
    sample: Option<Sample>,
    next_check: Instant,
    next_sample: Instant,
    /// When a count was seen to have risen. The next checks are to find out why.
    risen_at: Option<Instant>,
    forks: ForkVerdict,
    oom_score: Option<i32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    oom_kills: u64,
    refused_forks: u64,
}

impl Watch {
    pub fn new() -> Self {
        let (cgroup, system) = (Cgroup::own(), rustix::system::sysinfo());
        let own_oom_score = fs::read_to_string("/proc/self/oom_score_adj").unwrap_or_default();
        Self {
            memory_limit: cgroup.memory_limit(),
            oom_kills: cgroup.oom_kills(),
            refused_forks: cgroup.refused_forks(),
            cgroup,
            machine_memory: system.totalram * u64::from(system.mem_unit),
            own_oom_score: own_oom_score.trim().parse().unwrap_or(0),
            progress: Progress::new(Counts::default(), None),
        }
    }

    /// Call this before each command starts.
    pub fn reset(&mut self) {
        self.progress = Progress::new(self.counts(), self.wanted_oom_score());
    }

    /// The `oom_score_adj` to start the command with, so that the kernel kills it before any process of dual's. Without
    /// a limit there is none, because the command would then also be killed before the host's programs.
    pub fn oom_score(&self) -> Option<i32> {
        self.progress.oom_score
    }

    /// Names the limit on processes, if that is why the command did not start.
    pub fn explain(&self, refusal: Refusal) -> Refusal {
        match refusal {
            Refusal::Failed(_) if self.counts().refused_forks > self.progress.counts.refused_forks => {
                self.cgroup.process_limit().map_or(refusal, Refusal::ProcessLimit)
            }
            other => other,
        }
    }

    /// How long until `check` has something to do.
    pub fn timeout(&self) -> Duration {
        self.progress.next_check.saturating_duration_since(Instant::now())
    }

    /// Call this after each wait. It returns the limits that have hit the command since the last call.
    pub fn check(&mut self) -> Vec<LimitReached> {
        let now = Instant::now();
        if now < self.progress.next_check {
            return Vec::new();
        }
        if let Some(risen_at) = self.progress.risen_at {
            let (counts, sample) = (self.counts(), Sample::take(&self.cgroup));
            let has_ended =
                !sample.has_dying && Change::between(self.progress.sample.as_ref(), &sample).has_large_loss();
            let is_early =
                counts.oom_kills != self.progress.counts.oom_kills && !has_ended && now < risen_at + EXIT_TIMEOUT;
            let pause = if is_early { EXIT_INTERVAL } else { CHECK_INTERVAL };
            self.progress.next_check = now + pause.max(PAUSE_PER_PROCESS * sample.process_count());
            return if is_early { Vec::new() } else { self.judge(counts, sample, End::NotYet) };
        }
        // The counts are read last, so that no sample is kept that was taken after a kill.
        let sample = if now >= self.progress.next_sample { Some(Sample::take(&self.cgroup)) } else { None };
        if self.counts() == self.progress.counts {
            self.progress.next_check = now + CHECK_INTERVAL;
            sample.into_iter().for_each(|sample| self.keep(sample));
        } else {
            (self.progress.risen_at, self.progress.next_check) = (Some(now), now + EXIT_INTERVAL);
        }
        Vec::new()
    }

    /// Call this once the command has been waited for.
    pub fn finish(&mut self, outcome: Outcome) -> Vec<LimitReached> {
        let end = End::of(outcome);
        if end == End::Other && self.progress.sample.is_none() {
            return Vec::new();
        }
        let counts = self.counts();
        let has_risen = counts != self.progress.counts;
        let mut reached = if has_risen { self.judge(counts, Sample::take(&self.cgroup), end) } else { Vec::new() };
        if end == End::Failed && self.progress.forks == ForkVerdict::IfItFails {
            reached.extend(self.cgroup.process_limit().map(LimitReached::Processes));
        }
        reached
    }

    fn judge(&mut self, counts: Counts, sample: Sample, end: End) -> Vec<LimitReached> {
        let before = self.progress.counts;
        let (change, mut reached) = (Change::between(self.progress.sample.as_ref(), &sample), Vec::new());
        if blame::was_killed(&change, counts.oom_kills.saturating_sub(before.oom_kills), end) {
            let in_files = self.cgroup.memory_use().map_or(0, |used| used.in_files);
            reached.push(LimitReached::Memory { limit: self.memory_limit(), in_files });
        }
        if counts.refused_forks > before.refused_forks
            && self.progress.forks != ForkVerdict::Refused
            && let Some((limit, count)) = self.cgroup.process_limit().zip(self.cgroup.process_count())
        {
            self.progress.forks = self.progress.forks.max(blame::of_refused_fork(&change, limit, count, end));
            if self.progress.forks == ForkVerdict::Refused {
                reached.push(LimitReached::Processes(limit));
            }
        }
        (self.progress.counts, self.progress.risen_at) = (counts, None);
        self.keep(sample);
        reached
    }

    fn keep(&mut self, sample: Sample) {
        // The limit may have changed since the command started.
        let wanted = self.wanted_oom_score();
        if std::mem::replace(&mut self.progress.oom_score, wanted) != wanted {
            sample.own_pids().for_each(|pid| limits::set_oom_score(pid, wanted.unwrap_or(self.own_oom_score)));
        }
        self.progress.next_sample = Instant::now() + PAUSE_PER_PROCESS * sample.process_count();
        self.progress.sample = Some(sample);
    }

    fn counts(&self) -> Counts {
        Counts { oom_kills: self.oom_kills.read().unwrap_or(0), refused_forks: self.refused_forks.read().unwrap_or(0) }
    }

    /// An engine cannot take a limit off, so dual sets the machine's size instead.
    fn memory_limit(&self) -> Option<u64> {
        self.memory_limit.read().filter(|limit| (1..self.machine_memory).contains(limit))
    }

    /// The score's unit is a thousandth of the limit.
    fn wanted_oom_score(&self) -> Option<i32> {
        let handicap = (HANDICAP * 1000).div_ceil(self.memory_limit()?).min(1000) as i32;
        Some((self.own_oom_score + handicap).min(1000))
    }
}

impl Progress {
    fn new(counts: Counts, oom_score: Option<i32>) -> Self {
        let now = Instant::now();
        let (next_check, forks) = (now + FIRST_CHECK, ForkVerdict::NotRefused);
        Self { counts, sample: None, next_check, next_sample: now, risen_at: None, forks, oom_score }
    }
}

/// The limit on processes, if that is why a fork has just failed.
pub fn limit_behind(error: &std::io::Error) -> Option<u64> {
    let cgroup = Cgroup::own();
    let was_refused = error.raw_os_error() == Some(libc::EAGAIN) && cgroup.refused_forks().read()? > 0;
    if was_refused { cgroup.process_limit() } else { None }
}
