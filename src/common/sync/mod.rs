//! What the two sides of a file sync have in common: each has a `Tree`, and they speak `wire`.
//! The host decides what goes where, in `host::sync`.

mod directories;
mod entry;
mod name;
mod rules;
mod scan;
mod tree;
mod watcher;
pub mod wire;
mod write;

pub use entry::{Change, Entry, File, Outcome, Step};
pub use name::Name;
pub use rules::Rules;
pub use tree::{MAX_ENTRIES, Tree, Writers};
pub use write::Staged;
