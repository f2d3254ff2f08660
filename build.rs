//! Sets `cfg(linux)`, which selects the code that relies on Linux's own features, such as splice, inotify and /proc.
//!
//! It is not set for macOS. The feature `portable` leaves it unset on Linux too, so that a Mac's code can be tested
//! there. So use `target_os` only for code that would not compile or link on the other system.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(linux)");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if is_linux && env::var_os("CARGO_FEATURE_PORTABLE").is_none() {
        println!("cargo::rustc-cfg=linux");
    }
}
