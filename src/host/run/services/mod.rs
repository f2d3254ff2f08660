//! The key `services`: starts those compose services and what they need, and waits until they can be used.
//!
//! A service of a dev container's compose files is started with those files, once the dev container is there. Any other
//! is started as by `docker compose up -d` in the workspace's directory.

mod compose;
mod last_start;
mod verdict;
mod wait;

use std::cell::Cell;
use std::collections::BTreeSet;

use self::compose::Compose;
use self::last_start::{LastStart, Plan};
pub use self::wait::wait;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result, closest};
use crate::common::model::settings::Source;
use crate::common::sys::signals::Override;
use crate::host::compose::{Model, sources};
use crate::host::config::TrustedWorkspace;
use crate::host::state::copies;
use crate::host::target::docker::Engine;
use crate::host::target::docker::services::{ServiceContainer, Status};
use crate::host::workspace;

/// A command makes one of these, which starts each service only once, so that a one-shot service does not run twice. The
/// caller holds the workspace's lock.
pub struct Services<'a> {
    workspace: &'a TrustedWorkspace,
    invocation: &'a Invocation,
    has_started_in_root: Cell<bool>,
    has_started_in_dev_container: Cell<bool>,
}

impl<'a> Services<'a> {
    pub fn new(workspace: &'a TrustedWorkspace, invocation: &'a Invocation) -> Self {
        Self { workspace, invocation, has_started_in_root: false.into(), has_started_in_dev_container: false.into() }
    }

    /// The workspace's container must be running.
    pub fn start_all(&self) -> Result<()> {
        self.start_without_container()?;
        let (names, _) = self.listed();
        if names.is_empty() || self.has_started_in_dev_container.replace(true) {
            return Ok(());
        }
        let _children_can_be_waited_for = Override::reset(libc::SIGCHLD);
        self.start_in_dev_container(&names)
    }

    /// Starts those that are not the dev container's.
    pub fn start_without_container(&self) -> Result<()> {
        let (_, names) = self.listed();
        if names.is_empty() || self.has_started_in_root.replace(true) {
            return Ok(());
        }
        let _children_can_be_waited_for = Override::reset(libc::SIGCHLD);
        self.start_in_root(&names)
    }

    /// The names in `services` that the dev container's compose files have, and the others.
    fn listed(&self) -> (Vec<String>, Vec<String>) {
        let settings = &self.workspace.settings;
        settings.services.iter().cloned().partition(|name| self.dev_container_services().contains(&name.as_str()))
    }

    /// The services in the dev container's compose files.
    fn dev_container_services(&self) -> Vec<&str> {
        match &self.workspace.settings.source {
            Source::Compose(compose) => compose.summary.iter().map(|(name, _)| name.as_str()).collect(),
            _ => Vec::new(),
        }
    }

    fn start_in_root(&self, names: &[String]) -> Result<()> {
        let (workspace, engine) = (self.workspace, &Engine::find(self.invocation)?);
        let compose = Compose::new(workspace, self.invocation);
        if !compose.has_files() && !self.dev_container_services().is_empty() {
            return Err(unknown_service(&names[0], &self.dev_container_services()));
        }
        compose.check_files()?;
        // A new worktree may have the services paused, while it copies their volumes.
        copies::wait_for_pause(&workspace.home, &workspace.root)?;
        let inputs = last_start::inputs(workspace, &compose, engine, names);
        let (plan, running) = match LastStart::find(workspace, engine, inputs.as_deref())? {
            Some((plan, containers)) if !plan.always_pulls && containers.iter().all(runs) => {
                compose.revive_publisher();
                return wait(workspace, engine, plan.needed.awaited(&containers), &[]);
            }
            Some((plan, containers)) => (plan, containers.into_iter().filter(runs).map(|found| found.id).collect()),
            None => (self.plan(&compose, engine, names)?, engine.running_services()?),
        };
        self.run_plan(&compose, engine, names, plan, &running, inputs)
    }

    /// Asks compose what the files mean.
    fn plan(&self, compose: &Compose<'_>, engine: &Engine, names: &[String]) -> Result<Plan> {
        let (program, model) = compose.read(engine)?;
        let known: Vec<&str> = model.services().map(|(name, _)| name).chain(self.dev_container_services()).collect();
        if let Some(name) = names.iter().find(|name| model.service(name).is_none()) {
            return Err(unknown_service(name, &known));
        }
        compose.refuse_shared_project(program, &model, engine)?;
        let needed = Needed::by(names, &model);
        let always_pulls = needed.all.iter().filter_map(|name| model.service(name)).any(|it| it.acts_at_each_up());
        Ok(Plan { program, needed, always_pulls, project: None })
    }

