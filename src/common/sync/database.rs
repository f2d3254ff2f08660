//! SQLite keeps a database in a main file and several companion files, which it finds by the main file's name. The
//! files are of use only together, so the sync treats them as one.

use super::Name;

/// This companion is only an index in shared memory, which SQLite makes again.
pub const SHARED_MEMORY: &str = "-shm";
const SUFFIXES: [&str; 3] = ["-wal", "-journal", SHARED_MEMORY];

/// The main file's name, if this name has a companion's suffix.
pub fn of_companion(name: &Name) -> Option<Name> {
    let stem = SUFFIXES.iter().find_map(|suffix| name.bytes().strip_suffix(suffix.as_bytes()))?;
    stem.to_vec().try_into().ok()
}

/// The names that a database's companions would have.
pub fn companions(database: &Name) -> impl Iterator<Item = Name> {
    SUFFIXES.iter().filter_map(|suffix| [database.bytes(), suffix.as_bytes()].concat().try_into().ok())
}
