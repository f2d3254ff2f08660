//! `dual doctor`: checks, each failure with its fix, then what a command can observe.

mod agents;
mod binaries;
mod capture;
mod check;
mod cluster;
mod docker;
mod git_hooks;
mod guard;
mod language_servers;
mod path;
mod view;
mod watchers;

use self::capture::capture;
use self::check::{Check, Level};
use super::status::Status;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, FAILED, Failure, Result, printable};
use crate::host::config::Config;
use crate::host::target::docker::Engine;

pub fn run(invocation: &Invocation, json: bool) -> Result<i32> {
    let config = Config::load(invocation)?;
    let mut checks: Vec<Check> = config.faults.iter().map(|fault| Check::failed("config", fault.clone())).collect();
    checks.extend(path::checks(&config, invocation));
    checks.extend(guard::checks(&config, invocation));
    checks.extend(agents::checks(&config, invocation));
    checks.extend(git_hooks::checks(&config, invocation));
    let engine =
        Engine::find(invocation).and_then(|engine| Ok((engine.facts()?.clone(), engine))).map_err(Failure::from);
    let is_in_pod = config.workspace.as_ref().is_some_and(|workspace| workspace.settings().kubernetes.is_some());
    checks.push(match &engine {
        Err(_) if is_in_pod => Check::ok("engine", "none answers, and a pod needs none"),
        Ok((facts, engine)) => Check::ok(
            "engine",
            format!("{} {} at {}", if facts.is_podman { "Podman" } else { "Docker" }, facts.version, engine.address()),
        ),
        Err(failure) => Check::failed("engine", failure.clone()),
    });
    let rows = workspace_checks(&config, engine.ok().map(|(_, engine)| engine), invocation, &mut checks);

    let is_healthy = checks.iter().all(|check| check.status != Level::Fail);
    if json {
        report::answer(format_args!(
            "{:#}",
            serde_json::json!({ "ok": is_healthy, "checks": checks, "observations": rows })
        ))?;
    } else {
        for check in &checks {
            report::answer(printable(&format!("{:<5} {:<18} {}", check.status.label(), check.name, check.detail)))?;
            check.fix.iter().try_for_each(|fix| report::answer(printable(&format!("{:<24} fix: {fix}", ""))))?;
        }
        view::print(&rows)?;
    }
    Ok(if is_healthy { 0 } else { FAILED })
}

fn workspace_checks(
    config: &Config,
    engine: Option<Engine>,
    invocation: &Invocation,
    checks: &mut Vec<Check>,
) -> Vec<view::Row> {
    if let Some(missing) = &config.missing {
        checks.push(Check::failed("workspace", missing.failure()));
        return Vec::new();
    }
    let Some(found) = &config.workspace else {
        checks.push(Check::ok("workspace", "none here, so commands pass through"));
        return Vec::new();
    };
    checks.extend(
        found.warnings().into_iter().map(|warning| Check::warn("workspace", warning, "nothing, unless you rely on it")),
    );
    let workspace = match config.trusted(invocation) {
        Ok(workspace) => workspace,
        Err(failure) => {
            checks.extend(config.faults.is_empty().then(|| Check::failed("trust", failure)));
            return Vec::new();
        }
    };
    checks.push(Check::ok("trust", format!("{} is trusted", found.file.display())));
    checks.extend(docker::checks(&workspace, invocation));
    checks.extend(language_servers::check(&workspace));
    let cluster = workspace.settings.kubernetes.as_ref().map(|table| cluster::check(&workspace, table, invocation));
    let can_start = cluster.as_ref().map_or(engine.is_some(), |check| check.status == Level::Ok);
    let engine = engine.filter(|_| cluster.is_none());
    checks.extend(cluster);
    if !can_start {
        return Vec::new();
    }
    checks.extend(engine.iter().flat_map(|engine| binaries::checks(&workspace, engine)));
    let seen = view::observe(&workspace, invocation)
        .and_then(|rows| Ok((rows, Status::of(&workspace.root, &config.home, invocation)?)));
    let (rows, status) = match seen {
        Ok(seen) => seen,
        Err(failure) => {
            checks.push(Check::failed("container", failure));
            return Vec::new();
        }
    };
    let detail =
        format!("{}{}", status.transport, status.transport_reason.map(|why| format!(", as {why}")).unwrap_or_default());
    checks.push(match status.transport {
        "plain" => {
            Check::warn("transport", detail, "remove that cause; until then signals do not reach routed commands")
        }
        _ => Check::ok("transport", detail),
    });
    checks.extend(match engine.filter(|_| !status.synced) {
        Some(engine) => watchers::check(&workspace, &engine),
        None => Some(Check::ok("files", "the container has a copy, and it is in step")),
    });
    rows
}
