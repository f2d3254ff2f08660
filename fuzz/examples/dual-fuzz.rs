//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names. `fuzz/run` builds and starts it.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use dual::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| (TARGET.check)(input));

fn start() {
    // libfuzzer-sys's hook aborts even on a panic that dual catches. A panic that dual does not catch still aborts.
    drop(std::panic::take_hook());
    if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
        for (index, seed) in (TARGET.seeds)().iter().enumerate() {
            std::fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).expect("the corpus can be written");
        }
    }
}
