//! Notices when git fails because the container's copy of a repository is read-only, so that the user can be told why.
//!
//! git sends its trace to the socket that `GIT_TRACE2_EVENT` names. That holds however git was called, which a wrapper
//! on PATH could not promise.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;

use crate::common::model::logs::OrLog;
use crate::common::model::remote::GIT_TRACE_SOCKET;
use crate::common::proto::calls::CALLER;
use crate::common::sync::Name;
use crate::common::sync::wire::GitActivity;
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::processes;

/// The subcommands that almost always have to write, and do not always say why they fail.
const WRITERS: &str = "add am checkout cherry-pick commit commit-tree fetch gc merge mv pack-refs prune pull read-tree \
    rebase repack reset restore revert rm stash switch update-index update-ref write-tree";
/// A git that is killed sends no last event, so its state stays until there are this many.
const MAX_PROCESSES: usize = 1000;

pub struct GitTrace(Arc<Listener>);

struct Listener {
    socket: UnixDatagram,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The running gits, by session id. The id of a git that another git has started begins with the parent's id and a
    /// slash.
    processes: HashMap<String, Process>,
    activity: GitActivity,
}

#[derive(Default)]
struct Process {
    /// The working tree, if the repository is one of the host's.
    work_tree: Option<Name>,
    subcommand: String,
    was_denied: bool,
}

#[derive(Deserialize)]
struct Line {
    sid: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    DefRepo { worktree: PathBuf },
    CmdName { name: String },
    Error { msg: String },
    Atexit { code: i32 },
}

impl GitTrace {
    /// git waits while the socket is full, so a thread empties it for as long as this process lives.
    pub fn listen() -> io::Result<Self> {
        if Path::new(GIT_TRACE_SOCKET).exists() {
            fs::remove_file(GIT_TRACE_SOCKET)?;
        }
        let listener = Arc::new(Listener { socket: UnixDatagram::bind(GIT_TRACE_SOCKET)?, state: Mutex::default() });
        listener.socket.set_nonblocking(true)?;
        let own = Arc::clone(&listener);
        std::thread::Builder::new().name("git-trace".into()).spawn(move || {
            while poll::wait(&[(own.socket.as_fd(), Interest::Read)], None).or_log("wait for git's trace").is_some() {
                own.drain(&mut own.state.lock().unwrap_or_else(PoisonError::into_inner));
            }
        })?;
        Ok(Self(listener))
    }

    /// Returns the activity since the last call. It includes every git that has ended by now.
    pub fn take(&self) -> GitActivity {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.drain(&mut state);
        std::mem::take(&mut state.activity)
    }
}

impl Listener {
    fn drain(&self, state: &mut State) {
        let mut buffer = [0; 16 << 10];
        while let Ok(count) = self.socket.recv(&mut buffer) {
            // Most events are of other kinds.
            let Ok(line) = serde_json::from_slice::<Line>(&buffer[..count]) else { continue };
            let caller = line.sid.split('/').next().unwrap_or_default().to_string();
            if let Some((work_tree, subcommand)) = state.note(line, is_read_only)
                && !tell_terminal(&caller, &GitActivity::explain(&subcommand).text())
            {
                state.activity.refused = Some((work_tree, subcommand));
            }
        }
    }
}

impl State {
    /// Records an event. If it ends a git that could not write, this returns the working tree and the subcommand.
    fn note(&mut self, Line { sid, event }: Line, is_read_only: fn(&Path) -> bool) -> Option<(Name, String)> {
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
        }
        let process = self.processes.entry(sid.clone()).or_default();
        let can_write = |process: &Process| WRITERS.split_whitespace().any(|writer| writer == process.subcommand);
        match event {
            Event::DefRepo { worktree } if is_read_only(&worktree) => process.work_tree = Name::of(&worktree).ok(),
            Event::DefRepo { .. } => {}
            Event::CmdName { name } => process.subcommand = name,
            Event::Error { msg } => {
                let is_about_git_data = msg.contains("git") || msg.contains("config");
                process.was_denied |= msg.contains(".lock") || msg.contains("ermission") && is_about_git_data;
            }
            Event::Atexit { code } => {
                let process = self.processes.remove(&sid)?;
                if !process.was_denied && (code == 0 || !can_write(&process)) {
                    return None;
                }
                // The user typed the outermost git, so that one is named when it ends.
                if let Some(parent) = sid.rsplit_once('/').and_then(|(parent, _)| self.processes.get_mut(parent)) {
                    parent.was_denied |= process.work_tree.is_some();
                    parent.work_tree = parent.work_tree.take().or(process.work_tree);
                    return None;
                }
                return Some((process.work_tree?, process.subcommand));
            }
        }
        self.activity.may_have_written |= process.work_tree.is_some() && can_write(process);
        None
    }
}

fn is_read_only(work_tree: &Path) -> bool {
    work_tree.join(".git").metadata().is_ok_and(|found| found.permissions().readonly())
}

/// Writes the text to the command's terminal, because a shell there may go on for hours. Returns whether that worked.
fn tell_terminal(caller: &str, text: &str) -> bool {
    let is_of_the_command = |pid: i32| {
        processes::environment(pid).is_some_and(|all| all.iter().any(|(name, value)| name == CALLER && value == caller))
    };
    processes::all().filter(|process| is_of_the_command(process.pid)).any(|process| {
        let stderr = PathBuf::from(format!("/proc/{}/fd/2", process.pid));
        let write = || {
            let mut terminal =
                File::options().write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(&stderr)?;
            terminal.write_all(text.as_bytes())
        };
        // If the command has ended meanwhile, nobody may read its terminal any more.
        stderr.read_link().is_ok_and(|path| path.starts_with("/dev/pts")) && write().is_ok() && stderr.exists()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_to_write_in_the_hosts_repository_is_explained() {
        let denied = "could not lock config file .git/config: Permission denied";
        for (work_tree, subcommand, error, code, is_explained) in [
            ("/host", "commit", "Unable to create '/host/.git/index.lock': Keine Berechtigung", 128, true),
            ("/host", "config", denied, 255, true),
            ("/host", "stash", "", 1, true),
            ("/host", "worktree", "failed to delete '.git/worktrees/a': Permission denied", 0, true),
            ("/host", "stash", "", 0, false),
            ("/host", "diff", "", 1, false),
            ("/host", "describe", "No names found, cannot describe anything.", 128, false),
            ("/own", "commit", denied, 128, false),
        ] {
            let mut state = State::default();
            let events = [
                Event::DefRepo { worktree: work_tree.into() },
                Event::CmdName { name: subcommand.into() },
                Event::Error { msg: error.into() },
                Event::Atexit { code },
            ];
            let seen = events.map(|event| state.note(Line { sid: "1/a".into(), event }, |path| path == "/host"));
            assert_eq!(seen.iter().flatten().count(), usize::from(is_explained), "{subcommand} {error}");
            assert!(state.processes.is_empty());
        }
    }
}
