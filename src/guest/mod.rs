//! What this binary does inside the container. It needs nothing from the image.
//!
//! The listener forks sessions and reads no input itself, so no input can crash it or make it grow. A session runs
//! commands. The mux is the container's end of the link, and joins the link's channels to sessions and ports.

mod acceptor;
mod adjust;
mod copier;
mod events;
mod git_trace;
mod init;
mod limits;
mod listener;
mod monitor;
mod mux;
mod notices;
mod owners;
mod pid_range;
mod probe;
mod process_tools;
mod redirector;
mod remote_user;
mod resolver;
mod servers;
mod session;
mod shell_probe;
pub mod stub;
pub mod sync;
mod system;
mod watch;
mod writes;

use std::ffi::OsString;
use std::path::Path;

use rustix::thread::{CapabilitySet, configure_capability_in_ambient_set};

use crate::common::model::logs;
use crate::common::model::observation;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::common::proto::RUNTIME;
use crate::common::proto::SUPERVISE;
use crate::common::proto::calls::Directory;
use crate::common::sys::cgroup::Cgroup;
use crate::common::sys::limits::raise_descriptor_limit;
use crate::common::sys::{process, signals};

pub fn main(arguments: &[OsString]) -> Result<()> {
    signals::reset_all();
    process::set_name("dual");
    // The capability is the redirector's. Docker gives it only to root, but Podman would pass it on to every command.
    let _ = configure_capability_in_ambient_set(CapabilitySet::NET_ADMIN, false);
    // A server keeps its caller's limit on descriptors, as any routed command does.
    if arguments == [crate::common::servers::MODE] {
        return servers::main();
    }
    raise_descriptor_limit();
    match arguments {
        [mode, socket] if mode == "listen" => supervise(|| listener::on_socket(Path::new(socket))),
        [mode] if mode == "link" => supervise(listener::on_stdio),
        [mode] if mode == "gateway" => mux::gateway::run().context("serve the stack's connections"),
        [mode, program] if mode == "probe" => probe::run(&program.to_string_lossy()).context("probe a service"),
        [mode, lines @ ..] if mode == "services" => system::set_services(lines).context("set the services' names"),
        [mode, workspace, root, user] if mode == "resolver" => {
            resolver::start(workspace, root, user).context("start the resolver")
        }
        [mode, workspace, user] if mode == "redirector" => {
            redirector::start(&workspace.to_string_lossy(), user).context("start the redirector")
        }
        [mode, path] if mode == "hold-socket" => mux::stack_socket::hold(path.as_ref()).context("hold the socket"),
        [mode] if mode == "join-socket" => mux::stack_socket::join().context("join the socket's holder"),
        [mode, paths @ ..] if mode == "copy" => copier::run(paths),
        [mode, name] if mode == "name" => system::add_host_name(&name.to_string_lossy()).context("add a host name"),
        [mode, length] if mode == "hosts" => system::set_hosts(length).context("set the host's names"),
        [mode, directory] if mode == "engine" => {
            system::link_engine(&Directory(directory.into())).context("link the socket")
        }
        [mode, layout] if mode == "give-to-user" => {
            owners::give_to_user(&layout.to_string_lossy()).context("change the owner of root's files")
        }
        [mode, change] if mode == "hand-over" => {
            remote_user::hand_over(&change.to_string_lossy()).context("change the owner of the remote user's files")
        }
        [mode, change, argv @ ..] if mode == "run-and-hand-over" && !argv.is_empty() => {
            let code = remote_user::run_and_hand_over(&change.to_string_lossy(), argv).context("run the command")?;
            std::process::exit(code.into())
        }
        [mode, probe] if mode == "probe-shell" => report::answer(shell_probe::run(&probe.to_string_lossy())),
        [mode] if mode == "user-directories" => system::open_user_directories().context("make /run/user"),
        [mode, user, argv @ ..] if mode == "as" => Err(system::exec_as(user, argv)).context("become the user"),
        [mode] if mode == "environment" => report::answer(serde_json::json!(system::environment())),
        [mode] if mode == "processes" => report::answer(serde_json::json!(system::processes())),
        [mode] if mode == "memory" => report::answer(serde_json::json!(Cgroup::own().memory_use().map(|it| it.bytes))),
        [mode] if mode == "observe" => report::answer(serde_json::to_string(&observation::take()).context("observe")?),
        [mode, directory, seconds] if mode == "watch" => watch::run(Path::new(directory), seconds),
        _ => Err(Failure::new(format!("`{SUPERVISE}` is for dual's own use")).hint("see `dual --help`")),
    }
}

fn supervise(listen: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    log_to_file();
    log::info!("started, as dual {}", env!("CARGO_PKG_VERSION"));
    listen().context("supervise").inspect_err(|failure| log::error!("{failure}"))
}

/// Each user has a file, because `dual run --root` has a supervisor of its own.
fn log_to_file() {
    logs::to_file(Path::new(RUNTIME).join(format!("run/supervisor-{}.log", rustix::process::geteuid().as_raw())));
}
