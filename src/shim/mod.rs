//! The path of every shimmed command, top to bottom: decide, guard, then pass or route.
//!
//! A command that passes through starts no runtime, thread or argument parser, and opens no
//! connection.

mod circumstances;
pub mod gate;

use std::ffi::OsStr;

pub use circumstances::{Caller, judge};

use self::gate::Passage;
use crate::config::Config;
use crate::exec::{self, host, route};
use crate::invocation::Invocation;
use crate::policy::{Decision, Finding, Route};
use crate::programs;
use crate::report::{self, Failure, NOT_FOUND, Result};
use crate::store::audit::{self, Entry};

/// Returns the exit code, unless the process becomes the real program.
pub fn run(invocation: &Invocation, caller: Caller) -> Result<i32> {
    let config = Config::load(invocation)?;
    let decision = judge(invocation, &config, caller);
    if let Passage::To(target) = gate::pass(&decision, invocation, &config, caller)? {
        let failure = host::pass(target.as_ref(), invocation);
        let source = decision.guard.as_ref().map(Finding::source).unwrap_or_default();
        let absent = Failure::new(format!("the command is redirected to {target} ({source}), which is not installed"));
        return Err(if failure.code == NOT_FOUND {
            absent.hint("install it, or change that rule").code(NOT_FOUND)
        } else {
            failure
        });
    }
    // `dual run ./tool` means that very file. A shim's path only says which name was called.
    let typed = invocation.argv[0].as_os_str();
    let program: &OsStr =
        if caller == Caller::Shim || programs::is_dual(typed.as_ref()) { invocation.name() } else { typed };

    if decision.route != Route::Host {
        let workspace = config.trusted(invocation)?;
        record("route", &decision, invocation, &config);
        let routed = invocation.with_argv([&[program.into()], invocation.arguments()].concat());
        match route::run(&workspace, &routed) {
            Err(failure) if failure.code == NOT_FOUND && decision.route == Route::Auto => {}
            outcome => return outcome.map(exec::end_as),
        }
    }
    record("pass", &decision, invocation, &config);
    Err(host::pass(program, invocation))
}

fn record(event: &str, decision: &Decision, invocation: &Invocation, config: &Config) {
    if config.audits_all {
        let class = decision.guard.as_ref().and_then(|finding| finding.class);
        if let Err(failure) =
            audit::append(&config.home, &Entry::new(event, invocation, class, decision.source(), "shim"))
        {
            report::note(failure.message);
        }
    }
}
