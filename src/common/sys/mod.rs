//! The operating system: signals, descriptors, terminals and processes. All `unsafe` is here.
//!
//! No safe function here depends on its caller for soundness. Each one checks its own preconditions, or owns what it
//! uses.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod descriptors;
#[cfg(target_os = "linux")]
pub mod intercept;
#[cfg(target_os = "macos")]
pub mod libproc;
pub mod limits;
pub mod listing;
pub mod loader;
#[cfg(target_os = "linux")]
pub mod pids;
pub mod poll;
pub mod process;
pub mod processes;
pub mod scheduling;
#[cfg(target_os = "linux")]
pub mod seccomp;
pub mod signals;
pub mod sockets;
pub mod spawn;
#[cfg(target_os = "linux")]
pub mod tcp;
pub mod terminal;
#[cfg(target_os = "linux")]
pub mod udp;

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
