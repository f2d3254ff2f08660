//! Starts a broker or the router, which outlive the command that needs them.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::common::model::logs;
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::signals::{self, Override};
use crate::common::sys::{limits, process, scheduling};
use crate::host::state::Home;

/// It ends at once, and leaves a child.
pub fn command(binary: &Path, home: &Home, arguments: &[&str]) -> Command {
    scheduling::end_bulk();
    let mut command = Command::new(binary);
    command.arg0("dual").args(arguments).env("DUAL_HOME", &home.root).current_dir("/").env_remove("PWD");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    process::in_own_session(&mut command);
    command
}

/// What that command does. The child says on stderr why it has failed, and in its log.
pub fn detach<E: std::fmt::Display>(log_file: PathBuf, serve: impl FnOnce() -> Result<(), E>) -> io::Result<()> {
    // It must not hold the pipes of the command that started it.
    Inherited::release(Inherited::all().into_iter().filter(|given| given.number() > 2));
    signals::reset_all();
    limits::raise_descriptor_limit();
    let child = process::fork(|| {
        let _peers_may_leave = Override::ignore(libc::SIGPIPE);
        let _too_large_is_an_error = Override::ignore(libc::SIGXFSZ);
        process::set_name("dual");
        logs::to_file(log_file);
        log::info!("started, as dual {}", env!("CARGO_PKG_VERSION"));
        let Err(error) = serve() else {
            log::info!("ended");
            return 0;
        };
        log::error!("failed: {error}");
        // Whoever started the daemon may have stopped listening.
        let _ = write!(io::stderr(), "{error}");
        1
    });
    child.map(drop)
}
