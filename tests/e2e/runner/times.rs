//! How long each test took, for `--times`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::suite::Suite;

pub struct Times {
    cpu_at_start: Option<CpuTicks>,
    tests: Mutex<Vec<(Duration, &'static str, Suite)>>,
}

/// Records its test's time when it is dropped, so that a test that panics is counted too.
pub struct Stopwatch<'a> {
    times: &'a Times,
    name: &'static str,
    suite: Suite,
    started: Instant,
}

impl Times {
    pub fn start() -> Self {
        Self { cpu_at_start: CpuTicks::read(), tests: Mutex::default() }
    }

    pub fn measure(&self, name: &'static str, suite: Suite) -> Stopwatch<'_> {
        Stopwatch { times: self, name, suite, started: Instant::now() }
    }

    /// Prints the tests and then the modules, slowest first. Tests run side by side, so the sums exceed the run's time.
    pub fn print(&self) {
        let mut tests = self.tests.lock().unwrap();
        tests.sort_by_key(|&(time, ..)| Reverse(time));
        let mut modules: BTreeMap<&str, Duration> = BTreeMap::new();
        println!("seconds  suite   test");
        for &(time, name, suite) in tests.iter() {
            println!("{:7.1}  {:6}  {name}", time.as_secs_f64(), format!("{suite:?}").to_lowercase());
            *modules.entry(name.rsplit_once("::").map_or(name, |(module, _)| module)).or_default() += time;
        }
        let mut modules = Vec::from_iter(modules);
        modules.sort_by_key(|&(_, time)| Reverse(time));
        println!("\nseconds  module");
        for (module, time) in modules {
            println!("{:7.1}  {module}", time.as_secs_f64());
        }
        if let (Some(start), Some(end)) = (&self.cpu_at_start, CpuTicks::read()) {
            let percent = 100 * (end.busy - start.busy) / (end.total - start.total).max(1);
            println!("\nThe machine's cores were busy for {percent}% of the run.");
        }
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.times.tests.lock().unwrap().push((self.started.elapsed(), self.name, self.suite));
    }
}

/// The whole machine's CPU time since it booted. It includes the engine's work, which is no child process of a test.
struct CpuTicks {
    busy: u64,
    total: u64,
}

impl CpuTicks {
    fn read() -> Option<Self> {
        let text = std::fs::read_to_string("/proc/stat").ok()?;
        let ticks: Vec<u64> = text.lines().next()?.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let [user, nice, system, idle, waiting_for_disk, interrupts, soft_interrupts, ..] = ticks[..] else {
            return None;
        };
        let busy = user + nice + system + interrupts + soft_interrupts;
        Some(Self { busy, total: busy + idle + waiting_for_disk })
    }
}
