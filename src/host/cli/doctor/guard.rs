//! Checks that the guard sees docker commands, both from a shell and from scripts.

use std::process::Command;

use super::{Check, capture};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::REFUSED;
use crate::host::config::Config;
use crate::host::guard::{Caller, UNROUTED, judge};
use crate::host::policy::Verdict;
use crate::host::run::docker_bin;
use crate::host::state::programs;

/// One command line of each class.
const PROBES: [&str; 6] = [
    "docker rm dual-doctor-probe",
    "docker stop dual-doctor-probe",
    "docker compose -p dual-doctor-probe down",
    "docker build dual-doctor-probe",
    "docker image prune",
    "docker volume rm dual-doctor-probe",
];

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    let mut checks = vec![docker_bin(invocation), try_blocked_command(config, invocation)];
    if let Some(classes) = invocation.variable("DUAL_ALLOW") {
        checks.push(Check::warn(
            "DUAL_ALLOW",
            format!("it lifts `{}` for every command here", classes.display()),
            "set it only for the script that needs it",
        ));
    }
    if invocation.variable(UNROUTED).is_some() {
        checks.push(Check::warn(
            UNROUTED,
            "this runs under `dual host`, so nothing is routed",
            "leave that command, or unset the variable",
        ));
    }
    checks
}

fn docker_bin(invocation: &Invocation) -> Check {
    let Some(named) = invocation.variable("DOCKER_BIN") else { return Check::ok("DOCKER_BIN", "not set") };
    match docker_bin::program(invocation) {
        Err(failure) => Check::failed("DOCKER_BIN", failure),
        Ok(_) if programs::all(named, invocation).next().is_some_and(|program| programs::is_dual(&program)) => {
            Check::ok("DOCKER_BIN", "names a shim")
        }
        Ok(_) if docker_bin::is_directory(invocation) => Check::ok("DOCKER_BIN", "names a directory, and is ignored"),
        Ok(_) => Check::warn(
            "DOCKER_BIN",
            format!(
                "it names {}, so a script that calls \"$DOCKER_BIN\" is not guarded, unless that calls the shim",
                named.display()
            ),
            "unset it, then run: eval \"$(dual env)\"",
        ),
    }
}

/// Runs a command that the policy blocks. If the guard lets it through, it runs `false` and reaches no engine.
fn try_blocked_command(config: &Config, invocation: &Invocation) -> Check {
    let is_blocked = |line: &&str| {
        let call = invocation.with_argv(line.split(' ').map(Into::into).collect());
        judge(&call, config, Caller::Hook).guard.is_some_and(|finding| finding.verdict >= Verdict::Confirm)
    };
    let Some(line) = PROBES.into_iter().find(is_blocked) else {
        return Check::warn(
            "guard",
            "the policy blocks no class",
            "if that is not meant, look at [guard] in your config.toml",
        );
    };
    let Some(shim) = programs::all("docker".as_ref(), invocation).next().filter(|docker| programs::is_dual(docker))
    else {
        return Check::fail(
            "guard",
            "`docker` does not find the shim, so nothing is blocked",
            "fix PATH as said above",
        );
    };
    let mut command = Command::new(shim);
    command
        .args(line.split(' ').skip(1))
        .env_remove("DUAL_ALLOW")
        .env("DOCKER_BIN", "false")
        .env("DOCKER_HOST", "unix:///dev/null");
    match capture(&mut command).and_then(|finished| finished.code) {
        Some(REFUSED) => Check::ok("guard", format!("`{line}` was blocked")),
        _ => Check::fail("guard", format!("`{line}` was not blocked"), "run `dual setup` again"),
    }
}
