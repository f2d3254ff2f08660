//! The targets that `fuzz/run` drives. Each panics on an input for which a promise does not hold.
//! None runs its input, or lets it pick a file or a socket outside a temporary directory.

use crate::common::proto::link;
use crate::host::{docker, hook, policy, router, sync};

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    /// The inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 6] = [
    Target { name: "link", check: link::fuzz::check, seeds: link::fuzz::seeds },
    Target { name: "docker", check: policy::fuzz::check, seeds: policy::fuzz::seeds },
    Target { name: "hook", check: hook::fuzz::check, seeds: hook::fuzz::seeds },
    Target { name: "api", check: docker::proxy::fuzz::check, seeds: docker::proxy::fuzz::seeds },
    Target { name: "router", check: router::fuzz::check, seeds: router::fuzz::seeds },
    Target { name: "sync", check: sync::fuzz::check, seeds: sync::fuzz::seeds },
];

#[test]
fn each_target_passes_on_its_seeds_whole_and_cut_short() {
    for target in &TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for seed in seeds.iter().step_by(seeds.len().div_ceil(100)) {
            println!("{}: {}", target.name, seed.escape_ascii());
            (target.check)(seed);
            (target.check)(&seed[..seed.len() * 2 / 3]);
        }
    }
}
