//! Kills brokers, supervisors and the engine.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use rustix::process::{Signal, kill_process};

use crate::processes;
use crate::support::Sandbox;
use crate::support::rig::Rig;

/// The engine's crash ends nearly all of dual's processes, and with them any leak. So the last part has no crash.
const SHARE_WITH_CRASHES: f64 = 0.6;
const CRASHES: usize = 3;
const OVERTIME: Duration = Duration::from_secs(300);

/// The engine does not crash while another thread holds `engine_stays_up`.
pub fn inject(s: &Sandbox, rig: &Rig, engine_stays_up: &Mutex<()>, length: Duration, random: &mut TestRng) {
    let part = length.mul_f64(SHARE_WITH_CRASHES / CRASHES as f64);
    let mut crashes: Vec<Duration> =
        (0..CRASHES).map(|nth| part.mul_f64(nth as f64 + random.random::<f64>())).collect();
    let mut kills: BTreeMap<&str, u32> = BTreeMap::new();
    let started = Instant::now();
    // On a busy machine, the engine's restarts can take all of a short soak.
    while started.elapsed() < length || kills.len() < 3 && started.elapsed() < length + OVERTIME {
        std::thread::sleep(Duration::from_millis(random.random_range(..4000_u64)));
        if crashes.first().is_some_and(|due| started.elapsed() > *due) {
            crashes.remove(0);
            let _engine = engine_stays_up.lock().unwrap();
            rig.crash();
            *kills.entry("engine").or_default() += 1;
            continue;
        }
        let role = if random.random() { processes::BROKER } else { processes::SUPERVISOR };
        let victims: Vec<_> = processes::all(s, rig).into_iter().filter(|process| process.role == role).collect();
        if !victims.is_empty() && kill_process(victims[random.random_range(..victims.len())].pid, Signal::KILL).is_ok()
        {
            *kills.entry(role).or_default() += 1;
        }
    }
    println!("killed in {:.0?}: {kills:?}", started.elapsed());
    assert_eq!(kills.len(), 3, "each kind is killed");
}
