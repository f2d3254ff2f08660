//! The command line of the process in which dual runs compose for a dev container, or builds a workspace's image.
//!
//! That compose needs the workspace's own names and ports, as a typed `docker compose` does. It gets them from a proxy
//! that is forked off and lives until its parent, compose, ends. So each run needs a process of its own that becomes
//! compose. `target::docker` starts that process, and `docker::line` is its code.

use std::ffi::OsString;
use std::path::Path;

/// The first argument that selects this role.
pub const ROLE: &str = "__compose";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Run,
    /// Only find out whether dual would refuse the line.
    Check,
    /// Print the engine's name for the image that is the line's only word.
    Image,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ComposeRole<'a> {
    /// The workspace's directory.
    pub root: &'a Path,
    pub mode: Mode,
}

impl<'a> ComposeRole<'a> {
    /// dual's arguments. Compose's command line follows them.
    pub fn arguments(&self) -> [OsString; 3] {
        let mode = match self.mode {
            Mode::Run => "run",
            Mode::Check => "check",
            Mode::Image => "image",
        };
        [ROLE.into(), self.root.into(), mode.into()]
    }

    /// Reads dual's arguments, and returns compose's command line too.
    pub fn parse(arguments: &'a [OsString]) -> Option<(Self, &'a [OsString])> {
        let [_, root, mode, line @ ..] = arguments else { return None };
        let mode = match mode.to_str()? {
            "run" => Mode::Run,
            "check" => Mode::Check,
            "image" => Mode::Image,
            _ => return None,
        };
        (!line.is_empty()).then_some((Self { root: root.as_ref(), mode }, line))
    }
}
