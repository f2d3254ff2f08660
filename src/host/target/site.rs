//! A site is a kind of place where containers run: on an engine, or in a Kubernetes cluster. Code outside `target` asks
//! a site to do things, and never which site it is.

use std::io;
use std::path::Path;

use super::docker::inventory::Summary;
use super::docker::{Exec, ExecRequest};
use super::{Connection, Result, Subject, Target};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::remote::Pod;
use crate::common::model::report;
use crate::common::model::settings::Settings;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

pub trait Site: Sync {
    /// What a container is called there, for messages. No two sites have the same word.
    fn noun(&self) -> &'static str;

    /// Whether its containers are on a Docker or Podman engine, so that a workspace there has an engine of its own.
    fn has_engine(&self) -> bool;

    /// The target that the workspace's settings ask for.
    fn open<'a>(&self, subject: Subject<'a>) -> Result<Box<dyn Target + 'a>>;

    /// A target for the container that the workspace was last given, whatever its settings say now.
    fn open_existing<'a>(&self, subject: Subject<'a>) -> Result<Option<Box<dyn Target + 'a>>>;

    fn runs(&self, record: &Record, invocation: &Invocation) -> Result<bool>;

    /// The limit on memory, if reaching it has just ended the whole container, and not only one process.
    fn limit_that_ended(&self, _subject: Subject<'_>) -> Option<u64> {
        None
    }

    /// Opens a connection to the supervisor, for the link.
    fn connect(&self, record: &Record, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Connection>;

    /// Starts a bare exec, for the `plain` transport.
    fn exec(&self, record: &Record, request: ExecRequest, invocation: &Invocation) -> Result<Exec>;

    /// Fails if nothing can run as root in the container.
    fn check_root(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    /// Makes a small change to the container's own files. Says whether it was made.
    fn exec_as_root(&self, record: &Record, argv: Vec<String>, invocation: &Invocation) -> Result<bool>;

    /// Runs a command to its end, with all of its output on stderr. Returns its exit code.
    fn run_as_root(&self, record: &Record, request: ExecRequest, invocation: &Invocation) -> Result<i64>;

    /// Starts the workspace's redirector, if the container can have one. Without it, each `connect` is held instead.
    fn start_redirector(&self, _record: &Record, _workspace: &str, _invocation: &Invocation) -> Result<()> {
        Ok(())
    }

    /// Puts these lines in the container's /etc/hosts. Returns false if that has failed.
    fn set_hosts(&self, record: &Record, supervisor: &[String], lines: &str, invocation: &Invocation) -> Result<bool>;

    /// The notes that dual keeps of its containers there. An engine needs none, because it can list them.
    fn notes(&self) -> Option<&dyn Notes> {
        None
    }
}

/// For a site that cannot list dual's containers, so that dual notes each one under `$DUAL_HOME`.
pub trait Notes {
    /// Whether this installation has ever had a container there.
    fn were_used(&self, home: &Home) -> bool;

    fn has_container(&self, home: &Home, dir: &WorkspaceDir) -> Result<bool>;

    /// Removes the workspace's container and the note of it. Returns the container's description, if it was there.
    fn remove(&self, home: &Home, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Option<String>>;

    /// The workspace's container, if it has one there or its trusted settings ask for one.
    fn look(&self, at: Lookout<'_>) -> Result<Option<Sighting>>;

    /// Where the workspace's container is or would be, in words. Nothing but the user's own config is asked.
    fn describe(&self, home: &Home, root: &Path, settings: &Settings, invocation: &Invocation) -> Result<String>;

    /// Checks that the site answers and that the user has the rights that dual needs. Returns what was found.
    fn check_access(&self, subject: Subject<'_>) -> report::Result<String>;
}

/// The workspace that `dual status` asks about.
#[derive(Clone, Copy)]
pub struct Lookout<'a> {
    pub home: &'a Home,
    pub dir: &'a WorkspaceDir,
    pub root: &'a Path,
    pub settings: &'a Settings,
    /// Only trusted settings may choose whom to ask, because asking may run a login's helper.
    pub is_trusted: bool,
    pub invocation: &'a Invocation,
    /// Asks the workspace's broker how many bytes of memory the record's container uses.
    pub memory_by_broker: &'a dyn Fn(&Record) -> io::Result<Option<u64>>,
}

/// What a site says of a workspace's container.
pub struct Sighting {
    /// The name that the container has, or would get.
    pub name: String,
    pub container: Option<Summary>,
    pub transport: TransportChoice,
    pub commands: Vec<String>,
    /// The container has a copy of the files.
    pub is_synced: bool,
    pub pod: Option<Pod>,
}
