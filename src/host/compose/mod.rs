//! What dual knows about a compose project.
//!
//! Compose itself says what the files mean: `config` runs it, and `Model` is its answer. dual reads compose's files in
//! only two cases. `Project` finds a command line's files, variables and name, because compose does not print its
//! files, and because most lines should not wait for a second run of compose. `sources` finds what trust must cover,
//! because nothing may run before the files are trusted.

pub mod config;
pub mod env_file;
pub mod interpolation;
mod model;
mod names;
mod overlay;
mod project;
pub mod role;
pub mod sources;

pub use model::{Model, Service, strings};
pub use names::{NameTable, Names, Origin, Store};
pub use overlay::Overlay;
pub use project::{FILE_FLAGS, PROJECT_DIRECTORY_FLAGS, PROJECT_NAME_FLAGS, Project, project_name};
