//! `dockerComposeFile`: the workspace's container is a compose service.
//!
//! Compose makes it, with one more file that adds dual's mounts and labels. It then gets the name that a
//! container of dual's own would have, and is looked after like one.

mod overlay;
mod process;
mod project;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bollard::models::{ContainerSummary, VolumeCreateRequest};
use serde_json::json;

use self::overlay::ServiceOverlay;
use self::process::Process;
use self::project::{PARTIAL_HASH, Project};
use super::labels::{ID_LABEL, ONE_OFF, PROJECT, SERVICE, SPEC_LABEL};
use super::{Docker, image, platform};
use crate::common::model::backend::Backend;
use crate::common::model::dev_container::Compose;
use crate::common::model::mount::MountRequest;
use crate::common::model::mount::Source;
use crate::common::model::record::Record;
use crate::common::model::remote_user::RemoteUser;
use crate::common::model::report;
use crate::common::model::settings::{Limits, Settings};
use crate::common::model::spec::ContainerSpec;
use crate::host::compose::role::Mode;
use crate::host::compose::{self, Model, Overlay};
use crate::host::engine::EngineRequest;
use crate::host::state::Stored;
use crate::host::state::store::Store;
use crate::host::target::account::Account;
use crate::host::target::{Container, Image, Result, State, Target, TargetError, bundle};

/// The label by which dual finds the service's built image, whose name only compose knows.
const BUILT_FOR: &str = "dual.built-for";

const SERVICES: Stored = Stored {
    says: "what the dev container's other services were made from",
    without_it: "dual then leaves them as they are, until `dual up --rebuild`",
};
const OVERLAY: Stored = Stored {
    says: "what dual adds to the dev container's compose files",
    without_it: "`dual up --rebuild` then writes it again",
};

pub struct Service<'a> {
    pub docker: Docker<'a>,
    pub compose: &'a Compose,
}

