//! Watches the containers of services until each can be used, or one has failed.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use super::verdict::{self, Ports, Seen, Verdict};
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Failure, Result, printable};
use crate::host::config::TrustedWorkspace;
use crate::host::state::{copies, files};
use crate::host::target::docker::Engine;
use crate::host::target::docker::probe::Probe;
use crate::host::target::docker::services::{Health, ServiceContainer, Status};

const INTERVAL: Duration = Duration::from_millis(50);
/// When the user is told what dual waits for.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const SHOWN_LINES: usize = 20;

/// The containers that were found ready, each with the time of the start for which that holds.
type Answered = BTreeMap<String, String>;

/// `ran_before` has the ids of containers that the caller has not just started.
pub fn wait(
    workspace: &TrustedWorkspace,
    engine: &Engine,
    containers: Vec<ServiceContainer>,
    ran_before: &[String],
) -> Result<()> {
    let (file, began) = (workspace.dir.directory.join("ready-services.json"), Instant::now());
    let mut answered: Answered = files::read_json(&file).unwrap_or_default();
    let mut watches: Vec<Watch<'_>> = containers.into_iter().map(|it| Watch::new(it, &answered, ran_before)).collect();
    let mut has_told = false;
    loop {
        // Each is judged in every round, because one that was ready may fail while dual waits for another.
        let (mut waiting, mut doubts): (Vec<String>, Vec<Failure>) = Default::default();
        // A worktree that copies this workspace's volumes resumes the services by itself.
        if watches.iter().any(|watch| watch.container.status == Status::Paused) {
            copies::wait_for_pause(&workspace.home, &workspace.root)?;
            watches.iter_mut().try_for_each(|watch| watch.look_again(engine))?;
        }
        for watch in &mut watches {
            let verdict = watch.judge(workspace, engine, began);
            let service = &watch.container.service;
            match verdict {
                Verdict::Ready => {}
                Verdict::Wait => waiting.push(service.clone()),
                Verdict::Doubtful(cause) => doubts.push(
                    Failure::new(format!("the service `{service}` {cause}, so it may not be ready"))
                        .hint("a `healthcheck` in the compose file tells dual when it is"),
                ),
                Verdict::Failed(cause) => return Err(explain(engine, &watch.container, &cause)),
            }
        }
        if waiting.is_empty() {
            doubts.into_iter().for_each(report::warn);
            break;
        }
        if !has_told && began.elapsed() >= QUIET_WAIT {
            has_told = true;
            report::note(format!("waiting for {} to be ready", waiting.join(", ")));
        }
        std::thread::sleep(INTERVAL * if has_told { 4 } else { 1 });
        watches.iter_mut().try_for_each(|watch| watch.look_again(engine))?;
    }
    if watches.iter().any(|Watch { container, .. }| answered.get(&container.id) != Some(&container.started_at)) {
        let running = engine.running_services()?;
        answered.extend(watches.into_iter().map(|watch| (watch.container.id, watch.container.started_at)));
        answered.retain(|id, _| running.contains(id));
        files::write_cache(&file, &answered).or_log("note the services that are ready");
    }
    Ok(())
}

/// Shows the service's last lines, and returns the error that follows them.
pub(super) fn explain(engine: &Engine, container: &ServiceContainer, cause: &str) -> Failure {
    let service = printable(&container.service);
    let show = |source: &str, text: &str| {
        let lines: Vec<&str> = text.lines().collect();
        for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
            let _ = writeln!(std::io::stderr(), "{source} | {}", printable(&line.replace('\t', "    ")));
        }
    };
    show(
        &service,
        &engine.last_lines(&container.id, SHOWN_LINES).or_log("read a service's output").unwrap_or_default(),
    );
    let hint = match container.status {
        Status::Paused => format!("`docker unpause {:.12}` resumes it", container.id),
        Status::Running if container.health == Some(Health::Unhealthy) => {
            show(&format!("{service}'s health check"), &container.health_output);
            format!(
                "fix the cause, then run `dual restart {service}`; `docker logs {:.12}` has all its output",
                container.id
            )
        }
        _ => format!("`docker logs {:.12}` has all its output; `dual up` tries again", container.id),
    };
    Failure::new(format!("the service `{service}` {cause}")).hint(hint)
}

struct Watch<'a> {
    container: ServiceContainer,
    probe: Option<Probe<'a>>,
    ports: Ports,
    ports_since: Instant,
    running_since: Instant,
    /// How long the container had run before the wait began.
    head_start: Duration,
    first_restarts: u64,
    health_checked: Instant,
}

impl<'a> Watch<'a> {
    fn new(container: ServiceContainer, answered: &Answered, ran_before: &[String]) -> Self {
        let has_answered = answered.get(&container.id) == Some(&container.started_at);
        // The engine's clock may differ from this machine's, so it is not used for a container that has just started.
        let started = container.started_at.parse().ok().filter(|_| ran_before.contains(&container.id));
        let age = started.and_then(|started| jiff::Timestamp::now().duration_since(started).try_into().ok());
        let now = Instant::now();
        Self {
            probe: None,
            ports: if has_answered { Ports::Answered } else { Ports::Pending },
            ports_since: now,
            running_since: now,
            head_start: age.unwrap_or_default(),
            first_restarts: container.restarts,
            health_checked: now,
            container,
        }
    }

    fn judge(&mut self, workspace: &TrustedWorkspace, engine: &'a Engine, began: Instant) -> Verdict {
        let container = &self.container;
        if container.status == Status::Running && verdict::needs_probe(container) {
            if self.ports == Ports::Pending && self.probe.is_none() {
                self.probe = Probe::start(engine, &workspace.home, &workspace.dir, container).or_log("start a probe");
            }
            let ports = match self.probe.as_mut().and_then(|probe| probe.report().or_log("read a probe")) {
                Some(report) => report.map_or(Ports::Pending, Ports::Reported),
                None if self.ports == Ports::Answered => Ports::Answered,
                None => Ports::Unknown,
            };
            if ports != self.ports {
                (self.ports, self.ports_since) = (ports, Instant::now());
            }
        }
        let seen = Seen {
            ports: self.ports.clone(),
            waited: began.elapsed(),
            lived: self.head_start + self.running_since.elapsed(),
            unchanged: self.head_start + self.ports_since.elapsed(),
            restarts: container.restarts.saturating_sub(self.first_restarts),
        };
        verdict::judge(container, &seen)
    }

    fn look_again(&mut self, engine: &Engine) -> Result<()> {
        let ServiceContainer { id, service, health, health_interval, .. } = &self.container;
        if engine.is_podman() && *health == Some(Health::Starting) && self.health_checked.elapsed() >= *health_interval
        {
            engine.run_podmans_health_check(id);
            self.health_checked = Instant::now();
        }
        let now = engine.service_container(id)?.ok_or_else(|| {
            Failure::new(format!("the service `{service}` was removed while dual waited for it"))
                .hint("`dual up` starts it again")
        })?;
        // A container gets a new network namespace at each start, and the probe stays in the old one.
        if now.started_at != self.container.started_at {
            (self.probe, self.ports) = (None, Ports::Pending);
            (self.running_since, self.head_start) = (Instant::now(), Duration::ZERO);
        }
        self.container = now;
        Ok(())
    }
}
