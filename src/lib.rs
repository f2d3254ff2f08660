//! dual is one binary behind many names. From the name it was called by and a policy, it routes a
//! command into the workspace's container, passes it to the real program, or blocks it.
//!
//! This library exists for that binary; the command line is dual's interface.

// A build for fuzzing has no `main`, so it cannot run a command.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

// A container is always Linux, so elsewhere the guest's half of `common` is not used.
#[cfg_attr(not(linux), allow(dead_code, unused_imports))]
mod common;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(linux)]
mod guest;
mod host;

use std::ffi::OsString;

use common::model::invocation::Invocation;
use common::model::{logs, report};
use common::sys;
use host::target::docker::login;
use host::{broker, calls, cli, daemon, docker, guard, router, shim, state};

/// Picks the binary's role from its name and first argument, runs that role, and returns the exit code.
#[cfg(not(fuzzing))]
#[doc(hidden)]
pub fn main(argv: Vec<OsString>) -> i32 {
    sys::descriptors::plug_stdio();
    let invocation = Invocation::capture(argv);
    if let Some(level) = invocation.variable(logs::VARIABLE) {
        logs::to_stderr(level);
    }
    let outcome = match invocation.arguments().first().and_then(|word| word.to_str()) {
        _ if !state::shims::is_own_name(invocation.name()) => shim::run(&invocation, guard::Caller::Shim),
        #[cfg(linux)]
        Some(common::proto::SUPERVISE) => guest::main(&invocation.argv[2..]).map(|()| 0),
        #[cfg(linux)]
        Some(script) if script.ends_with(common::proto::calls::STUB_ROLE) && invocation.argv.len() > 2 => {
            let call = invocation.with_argv(invocation.argv[2..].into());
            if call.name() == common::proto::calls::DUAL { cli::main(&call) } else { guest::stub::main(&call) }
        }
        Some(calls::SESSION_ROLE) => calls::session::main(&invocation),
        Some(calls::SERVICE_ROLE) => calls::service::main(&invocation),
        Some(daemon::broker::ROLE) => broker::main(&invocation).map(|()| 0),
        Some(daemon::clearer::ROLE) => cli::prune::clear::main(&invocation).map(|()| 0),
        Some(daemon::publisher::ROLE) => docker::publisher::main(&invocation).map(|()| 0),
        Some(daemon::router::ROLE) => router::main(&invocation).map(|()| 0),
        Some(daemon::standby::ROLE) => daemon::standby::main(&invocation).map(|()| 0),
        Some(docker::copy::worker::ROLE) => docker::copy::worker::main(&invocation).map(|()| 0),
        Some(host::compose::role::ROLE) => docker::line::compose_role(&invocation),
        Some(cli::mise::ROLE) => cli::mise::main(&invocation),
        Some(login::ROLE) => {
            let registry = invocation.argv.get(2).and_then(|registry| registry.to_str()).unwrap_or_default();
            report::answer(login::lookup(registry).unwrap_or_default()).map(|()| 0)
        }
        _ => cli::main(&invocation),
    };
    outcome.unwrap_or_else(|failure| {
        failure.print();
        failure.code
    })
}
