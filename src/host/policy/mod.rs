//! The rules, and the pure function that applies them to a command line. No I/O happens here.
//!
//! A command gets two answers. Its *route* says where it runs. The *guard* says whether it may run, and goes by the
//! command's *classes*, which are the kinds of damage that it can do. The user *lifts* a block with `DUAL_ALLOW` or
//! `dual allow`, unless the block is *locked*. In this folder, a *line* is a command line.

pub mod api;
mod decide;
pub mod docker;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod interpreter;
mod layers;
pub mod options;
pub mod secrets;
pub mod socket;
#[cfg(test)]
mod tests;
pub mod which;
pub mod wrappers;

use std::fmt;
use std::path::PathBuf;

pub use decide::{Call, Decision, Facts, Finding, Override, Verdict, decide};
pub use layers::Policy;

/// A kind of destructive command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Stop,
    Remove,
    Down,
    Prune,
    Build,
    /// The command deletes data. It has this class in addition to its main class.
    Volumes,
}

impl Class {
    pub const ALL: [Self; 6] = [Self::Stop, Self::Remove, Self::Down, Self::Prune, Self::Build, Self::Volumes];
    pub const NAMES: [&str; 6] = ["stop", "remove", "down", "prune", "build", "volumes"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|class| class.name().eq_ignore_ascii_case(name))
    }
}

/// What the guard does with a class.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Treatment {
    Allow,
    Confirm,
    Redirect(String),
    Block,
}

/// Where a command runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Host,
    Container,
    /// In the container if the container has the command, and otherwise on the host.
    Auto,
    /// The rule that would decide is in a file that cannot be read.
    Unknown,
}

/// What a rule under `[commands]` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Route(Route),
    Block,
}

/// Where a rule is written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    /// `None` for the built-in table.
    pub file: Option<PathBuf>,
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            None => write!(out, "built-in policy"),
            Some(file) => write!(out, "{}:{}", file.display(), self.line),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandRule {
    /// The command's name, then any leading arguments. Never empty.
    pub words: Vec<String>,
    pub action: Action,
    pub origin: Origin,
}

/// The rules of one file. `Policy` stacks the layers of the built-in table and of each config file.
#[derive(Debug, Clone, Default)]
pub struct Layer {
    pub commands: Vec<CommandRule>,
    pub guard: Vec<(Class, Treatment, Origin)>,
    /// Patterns for the names of containers that anyone may stop or remove.
    pub disposable: Vec<(String, Origin)>,
    /// The `own` key: whether a command may run if it touches only the workspace's own containers, networks and builds.
    pub own: Option<(bool, Origin)>,
    /// Where the file has `locked = true`, which keeps later layers and overrides from lifting its blocks.
    pub locked: Option<Origin>,
    /// Where the file's first fault is. The other fields still hold whatever could be read.
    pub broken: Option<Origin>,
    /// True for a workspace's layer, which can add blocks, and lifts one only by `own`.
    pub only_tightens: bool,
}
