//! The operating system: signals, descriptors, terminals and processes. All `unsafe` is here.
//!
//! No safe function here depends on its caller for soundness. Each one checks its own preconditions, or owns what it
//! uses.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod descriptors;
#[cfg(linux)]
pub mod intercept;
#[cfg(not(linux))]
#[cfg_attr(target_os = "linux", path = "libproc_on_linux.rs")]
pub mod libproc;
pub mod limits;
pub mod listing;
pub mod loader;
#[cfg(linux)]
pub mod netfilter;
#[cfg(linux)]
pub mod pids;
pub mod poll;
pub mod process;
pub mod processes;
pub mod scheduling;
#[cfg(linux)]
pub mod seccomp;
pub mod signals;
pub mod sockets;
pub mod spawn;
#[cfg(linux)]
pub mod tcp;
pub mod terminal;
#[cfg(linux)]
pub mod udp;

/// The system whose code this build runs. It is "macos" in the portable build on Linux too.
pub const OS: &str = if cfg!(linux) { "linux" } else { "macos" };

/// Defines the C `main`. Rust's own start-up would ignore SIGPIPE and reopen closed standard
/// descriptors, and a passed command must inherit both as they were.
#[doc(hidden)]
#[macro_export]
macro_rules! entry_point {
    () => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C" fn main(count: ::std::ffi::c_int, words: *const *const ::std::ffi::c_char) -> ::std::ffi::c_int {
            let argv = (0..count as usize).map(|index| {
                // SAFETY: the C runtime passes `count` strings that live as long as the process.
                let word = unsafe { ::std::ffi::CStr::from_ptr(*words.add(index)) };
                ::std::os::unix::ffi::OsStringExt::from_vec(word.to_bytes().to_vec())
            });
            $crate::main(argv.collect())
        }
    };
}
