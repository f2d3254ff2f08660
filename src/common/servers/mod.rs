//! What the host and the container share about `[servers]`: the request for them, its answer, and their logs.
//!
//! A request is a routed command that runs the supervisor's binary, so a server inherits all that any routed command
//! gets. The request and its answer are JSON, and pass only between copies of one build.

pub mod log_reader;
pub mod log_writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The supervisor's mode that takes a request.
pub const MODE: &str = "servers";
/// The variable that holds the request. As an argument, it would make `pkill -f` of a server's command end its keeper.
pub const VARIABLE: &str = "DUAL_SERVERS";
/// A server that listens on no port counts as started once it has lived this long.
pub const START_TIME: Duration = Duration::from_secs(10);
/// How long the steps before a server's `exec` may put that time off.
pub const FIRST_STEPS_TIME: Duration = Duration::from_secs(1800);

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The directory with the servers' states. A restart of the container empties it.
    pub states: PathBuf,
    /// The directory with the servers' logs.
    pub logs: PathBuf,
    pub action: Action,
}

/// Each action but `Logs` prints a list of `Report`s.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// Report every server that has been started.
    List,
    /// Start those of these servers that do not run as they should, and wait for all of them.
    Start {
        servers: Vec<Wanted>,
        /// End every other server, and delete its log.
        removes_others: bool,
    },
    /// End every server, and keep its log.
    EndAll,
    Logs(log_reader::Selection),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub name: String,
    pub command: String,
    /// A hash of the command and of the settings that shape its environment.
    pub version: String,
    /// End it first even if it runs with this version.
    pub restarts: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    /// `None` while the server runs.
    pub exit: Option<Exit>,
    /// The ports that the server or a descendant listens on. Only `Start` looks for them.
    pub ports: Vec<u16>,
    /// What the request has done to the server.
    pub change: Option<Change>,
}

/// A keeper of an earlier build may have written this, so a field may be added but never renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    /// As a shell gives it: 128 more than the signal's number, if a signal ended the server.
    pub code: u8,
    pub last_lines: Vec<String>,
    /// The kernel killed the server, or a process that it ended with, for lack of memory.
    pub ran_out_of_memory: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Started,
    Restarted,
    /// The server ran with another version, and was restarted for that.
    Updated,
    Ended,
}

/// Whether the shell takes some steps, such as an install, and then becomes the server: `STEPS && exec SERVER`.
pub fn has_first_steps(command: &str) -> bool {
    command.trim_end().rsplit_once("&& exec ").is_some_and(|(_, server)| !server.contains(['|', '&', ';', ')', '\n']))
}

/// A server's file in one of a request's directories. Letter case does not tell two servers apart.
pub fn file(directory: &Path, name: &str, extension: &str) -> PathBuf {
    directory.join(format!("{}.{extension}", name.to_ascii_lowercase()))
}

/// The servers that have such a file in the directory, in lower case and in order.
pub fn names_in(directory: &Path, extension: &str) -> Vec<String> {
    let files = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|own| own == extension));
    let mut names: Vec<String> = files.filter_map(|file| Some(file.file_stem()?.to_str()?.into())).collect();
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_has_first_steps_only_if_its_shell_ends_in_an_exec() {
        for (command, expected) in [
            ("npm install && exec npm run dev", true),
            ("cd web && npm ci && exec env A=1 npm start\n", true),
            ("npm install && npm run dev", false),
            ("exec npm run dev", false),
            ("make && exec ./worker | tee log", false),
            ("(make && exec ./worker)", false),
        ] {
            assert_eq!(super::has_first_steps(command), expected, "{command}");
        }
    }
}
