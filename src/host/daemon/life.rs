//! The daemon's half of its start: it leaves its caller, takes its lock, and listens.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::net::{UnixListener, UnixStream};

use super::confinement::{self, Confinement};
use super::{Daemon, Presence, wire};
use crate::common::model::file_id::FileId;
use crate::common::model::logs::{self, OrLog};
use crate::common::model::report::{self, Context};
use crate::common::proto::link;
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::signals::{self, Override};
use crate::common::sys::{process, sockets};
use crate::host::state::files;
use crate::host::state::lock::{Lock, Mode};

/// A daemon that takes over looks at the lock this often, so that it comes before the daemons that others start.
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// The right to be the daemon. Another daemon can start once this is dropped.
pub struct Tenure {
    socket: PathBuf,
    _lock: Lock,
}

/// A daemon's socket. Dropping it removes the socket's file.
pub struct Listener {
    socket: UnixListener,
    pub file: SocketFile,
}

#[derive(Clone)]
pub struct SocketFile {
    path: PathBuf,
    identity: Option<FileId>,
}

impl Daemon {
    /// Returns at once, and leaves a child to be the daemon. The child calls `serve` unless another daemon has the
    /// lock. A failure goes to the log, and also to stderr until the daemon listens.
    pub fn run<E: Display>(&self, serve: impl FnOnce(Tenure) -> Result<(), E>) -> report::Result<()> {
        // The daemon must not hold the pipes of the command that started it.
        Inherited::release(Inherited::all().into_iter().filter(|given| given.number() > 2));
        signals::reset_all();
        confinement::shed();
        let child = process::fork(|| {
            let _peers_may_leave = Override::ignore(libc::SIGPIPE);
            let _too_large_is_an_error = Override::ignore(libc::SIGXFSZ);
            process::set_name("dual");
            logs::to_file(self.log.clone());
            let Err(cause) = self.live(serve) else { return 0 };
            log::error!("failed: {cause}");
            // Whoever started the daemon may have stopped listening.
            let _ = write!(io::stderr(), "{cause}");
            1
        });
        child.map(drop).context(format!("start the {}", self.kind()))
    }

    fn live<E: Display>(&self, serve: impl FnOnce(Tenure) -> Result<(), E>) -> Result<(), String> {
        let Some(tenure) = self.take_tenure().map_err(|error| error.to_string())? else { return Ok(()) };
        log::info!("started, as dual {}", env!("CARGO_PKG_VERSION"));
        serve(tenure).map_err(|error| error.to_string())?;
        log::info!("ended");
        Ok(())
    }

    /// Returns `None` if another daemon has the lock and is to keep it. So of daemons that start at once, one goes on.
    pub fn take_tenure(&self) -> io::Result<Option<Tenure>> {
        let (lock, started) = (Lock::on_file(&self.lock).map_err(io::Error::other)?, Instant::now());
        let mut timeout = self.timeouts.lock;
        while !lock.try_take(Mode::Exclusive).map_err(io::Error::other)? {
            if started.elapsed() > timeout {
                return Ok(None);
            }
            if self.presence() == Presence::Confined {
                timeout = self.timeouts.takeover;
                // The other daemon may not listen yet, or be retiring already. The next round asks again.
                if wire::retire(&self.socket, timeout).is_ok() {
                    log::info!("taking over from a {} that is more confined", self.kind());
                }
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        self.record_confinement().or_log("record the daemon's confinement");
        Ok(Some(Tenure { socket: self.socket.clone(), _lock: lock }))
    }

    /// The file is written in place, because its lock would not follow a new file.
    fn record_confinement(&self) -> io::Result<()> {
        let mut file = files::open_regular(&self.lock, File::options().write(true).truncate(true))?;
        file.write_all(&Confinement::of_this_process().to_bytes()?)
    }
}

impl Tenure {
    pub fn listen(&self) -> io::Result<Listener> {
        if let Some(directory) = self.socket.parent() {
            files::private_directory(directory).map_err(io::Error::other)?;
        }
        let socket = sockets::listen(&self.socket)?;
        socket.set_nonblocking(true)?;
        let file = SocketFile { path: self.socket.clone(), identity: FileId::of(&self.socket) };
        Ok(Listener { socket: UnixListener::from_std(socket)?, file })
    }
}

/// Lets the command that started this daemon go on. That command waits for the end of the daemon's stderr.
pub fn report_ready() {
    Inherited::release([Inherited::STDERR]);
}

impl Listener {
    /// Waits for one of the user's processes on the host, and hangs up on every other caller.
    pub async fn accept(&self) -> UnixStream {
        link::accept_if(&self.socket, link::is_the_user_on_the_host).await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.file.is_in_place() {
            fs::remove_file(&self.file.path).or_log("remove the socket");
        }
    }
}

impl SocketFile {
    /// False once the file has been removed or replaced. The daemon must then end, because nobody could tell it to.
    pub fn is_in_place(&self) -> bool {
        self.identity.is_some() && FileId::of(&self.path) == self.identity
    }
}
