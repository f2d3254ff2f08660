//! The rules, and the pure function that applies them to a command line. No I/O happens here.

pub mod api;
mod decide;
pub mod docker;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod interpreter;
mod layers;
pub mod secrets;
pub mod socket;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

pub use decide::{Call, Decision, Facts, Finding, Override, Route, Verdict, decide};
pub use layers::Policy;

/// A kind of destructive command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Stop,
    Remove,
    Down,
    Prune,
    Build,
    /// Deletes data. A line has it as well as its own class.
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

/// The policy in one file.
#[derive(Debug, Clone, Default)]
pub struct Layer {
    pub commands: Vec<CommandRule>,
    pub guard: Vec<(Class, Treatment, Origin)>,
    pub disposable: Vec<(String, Origin)>,
    /// Whether lines that touch only the workspace's own things are let through.
    pub own: Option<(bool, Origin)>,
    pub locked: Option<Origin>,
    /// Where the file is first at fault. The rest holds what could be read all the same.
    pub broken: Option<Origin>,
    /// A workspace's layer adds blocks, and never lifts one.
    pub only_tightens: bool,
}
