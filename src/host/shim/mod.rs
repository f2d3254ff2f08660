//! What every shimmed command goes through, in order: decide, apply the guard, then pass it to the host or route it to
//! the container.
//!
//! A command that passes through starts no runtime, thread or argument parser, and opens no
//! connection, unless it is docker in a workspace that has `docker = "own"`.

mod decisions;
pub mod elsewhere;

use std::path::PathBuf;

use crate::common::command::caller::end_as;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, NOT_FOUND, Result};
use crate::common::proto::calls::Directory;
use crate::host::config::{Config, FILE_NAME, LOCAL_FILE_NAME, Workspace};
use crate::host::docker::line::OwnLine;
use crate::host::guard::enforce::{self, Passage};
use crate::host::guard::volumes::{self, Answer, Removal};
use crate::host::guard::{Caller, config_for, judge, judge_if_own};

use crate::host::policy::{Decision, Finding, Route};
use crate::host::run::{RunError, host, ignored_files, route};
use crate::host::state::audit::{self, AuditEntry};
use crate::host::state::{programs, shims};

/// Returns the command's exit code. It does not return at all if this process becomes the real program.
pub fn run(invocation: &Invocation, caller: Caller) -> Result<i32> {
    let config = Config::load(invocation)?;
    let respelled = if caller == Caller::Shim { shims::respell(&config.home, invocation) } else { None };
    run_under(config, respelled.as_ref().unwrap_or(invocation), caller)
}

pub fn run_under(config: Config, invocation: &Invocation, caller: Caller) -> Result<i32> {
    let config = config_for(config, invocation, caller)?;
    config.choice.check()?;
    let config = ignored_files::copy_once(config, invocation)?;
    let decision = judge(invocation, &config, caller);
    log::debug!("{}: {:?}, by {}", invocation.name().display(), decision.route, decision.source());
    if decision.guard.is_some() && leads_to_the_host(invocation) {
        return Err(host::pass(invocation.name(), invocation).into());
    }
    let own_line = OwnLine::of(&config, invocation);
    let (decision, is_own) = match own_line.as_ref().zip(judge_if_own(invocation, &config, caller, &decision)) {
        // If the engine cannot say whose containers these are, the stricter decision stands.
        Some((line, own)) if line.touches_only_own().unwrap_or(false) => (own, true),
        _ => (decision, false),
    };
    let client = decisions::socket_client(&decision, is_own);
    // Under `docker = "own"` the command talks to dual's socket, which judges each removal itself. Without that socket,
    // ask the engine now whether `rm -v` would delete a compose service's data.
    let has_socket = own_line.is_some() && !decisions::is_redirected(&decision);
    let removal = if has_socket { None } else { Removal::of(invocation, &decision, &config, caller) };
    let decision = match removal.map(|removal| removal.ask(|name, call| host::candidates(name, call).ok()?.next())) {
        Some(Answer::Data(why)) => volumes::judge_as_data(invocation, &config, caller, why),
        _ => decision,
    };
    config.workspace.iter().for_each(Workspace::remember);
    let passage =
        enforce::pass(&decision, invocation, &config, caller).inspect_err(|_| explain_held_block(&decision, &config));
    let passage = passage.map_err(|refusal| match own_line.as_ref().zip(decision.guard.as_ref()) {
        Some((line, finding)) => line.with_alternatives(refusal, finding, &config),
        None => refusal,
    })?;
    volumes::withhold_answers(invocation, &decision, &config)?;
    if let Passage::To(target) = passage {
        let source = decision.guard.as_ref().map(Finding::source).unwrap_or_default();
        let absent = Failure::new(format!("the command is redirected to {target} ({source}), which is not installed"));
        return Err(match host::pass(target.as_ref(), invocation) {
            RunError::NotOnHost(_) => absent.hint("install it, or change that rule").code(NOT_FOUND),
            error => error.into(),
        });
    }
    if let Some(fault) = config.unreadable_file()
        && !decisions::may_ignore_unreadable_config(invocation, caller)
    {
        return Err(fault.clone());
    }

    let stays_on_host = decisions::stays_on_host(decision.route, || config.is_confined());
    if !stays_on_host {
        if decision.route == Route::Unknown {
            check_rules_are_known(&config)?;
        }
        let workspace = config.to_run_in(invocation)?;
        record("route", &decision, invocation, &config);
        let routed = |call: &Invocation| {
            let program = decisions::program(call, caller, programs::is_dual);
            route::run(&workspace, &call.with_argv([&[program.into()], call.arguments()].concat()))
        };
        match elsewhere::start(&config, invocation, routed) {
            Err(RunError::NotInContainer(_)) if decision.route == Route::Auto => {}
            outcome => {
                let outcome = outcome?;
                // The command may have installed a package.
                config.link_new_virtualenv_tools(&workspace.dir, invocation);
                return Ok(end_as(outcome));
            }
        }
    }

    record("pass", &decision, invocation, &config);
    let prepared = own_line.map(|line| line.prepare(client)).transpose()?;
    let program = decisions::program(invocation, caller, programs::is_dual);
    match host::pass(program, prepared.as_ref().unwrap_or(invocation)) {
        RunError::NotOnHost(_) if caller == Caller::Shim => without_real_program(invocation),
        error => Err(error.into()),
    }
}

