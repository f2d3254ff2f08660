//! What the two sides of a file sync have in common. Each has a `Tree` of its files, and they exchange the messages in
//! `wire`. The host decides what goes where, in `host::sync`.

pub mod database;
mod directories;
mod entry;
mod name;
mod rules;
mod scan;
mod tree;
mod unfinished;
mod watcher;
pub mod wire;
mod write;
pub mod writers;

pub use entry::{Change, Entry, File, Outcome, Step};
pub use name::Name;
pub use rules::Rules;
pub use tree::{MAX_ENTRIES, Side, Tree};
pub use unfinished::Postpone;
pub use write::Staged;