impl Target for Service<'_> {
    fn observe(&self) -> Result<Option<Container>> {
        self.docker.observe()
    }

    fn is_busy(&self, container: &Container) -> Result<bool> {
        self.docker.is_busy(container)
    }

    fn fetch_image(&self, rebuilds: bool) -> Result<Image> {
        let (engine, subject) = (&self.docker.engine, self.docker.subject);
        self.refuse_an_editors_container()?;
        let model = self.project().model(None)?;
        if !rebuilds {
            self.refuse_to_replace_others(&model)?;
        }
        let service = self.own_service(&model)?;
        self.check_before_replacing(self.backend(mounts_of(service)))?;
        let features = self.docker.image_with_features(rebuilds)?;
        let builds_service = features.is_none() && service.is_built();
        if rebuilds || !builds_service || self.built_image()?.is_none() {
            self.build(&model, builds_service)?;
        }
        let image = match features {
            Some(image) => image,
            None if builds_service => {
                let name =
                    self.built_image()?.ok_or_else(|| self.failure("leave the service's image in the engine"))?;
                self.docker
                    .found_image(name.clone(), image::checked(engine, &name, subject.settings.platform.as_deref())?)?
            }
            None => {
                let (name, written) = (service.text("image").unwrap_or_default(), service.text("platform"));
                let wanted =
                    subject.settings.platform.clone().or(written.map(String::from)).or(platform::wanted(subject));
                self.docker.found_image(name.into(), image::fetch(engine, name, wanted.as_deref())?)?
            }
        };
        self.for_service(image, &model)
    }

    fn snapshot(&self, container: &Container) -> Result<Image> {
        self.check_before_replacing(container.spec.backend.clone())?;
        let image = self.docker.snapshot(container)?;
        let init = if container.spec.init.is_some() { image.init.clone() } else { None };
        let found = image::inspect(&self.docker.engine, &container.image_id)?.unwrap_or_default();
        let needs_own_pids = self.needs_own_pids(self.own_service(&self.project().model(None)?)?, &found);
        let process_tools = if needs_own_pids { None } else { image.process_tools.clone() };
        Ok(Image { init, process_tools, ..image })
    }

    fn remote_user(&self, image: &Image, settings: &Settings) -> Result<Option<RemoteUser>> {
        self.docker.remote_user(image, settings)
    }

    fn create(&self, image: &Image, spec: &ContainerSpec, account: &Account, settings: &Settings) -> Result<String> {
        let (engine, subject, project) = (&self.docker.engine, self.docker.subject, self.project());
        let request = self.docker.request(image, spec, account, settings)?;
        let (model, known_volumes) = (project.model(None)?, self.volumes()?);
        for target in &settings.volumes {
            let name = Some(subject.dir.volume_name(target));
            let volume = VolumeCreateRequest { name, labels: Some(request.labels()), ..Default::default() };
            engine.create_volume(&volume)?;
        }
        let is_duals = spec.snapshot_of.is_some() || image.name == subject.dir.id;
        let found = image::inspect(engine, &image.name)?.unwrap_or_default();
        let written = self.own_service(&model)?;
        let mut overlay =
            ServiceOverlay { request: &request, compose: self.compose, model: &model, written, image: &found }
                .build()?;
        if is_duals {
            let service = overlay.service(&self.compose.service);
            service["image"] = format!("{}:service", subject.dir.id).into();
            service["pull_policy"] = "never".into();
        }
        let file = project.save("service", &overlay)?;
        if is_duals {
            // Compose is asked for the name, because a built service's image may get the workspace's suffix.
            let model = project.model(Some(&file))?;
            image::tag(engine, &image.name, self.own_service(&model)?.text("image").unwrap_or_default())?;
        }
        let verb: &[&str] =
            if image.is_rebuilt { &["up", "--no-start"] } else { &["up", "--no-start", "--no-recreate"] };
        project.run(Mode::Run, Some(&file), verb, &self.services())?;

        self.made_from().write(&project.hashes(&model)?)?;

        let labels = [format!("{ID_LABEL}={}", subject.dir.id), SPEC_LABEL.into()];
        let is_new = |found: &ContainerSummary| {
            found.labels.as_ref().is_some_and(|labels| labels.get(SERVICE) == Some(&self.compose.service))
        };
        let made = self
            .containers(&labels)?
            .into_iter()
            .find(is_new)
            .ok_or_else(|| self.failure("make the service's container"))?;
        let id = made.id.clone().unwrap_or_default();
        let rename = EngineRequest::new("name the container", "POST", &format!("/containers/{id}/rename"));
        engine.call(rename.query("name", &subject.dir.id))?;
        if *written.get("read_only") != true {
            request.upload_account_files(&id, &self.callers_volumes(&made, spec, &model, &known_volumes))?;
        }
        Ok(id)
    }

    fn set_limits(&self, id: &str, is_in_use: bool) -> Result<Limits> {
        self.docker.set_limits(id, is_in_use)
    }

    fn start(&self, id: &str) -> Result<()> {
        bundle::repair(self.docker.subject.home)?;
        self.docker.engine.leave_stack(id)?;
        self.start_all()?;
        if self.docker.engine.runs(id)? { Ok(()) } else { Err(TargetError::ServiceEnded(self.compose.service.clone())) }
    }

    fn start_companions(&self) -> Result<()> {
        let subject = self.docker.subject;
        let is_current =
            |found: &Container| found.state == State::Running && found.spec.fingerprint == subject.fingerprint;
        if self.observe()?.filter(is_current).is_none() || self.all_run()? { Ok(()) } else { self.start_all() }
    }

    fn start_services(&self, names: &[String]) -> Result<()> {
        let project = self.project();
        let file = project.file("service");
        let is_there = Store::<serde_json::Value>::new(file.clone(), OVERLAY).read()?.is_some();
        project.run(Mode::Run, is_there.then_some(&file), &["up", "--detach", "--no-recreate"], names)
    }

    fn unpause(&self, id: &str) -> Result<()> {
        self.docker.unpause(id)
    }

    fn remove(&self, container: &Container) -> Result<()> {
        self.docker.remove(container)
    }

    fn remove_volume(&self, name: &str) -> Result<()> {
        self.docker.remove_volume(name)
    }

    fn discard_image(&self, replaced: &Container) {
        image::remove_if_unnamed(&self.docker.engine, &replaced.image_id, &replaced.spec);
    }

    fn place_supervisor(&self, container: Container) -> Result<Record> {
        self.docker.place_supervisor(container)
    }
}

