//! What the two sides of a file sync have in common. Each has a `Tree` of its files, and they exchange the messages in
//! `wire`. The host decides what goes where, in `host::sync`.

pub mod database;
mod directories;
mod name;
mod rules;
mod scan;
mod tree;
mod version;
mod watcher;
pub mod wire;
pub mod writers;

pub use name::Name;
pub use rules::Rules;
pub use tree::{MAX_ENTRIES, Postpone, Side, Staged, Tree};
pub use version::{Change, File, Step, StepOutcome, Version};

/// How many bytes of a file are read or sent at a time.
const CHUNK: usize = 128 << 10;
