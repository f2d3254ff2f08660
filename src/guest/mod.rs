//! This binary's other life, inside the container. It needs nothing from the image.
//!
//! The listener forks the sessions and reads nothing itself, so no input can
//! bring it down or make it grow. On `stream` the engine starts the session instead.

mod acceptor;
mod agent;
mod job;
mod listener;
mod ports;
mod processes;
mod pty;
mod session;
mod spawn;
mod writes;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use crate::common::model::observation;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::common::proto::{Link, SUPERVISE};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::{limits, signals};

pub fn main(arguments: &[OsString]) -> Result<()> {
    signals::reset_all();
    limits::raise_descriptor_limit();
    // Started through its own loader, it would be listed under that name.
    let _ = std::fs::write("/proc/self/comm", "dual");
    match arguments {
        [mode, socket] if mode == "listen" => listener::listen(Path::new(socket)).context("supervise"),
        [mode] if mode == "session" => {
            on_stdio().and_then(|link| session::serve(Some(link), acceptor::Acceptor::default())).context("supervise")
        }
        [mode] if mode == "observe" => report::answer(serde_json::to_string(&observation::take()).context("observe")?),
        _ => Err(Failure::new(format!("`{SUPERVISE}` is for dual's own use")).hint("see `dual --help`")),
    }
}

fn on_stdio() -> io::Result<Link> {
    let link = Link::pipes(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)?;
    Inherited::release([Inherited::STDIN, Inherited::STDOUT]);
    Ok(link)
}