impl Service<'_> {
    fn project(&self) -> Project<'_> {
        Project { engine: &self.docker.engine, subject: self.docker.subject, compose: self.compose }
    }

    /// The hash of each service's definition at the time when dual made the stack.
    fn made_from(&self) -> Store<BTreeMap<String, String>> {
        Store::new(self.docker.subject.dir.services_file(), SERVICES)
    }

    /// The service in which commands run.
    fn own_service<'m>(&self, model: &'m Model) -> Result<compose::Service<'m>> {
        model.service(&self.compose.service).ok_or_else(|| TargetError::Compose {
            action: format!("find the service `{}`", self.compose.service),
            said: "its profile may be off".into(),
        })
    }

    fn failure(&self, action: &str) -> TargetError {
        TargetError::Compose { action: action.into(), said: String::new() }
    }

    /// The services to start. An empty list means all of them.
    fn services(&self) -> Vec<String> {
        let mut services = self.compose.run_services.clone();
        if !services.is_empty() && !services.contains(&self.compose.service) {
            services.push(self.compose.service.clone());
        }
        services
    }

    /// Whether every wanted service runs. Asking the engine saves a call of compose, which takes a second.
    fn all_run(&self) -> Result<bool> {
        let label = |found: &ContainerSummary, name: &str| found.labels.as_ref()?.get(name).cloned();
        let own = self.containers(&[format!("{ID_LABEL}={}", self.docker.subject.dir.id)])?;
        let Some(project) = own.iter().find_map(|found| label(found, PROJECT)) else { return Ok(false) };
        let all = self.containers(&[format!("{PROJECT}={project}")])?;
        let runs = |found: &ContainerSummary| found.state.is_some_and(|state| state.as_ref() == "running");
        let is_there = |service: &String| all.iter().any(|found| label(found, SERVICE).as_ref() == Some(service));
        let is_wanted = |service: &&String| self.services().is_empty() || self.services().contains(service);
        Ok(all.iter().all(runs)
            && self.compose.summary.iter().map(|(service, _)| service).filter(is_wanted).all(is_there))
    }

    fn start_all(&self) -> Result<()> {
        self.start_services(&self.services())
    }

    fn build(&self, model: &Model, builds_service: bool) -> Result<()> {
        let (project, own, wanted) = (self.project(), &self.compose.service, self.services());
        let mut built: Vec<String> =
            model.services().filter(|(_, service)| service.is_built()).map(|(key, _)| key.into()).collect();
        built.retain(|key| if key == own { builds_service } else { wanted.is_empty() || wanted.contains(key) });
        if built.is_empty() {
            return Ok(());
        }
        let mut overlay = Overlay::default();
        overlay.service(own)["build"]["labels"][BUILT_FOR] = self.build_label().into();
        if let Some(platform) = &self.docker.subject.settings.platform {
            overlay.service(own)["platform"] = platform.as_str().into();
        }
        let file = if builds_service { Some(project.save("build", &overlay)?) } else { None };
        report::note(format!("building {} with compose", built.join(", ")));
        project.run(Mode::Run, file.as_deref(), &["build"], &built)
    }

    fn build_label(&self) -> String {
        format!("{}-{:.16}", self.docker.subject.dir.id, self.docker.subject.fingerprint)
    }

    /// The name of the service's built image. Snapshots inherit the label, so the names that dual gives those are skipped.
    fn built_image(&self) -> Result<Option<String>> {
        let (engine, ours) = (&self.docker.engine, format!("{}:", self.docker.subject.dir.id));
        let names = image::names_with_label(engine, format!("{BUILT_FOR}={}", self.build_label()))?;
        Ok(names.into_iter().find(|name| !name.contains(&ours)))
    }

    /// The supervisor takes the place of a command that only keeps the container alive.
    fn for_service(&self, image: Image, model: &Model) -> Result<Image> {
        let service = self.own_service(model)?;
        let found = image::inspect(&self.docker.engine, &image.name)?.unwrap_or_default();
        let is_replaced = self.compose.overrides_command || Process::of(service, &found).only_waits();
        let process_tools = if self.needs_own_pids(service, &found) { None } else { image.process_tools };
        let init = if is_replaced { image.init } else { None };
        Ok(Image {
            init,
            process_tools,
            backend: self.backend(mounts_of(service)),
            service_user: service.list("user").pop(),
            is_read_only: *service.get("read_only") == true,
            ..image
        })
    }

    /// An init system must be PID 1. Under Podman, only a supervisor that is the entrypoint can say which of the engine's
    /// processes are the container's.
    fn needs_own_pids(&self, service: compose::Service<'_>, image: &image::ImageDetails) -> bool {
        let (process, is_podman) = (Process::of(service, image), self.docker.engine.client.is_podman());
        !self.compose.overrides_command && (process.is_an_init() || is_podman && !process.only_waits())
    }

    fn backend(&self, mounts: Vec<MountRequest>) -> Backend {
        Backend::Service { name: self.compose.service.clone(), mounts }
    }

    /// If a sibling keeps the stack from starting, that must be known before the old container is removed.
    fn check_before_replacing(&self, backend: Backend) -> Result<()> {
        if self.observe()?.is_none() {
            return Ok(());
        }
        let (project, workspace) = (self.project(), self.docker.subject.root.into());
        let spec = json!(ContainerSpec { workspace, backend, ..ContainerSpec::default() }).to_string();
        let mut overlay = Overlay::default();
        overlay.service(&self.compose.service)["labels"][SPEC_LABEL] = spec.into();
        project.run(Mode::Check, Some(&project.save("check", &overlay)?), &["up"], &self.services())
    }

    /// Fails if compose would have to replace a container that may hold data, which only `dual up --rebuild` may do. That
    /// is the service's container if someone else made it, or another service's if its definition has changed.
    fn refuse_to_replace_others(&self, model: &Model) -> Result<()> {
        let dir = self.docker.subject.dir;
        let made_from = self.made_from().read()?.unwrap_or_default();
        let ids = self.project().container_ids()?;
        if ids.is_empty() {
            return Ok(());
        }
        let now = self.project().hashes(model)?;
        let has_changed = |(old, new): (&String, &String)| {
            old != new && old.starts_with(PARTIAL_HASH) == new.starts_with(PARTIAL_HASH)
        };
        for found in self.containers(&[SERVICE.into()])? {
            let (labels, id) = (found.labels.unwrap_or_default(), found.id.unwrap_or_default());
            let (service, is_one_off) = (&labels[SERVICE], labels.get(ONE_OFF).is_some_and(|it| it == "True"));
            let is_in_the_way = if *service == self.compose.service {
                labels.get(ID_LABEL) != Some(&dir.id)
            } else {
                made_from.get(service).zip(now.get(service)).is_some_and(has_changed)
            };
            if is_in_the_way && !is_one_off && ids.contains(&id) {
                let name = found.names.into_iter().flatten().next().unwrap_or(id);
                return Err(TargetError::WouldReplace(name.trim_start_matches('/').into()));
            }
        }
        Ok(())
    }

    /// Fails if an editor has made a container for the service, because compose would replace it without asking.
    fn refuse_an_editors_container(&self) -> Result<()> {
        let labels = [
            format!("devcontainer.local_folder={}", self.docker.subject.root.display()),
            format!("{SERVICE}={}", self.compose.service),
        ];
        let theirs = if self.project().own_name().is_some() { Vec::new() } else { self.containers(&labels)? };
        match theirs.into_iter().flat_map(|found| found.names.unwrap_or_default()).next() {
            Some(name) => Err(TargetError::EditorsContainer(name.trim_start_matches('/').into())),
            None => Ok(()),
        }
    }

    /// The mount points of the new volumes that the caller should own: commands write to them, and no service's program does.
    fn callers_volumes(
        &self,
        made: &ContainerSummary,
        spec: &ContainerSpec,
        model: &Model,
        known: &[String],
    ) -> Vec<PathBuf> {
        let settings = self.docker.subject.settings;
        let volumes = made.mounts.iter().flatten().filter(|mount| mount.rw != Some(false));
        let new =
            volumes.filter(|mount| mount.name.as_ref().is_some_and(|name| !name.is_empty() && !known.contains(name)));
        let is_callers = |target: &PathBuf| {
            let is_asked_for =
                settings.volumes.contains(target) || settings.mounts.iter().any(|mount| mount.target == *target);
            let is_shared = spec.mount_at(target).is_some_and(|mount| is_shared(model, &mount.source));
            !is_shared && (is_asked_for || spec.init.is_some() || target.starts_with(&spec.workspace))
        };
        new.filter_map(|mount| mount.destination.as_ref().map(PathBuf::from)).filter(is_callers).collect()
    }

    fn containers(&self, labels: &[String]) -> Result<Vec<ContainerSummary>> {
        self.docker.engine.containers_with(labels)
    }

    fn volumes(&self) -> Result<Vec<String>> {
        Ok(self.docker.engine.volumes_with(&[])?.into_iter().map(|volume| volume.name).collect())
    }
}

/// A volume goes by its key in the compose files.
fn mounts_of(service: compose::Service<'_>) -> Vec<MountRequest> {
    service.mounts().filter_map(|mount| mount.to_request()).collect()
}

/// Whether more than one service mounts the source.
fn is_shared(model: &Model, source: &Source) -> bool {
    model.services().filter(|(_, service)| mounts_of(*service).iter().any(|mount| mount.source == *source)).count() > 1
}