    /// `running` has the ids of the containers that ran before.
    fn run_plan(
        &self,
        compose: &Compose<'_>,
        engine: &Engine,
        names: &[String],
        mut plan: Plan,
        running: &[String],
        inputs: Option<String>,
    ) -> Result<()> {
        let workspace = self.workspace;
        LastStart::forget(workspace)?;
        let began = jiff::Timestamp::now();
        let outcome = compose.up(plan.program, names);
        if plan.project.is_none() {
            plan.project = compose.project_name(plan.program, engine)?;
        }
        let containers = plan.containers(engine)?;
        if let Err(failure) = outcome {
            // Compose names a dependency that has failed, but does not show that service's output.
            let has_run = |found: &&ServiceContainer| {
                runs(found) || found.started_at.parse().is_ok_and(|started: jiff::Timestamp| started >= began)
            };
            let awaited = plan.needed.awaited(&containers);
            let failed = awaited.iter().filter(has_run).find_map(|found| Some((found, verdict::failure(found)?)));
            return Err(failed.map_or(failure, |(found, cause)| wait::explain(engine, found, &cause)));
        }
        plan.needed.check_present(&containers)?;
        // A file that changed while compose ran may have been read in either version.
        if let Some(inputs) = inputs
            && last_start::inputs(workspace, compose, engine, names).as_ref() == Some(&inputs)
        {
            LastStart::save(workspace, engine, inputs, &plan, &containers)?;
        }
        wait(workspace, engine, plan.needed.awaited(&containers), running)
    }

    fn start_in_dev_container(&self, names: &[String]) -> Result<()> {
        let (workspace, engine) = (self.workspace, &Engine::find(self.invocation)?);
        let Source::Compose(compose) = &workspace.settings.source else { return Ok(()) };
        let mut needed = Needed::by(names, &sources::read(&compose.files, self.invocation, &mut Vec::new())?);
        needed.required.remove(&compose.service);
        let own = engine.service_container(&workspace.dir.id)?.unwrap_or_default();
        let list = || engine.service_containers(own.project().unwrap_or_default(), |name| needed.all.contains(name));
        let mut containers = list()?;
        // The dev container's own start has just run the one-shot services.
        let is_up = |name: &String| {
            containers.iter().any(|it| it.service == *name && matches!(it.status, Status::Running | Status::Exited(0)))
        };
        if !needed.required.iter().all(is_up) {
            workspace::target(workspace, self.invocation)?.start_services(names)?;
            containers = list()?;
        }
        needed.check_present(&containers)?;
        wait(workspace, engine, needed.awaited(&containers), &[])
    }
}

/// The services that `compose up` starts for some names.
#[derive(Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Needed {
    all: BTreeSet<String>,
    /// Those that must work. That leaves out what is scaled to zero, and a dependency with `required: false`.
    required: BTreeSet<String>,
}

impl Needed {
    fn by(names: &[String], model: &Model) -> Self {
        let mut needed = Self::default();
        let mut pending: Vec<(&str, bool)> = names.iter().map(|name| (name.as_str(), true)).collect();
        while let Some((name, is_required)) = pending.pop() {
            let Some(service) = model.service(name) else { continue };
            let is_new = needed.all.insert(name.into());
            if is_required && needed.required.insert(name.into()) || is_new {
                pending.extend(service.needs().into_iter().map(|(other, is_too)| (other, is_required && is_too)));
            }
        }
        needed.required.retain(|name| model.service(name).is_some_and(|service| service.has_containers()));
        needed
    }

    fn is_awaited(&self, container: &ServiceContainer) -> bool {
        self.required.contains(&container.service)
    }

    fn awaited(&self, containers: &[ServiceContainer]) -> Vec<ServiceContainer> {
        containers.iter().filter(|found| self.is_awaited(found)).cloned().collect()
    }

    fn check_present(&self, containers: &[ServiceContainer]) -> Result<()> {
        match self.required.iter().find(|name| containers.iter().all(|found| found.service != **name)) {
            Some(name) => Err(Failure::new(format!("compose left no container for the service `{name}`"))
                .hint("check that compose uses the engine that `dual status` shows")),
            None => Ok(()),
        }
    }
}

fn runs(container: &ServiceContainer) -> bool {
    container.status == Status::Running
}

fn unknown_service(name: &str, known: &[&str]) -> Failure {
    let hint = match closest(name, known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "add the service to them, or take it out of `services`".into(),
        None => format!("they have {}", known.join(", ")),
    };
    Failure::new(format!("`services` lists `{name}`, and the compose files have no such service")).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_needs_what_compose_would_start_for_it() {
        let text = "services: {
            web: { depends_on: { db: {}, mail: { required: false } }, links: ['cache:redis'] },
            db: { depends_on: [init], network_mode: 'service:vpn' }, mail: { volumes_from: ['files:ro', 'container:x'] },
            init: { depends_on: [db] }, idle: { scale: 0 }, cache: {}, vpn: {}, files: {}, other: {} }";
        let model = Model::parse(text).unwrap();
        for (names, all, required) in [
            ("cache", "cache", "cache"),
            ("db idle", "db idle init vpn", "db init vpn"),
            ("web", "cache db files init mail vpn web", "cache db init vpn web"),
            ("mail web", "cache db files init mail vpn web", "cache db files init mail vpn web"),
        ] {
            let set = |words: &str| words.split(' ').map(String::from).collect::<BTreeSet<String>>();
            let needed = Needed::by(&Vec::from_iter(set(names)), &model);
            assert_eq!(needed, Needed { all: set(all), required: set(required) }, "{names}");
        }
    }
}
