//! `dual doctor`: runs the checks and prints a fix for each problem. It then compares what a command can observe on the
//! host and in the container.

mod agents;
mod binaries;
mod capture;
mod check;
mod daemons;
mod docker;
mod git_hooks;
mod guard;
mod path;
mod ports;
pub mod socket;
mod view;
mod watchers;

use serde_json::json;

use self::capture::capture;
use self::check::{Check, Level};
use super::status::Status;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, FAILED, Failure, Result};
use crate::host::config::{Config, TrustedWorkspace};
use crate::host::run::route;
use crate::host::target::docker::Engine;
use crate::host::target::{ENGINE, site_for};
use crate::host::workspace::engine;
use crate::host::workspace::subject;

#[derive(Default)]
struct Findings {
    checks: Vec<Check>,
    observations: Vec<view::Row>,
}

pub fn run(invocation: &Invocation, json: bool) -> Result<i32> {
    let config = Config::load(invocation)?;
    let mut findings = Findings::default();
    // Use the workspace's own engine. If it cannot be selected, the check that starts the container reports why.
    let with_own_engine =
        config.workspace.as_ref().and_then(|found| engine::select(&config.home, &found.root, invocation).ok());
    let invocation = with_own_engine.as_ref().unwrap_or(invocation);
    let engine = findings.add_machine(&config, invocation);
    if let Some(workspace) = findings.add_trust(&config, invocation) {
        findings.add_workspace(&workspace, engine, invocation);
    }

    findings.checks.push(daemons::logs(&config));

    let Findings { checks, observations } = findings;
    let is_healthy = checks.iter().all(|check| check.status != Level::Fail);
    if json {
        report::answer(format_args!(
            "{:#}",
            json!({ "ok": is_healthy, "checks": checks, "observations": observations })
        ))?;
    } else {
        checks.iter().try_for_each(Check::print)?;
        view::print(&observations)?;
    }
    Ok(if is_healthy { 0 } else { FAILED })
}

impl Findings {
    /// Returns the engine, if one answers.
    fn add_machine(&mut self, config: &Config, invocation: &Invocation) -> Option<Engine> {
        self.checks.extend(config.faults.iter().map(|fault| Check::failed("config", fault.clone())));
        self.checks.extend(path::checks(config, invocation));
        self.checks.extend(guard::checks(config, invocation));
        self.checks.extend(agents::checks(config, invocation));
        self.checks.extend(git_hooks::checks(config, invocation));
        let engine =
            Engine::find(invocation).and_then(|engine| Ok((engine.facts()?.clone(), engine))).map_err(Failure::from);
        let site = config.workspace.as_ref().map_or(ENGINE, |workspace| site_for(workspace.settings()));
        self.checks.push(match &engine {
            Err(_) if !site.has_engine() => {
                Check::ok("engine", format!("no engine answers, and a {} needs none", site.noun()))
            }
            Ok((facts, engine)) => Check::ok(
                "engine",
                format!(
                    "{} {} at {}",
                    if facts.is_podman { "Podman" } else { "Docker" },
                    facts.version,
                    engine.address()
                ),
            ),
            Err(failure) => Check::failed("engine", failure.clone()),
        });
        if site.has_engine() && engine.as_ref().is_ok_and(|(facts, _)| facts.process_limit.is_none()) {
            let detail = "the engine has no control groups, so containers have no limit on processes";
            self.checks.push(Check::warn("limits", detail, "a rootless engine needs cgroup version 2 and systemd"));
        }
        engine.ok().map(|(_, engine)| engine)
    }

    /// Returns the workspace, if there is one and it is trusted.
    fn add_trust(&mut self, config: &Config, invocation: &Invocation) -> Option<TrustedWorkspace> {
        if let Some(missing) = &config.missing {
            self.checks.push(Check::failed("workspace", missing.failure()));
            return None;
        }
        let Some(found) = &config.workspace else {
            self.checks.push(Check::ok("workspace", "none here, so commands pass through"));
            return None;
        };
        let warn = |warning: String| Check::warn("workspace", warning, "nothing, unless you rely on it");
        self.checks.extend(found.warnings().into_iter().map(warn));
        match config.to_run_in(invocation) {
            Ok(workspace) => {
                self.checks.push(Check::ok("trust", format!("{} is trusted", found.file.display())));
                Some(workspace)
            }
            Err(failure) => {
                // A fault in a config file is reported by the `config` check.
                if config.faults.is_empty() {
                    self.checks.push(Check::failed("trust", failure));
                }
                None
            }
        }
    }

    fn add_workspace(&mut self, workspace: &TrustedWorkspace, engine: Option<Engine>, invocation: &Invocation) {
        self.checks.extend(docker::checks(workspace, invocation));
        let cluster = site_for(&workspace.settings).notes().map(|notes| {
            match notes.check_access(subject(workspace, invocation)) {
                Ok(found) => Check::ok("cluster", found),
                Err(failure) => Check::failed("cluster", failure),
            }
        });
        let can_start = cluster.as_ref().map_or(engine.is_some(), |check| check.status == Level::Ok);
        let engine = if cluster.is_some() { None } else { engine };
        self.checks.extend(cluster);
        if !can_start {
            return;
        }
        self.checks.extend(engine.iter().flat_map(|engine| binaries::checks(workspace, engine)));
        if let Err(failure) = self.add_container(workspace, engine, invocation) {
            self.checks.push(Check::failed("container", failure));
        }
    }

    /// Starts the container, and adds the checks that need it.
    fn add_container(
        &mut self,
        workspace: &TrustedWorkspace,
        engine: Option<Engine>,
        invocation: &Invocation,
    ) -> Result<()> {
        if let Some(silent) = daemons::silent(workspace) {
            self.checks.push(silent);
            return Ok(());
        }
        let record = route::up(workspace, invocation, false)?;
        if let Some(supervisor) = record.transport.supervisor() {
            self.observations = view::observe(supervisor)?;
        }
        let status = Status::of(&workspace.root, &workspace.home, invocation)?;
        self.checks.push(transport(&status));
        self.checks.extend(record.transport.supervisor().map(daemons::broker));
        self.checks.extend(ports::checks(workspace, &record, &status));
        self.checks.extend(socket::check(&record));
        self.checks.extend(match engine {
            Some(engine) if !status.synced => watchers::check(workspace, &engine),
            _ => Some(Check::ok("files", "the container has a copy, and it is in step")),
        });
        Ok(())
    }
}

fn transport(status: &Status) -> Check {
    let why = status.transport_reason.as_ref().map(|why| format!(", because {why}")).unwrap_or_default();
    let detail = format!("{}{why}", status.transport);
    match status.transport {
        "plain" => {
            Check::warn("transport", detail, "remove that cause; until then signals do not reach routed commands")
        }
        _ => Check::ok("transport", detail),
    }
}
