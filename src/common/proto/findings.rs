//! What the supervisor finds out about a command and the user may need to know. The caller only passes it on.

use std::path::PathBuf;

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use crate::common::model::report::Diagnostic;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// The paths that the command wrote in its `unshared` directories. This comes just before the command's end.
    UnsharedWrites(Vec<Vec<u8>>),
    /// The command started a server on a port where plain `localhost` leads to another server.
    PortTaken(PortNotice),
    /// Why the command's system calls cannot be monitored.
    Unmonitored(String),
    /// Why the command's virtualenv does not work in the container. If it `is_needed`, the command does not start.
    NoInterpreter {
        cause: String,
        is_needed: bool,
    },
    /// A process of the command asked for a service by this name, from the directory of that sibling.
    ServiceRefused {
        name: String,
        sibling: PathBuf,
    },
    Limit(LimitReached),
    /// A process of the command asked for a service by this name from another checkout, and the host gave no verdict.
    ServiceUndecided(String),
}

/// A limit that has hit a command, or one of its descendants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LimitReached {
    /// `limit` is `None` if the container has none. `in_files` is the part that is taken by the files of a tmpfs.
    #[error("the kernel killed a process of this command, because {}", lack_of_memory(*limit))]
    Memory { limit: Option<u64>, in_files: u64 },
    #[error("the container has reached its limit of {0} processes and threads, and could start no more")]
    Processes(u64),
}

fn lack_of_memory(limit: Option<u64>) -> String {
    match limit {
        Some(limit) => format!("the container reached its `memory` limit of {}", HumanBytes(limit)),
        None => "the engine's machine ran out of memory".into(),
    }
}

impl Diagnostic for LimitReached {
    fn hint(&self) -> Option<String> {
        Some(match *self {
            Self::Memory { limit: None, .. } => "`dual status --all` shows what each workspace uses".into(),
            Self::Memory { limit: Some(limit), in_files } if in_files > limit / 2 => format!(
                "files in /dev/shm or another tmpfs take {}; delete them, or raise `memory` in .dual.toml",
                HumanBytes(in_files)
            ),
            Self::Memory { .. } => "raise `memory` in .dual.toml, or end something that `dual status` lists".into(),
            Self::Processes(_) => "end what `dual status` lists, or run `dual down`, which ends it all".into(),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortNotice {
    pub port: u16,
    /// The URL that does lead to this workspace's server.
    pub url: String,
}