/// A shim is on PATH everywhere, so a script's `command -v` finds a program that the host may not have. This runs the
/// program that such a script would have chosen next, or else says why the name was found.
fn without_real_program(invocation: &Invocation) -> Result<i32> {
    if let Some(next) = decisions::next_choice(invocation.name())
        && let Some(program) = programs::all(next.as_ref(), invocation).next()
    {
        let call = invocation.with_argv([&[next.into()], invocation.arguments()].concat());
        return if programs::is_dual(&program) {
            run(&call, Caller::Shim)
        } else {
            Err(host::pass(next.as_ref(), &call).into())
        };
    }
    Err(RunError::OnlyAShim(invocation.name().into()).into())
}

/// Whether the real program is a stub that calls the host. In the container, a login shell may put the shims ahead of
/// such a stub. The shim then leaves the guard to the host, so that the command is judged only once.
fn leads_to_the_host(invocation: &Invocation) -> bool {
    let is_offered = |program: PathBuf| {
        Directory::holding(&program).is_some_and(|directory| !directory.withheld().join(invocation.name()).exists())
    };
    programs::real(invocation.name(), invocation).next().is_some_and(is_offered)
}

/// A shim that no rule accounts for may be there for a rule that cannot be read.
fn check_rules_are_known(config: &Config) -> Result<()> {
    config.unknown_rules().map_or(Ok(()), Err)?;
    Ok(shims::check_list(&config.home)?)
}

/// A block from a workspace's last trusted file may cite a line that is no longer there, so this says why the rule
/// still applies.
fn explain_held_block(decision: &Decision, config: &Config) {
    let file = decision.guard.as_ref().and_then(|finding| finding.origin.file.as_ref());
    if file.is_some_and(|file| file.ends_with(FILE_NAME) || file.ends_with(LOCAL_FILE_NAME)) {
        config.why_rules_are_held().iter().for_each(Failure::print);
    }
}

/// Logs an ordinary command, if the config has `audit = "all"`.
fn record(event: &str, decision: &Decision, invocation: &Invocation, config: &Config) {
    if config.audits_all {
        let class = decision.guard.as_ref().and_then(|finding| finding.class);
        let classes = decision.guard.as_ref().map_or(&[][..], |finding| &finding.classes);
        let entry = AuditEntry::new(event, invocation, class, decision.source(), "shim").with_classes(classes);
        if let Err(failure) = audit::append(&config.home, &entry) {
            report::warn(failure);
        }
    }
}
