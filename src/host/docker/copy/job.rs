//! What passes between a worker and its caller, as lines of JSON. Both are always the same build.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The first argument that selects the worker's role. The workspace's id follows.
pub const ROLE: &str = "__copy";

/// Every job first tidies up after any earlier one that was cut short.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Only tidy up.
    Settle,
    /// Make those of the volumes that do not exist. `source` is the directory of the workspace that has the originals.
    Make { source: PathBuf, volumes: Vec<NewVolume> },
    /// Replace the files in the volumes. With no `source`, they become as new volumes would be.
    Replace { source: Option<PathBuf>, volumes: Vec<Replacement> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Replacement {
    pub name: String,
    pub shown: String,
    pub original: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewVolume {
    pub name: String,
    pub shown: String,
    pub labels: Map<String, Value>,
    /// `None` if it starts empty.
    pub original: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Note {
        text: String,
        hint: Option<String>,
    },
    /// The bytes that the step has been through, and all that there are.
    Progress(Step, u64, u64),
    Done,
    Failed {
        text: String,
        hint: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    /// It comes before the pause, and takes long only for files that are not in the kernel's cache.
    Reading,
    Copying,
}
