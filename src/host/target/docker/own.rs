//! A container that dual makes for the workspace.

use std::path::PathBuf;

use super::archive::Archive;
use super::{
    Engine, container, create, features, host_image, image, limits, platform, run_options, shares, supervisor,
};
use crate::common::model::backend::Backend;
use crate::common::model::dev_container::METADATA_LABEL;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::remote_user::RemoteUser;
use crate::common::model::settings::{Limits, Settings, Source};
use crate::common::model::spec::ContainerSpec;
use crate::host::engine::EngineRequest;
use crate::host::target::account::Account;
use crate::host::target::bundle::{self, Bundle, build_id};
use crate::host::target::{Container, Image, Result, Subject, Target, TargetError, machine};

pub struct Docker<'a> {
    pub engine: Engine,
    pub subject: Subject<'a>,
}

impl Target for Docker<'_> {
    fn observe(&self) -> Result<Option<Container>> {
        let found = self.engine.inspect(&self.subject.dir.id)?;
        found.map(|found| container::own_spec(&found).map(|spec| container::read(found, spec))).transpose()
    }

    fn is_busy(&self, container: &Container) -> Result<bool> {
        Ok(!self.engine.commands(&container.id, container.spec.has_own_process())?.is_empty())
    }

    fn fetch_image(&self, rebuilds: bool) -> Result<Image> {
        let (engine, platform) = (&self.engine, platform::wanted(self.subject));
        if let Some(image) = self.image_with_features(rebuilds)? {
            return Ok(Image { platform, ..image });
        }
        let (name, found) = match &self.subject.settings.source {
            Source::Build(build) => {
                let name = image::build(engine, self.subject, build, rebuilds)?;
                (name.clone(), image::checked(engine, &name, platform.as_deref())?)
            }
            Source::Image(name) => {
                let name = image::own_name(engine, self.subject, name)?;
                (name.clone(), image::fetch(engine, &name, platform.as_deref())?)
            }
            _ => return self.host_image(),
        };
        Ok(Image { platform, ..self.found_image(name, found)? })
    }

    fn snapshot(&self, container: &Container) -> Result<Image> {
        let name = image::commit(&self.engine, &container.id)?;
        let volumes = image::inspect(&self.engine, &name)?.unwrap_or_default().volumes;
        Ok(Image {
            metadata: container.spec.metadata.clone(),
            ..self.image(name, container.spec.backend.clone(), volumes)?
        })
    }

    fn remote_user(&self, image: &Image, settings: &Settings) -> Result<Option<RemoteUser>> {
        if settings.dev_container.is_none() || image.is_read_only {
            return Ok(None);
        }
        self.find_remote_user(image, settings)
    }

    fn create(&self, image: &Image, spec: &ContainerSpec, account: &Account, settings: &Settings) -> Result<String> {
        self.request(image, spec, account, settings)?.create()
    }

    fn set_limits(&self, id: &str, is_in_use: bool) -> Result<Limits> {
        limits::set(&self.engine, self.subject, id, is_in_use)
    }

    fn start(&self, id: &str) -> Result<()> {
        // The container's entrypoint is the supervisor's file, which may have been damaged while it was stopped.
        bundle::repair(self.subject.home)?;
        create::named_network::check_aliases(&self.engine, self.subject, id)?;
        self.engine.leave_stack(id)?;
        Ok(self.engine.call(EngineRequest::new("start the container", "POST", &format!("/containers/{id}/start")))?)
    }

    fn unpause(&self, id: &str) -> Result<()> {
        let path = format!("/containers/{id}/unpause");
        match self.engine.call(EngineRequest::new("unpause the container", "POST", &path)) {
            // Whoever paused it has just resumed it.
            Err(_) if self.engine.runs(id)? => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn remove(&self, container: &Container) -> Result<()> {
        create::named_volumes::keep_those_of(&self.engine, self.subject, &container.spec)?;
        self.engine.remove_container(&container.id)?;
        super::mount_points::release(&container.spec.mounts);
        Ok(())
    }

    fn remove_volume(&self, name: &str) -> Result<()> {
        self.engine.remove_volume(name)
    }

    fn discard_image(&self, replaced: &Container) {
        let is_built = self.subject.settings.dev_container.as_ref().is_some_and(|dev| !dev.features.is_empty());
        if replaced.spec.snapshot_of.is_some() || is_built || matches!(self.subject.settings.source, Source::Build(_)) {
            image::remove_if_unnamed(&self.engine, &replaced.image_id, &replaced.spec);
        }
    }

    fn place_supervisor(&self, container: Container) -> Result<Record> {
        let Subject { home, dir, .. } = self.subject;
        let bundle = Bundle::for_engine(home, &container.spec.architecture);
        if container.spec.files.is_synced() {
            return self.place_in_copy(container, &bundle.map_err(TargetError::NoSupervisor)?);
        }
        let transport = supervisor::best_transport(&self.engine, container.spec.is_local, false, &bundle);
        let mut record = container::record(container, transport);
        if self.subject.settings.dev_container.is_some() {
            record.published_ports = self.engine.published_ports(&record.id)?;
        }
        if record.spec.has_own_process() {
            record.user = Some(Account::ids(self.engine.facts()?.users));
        }
        if let Ok(bundle) = &bundle {
            bundle.install(home)?;
            if matches!(record.transport, TransportChoice::Direct { .. }) {
                supervisor::await_listener(&self.engine, &mut record, dir, bundle)?;
            }
        }
        if record.shares_network {
            let is_same = supervisor::is_in_our_network(&self.engine, &record, dir);
            record.shares_network = machine::has_our_network(record.spec.is_local, is_same);
        }
        match dir.record().filter(|last| last.id == record.id && last.build == record.build) {
            _ if record.spec.is_local => {}
            Some(last) => {
                (record.engine_directories, record.spare_tmpdir) = (last.engine_directories, last.spare_tmpdir)
            }
            None => {
                record.engine_directories = shares::unshared_directories(&self.engine, &record);
                if let Ok(bundle) = &bundle {
                    record.spare_tmpdir = shares::spare_tmpdir(&self.engine, &record, bundle)?;
                }
            }
        }
        Ok(record)
    }
}

impl Docker<'_> {
    /// For a container with synced files. It cannot mount the supervisor, so each new build of dual uploads its own.
    fn place_in_copy(&self, container: Container, bundle: &Bundle) -> Result<Record> {
        let was_placed =
            self.subject.dir.record().is_some_and(|last| last.id == container.id && last.build == build_id());
        if !was_placed && container.spec.init.as_ref() != Some(&bundle.id) {
            let mut archive = Archive::new();
            archive.bundle(bundle)?;
            self.engine.upload(&container.id, archive)?;
        }
        let why = "the engine does not see this machine's files".into();
        let record = container::record(container, TransportChoice::Stream { supervisor: bundle.command(), why });
        Ok(Record { shares_network: false, ..record })
    }

    pub(super) fn request<'a>(
        &'a self,
        image: &'a Image,
        spec: &'a ContainerSpec,
        account: &'a Account,
        settings: &'a Settings,
    ) -> Result<create::NewContainer<'a>> {
        let (engine, subject) = (&self.engine, self.subject);
        Ok(create::NewContainer { engine, subject, settings, facts: engine.facts()?, image, spec, account })
    }

    /// `None` if devcontainer.json has no features. It first checks that the file's other options can be applied.
    pub(super) fn image_with_features(&self, rebuilds: bool) -> Result<Option<Image>> {
        let (engine, subject) = (&self.engine, self.subject);
        let Some(dev) = &subject.settings.dev_container else { return Ok(None) };
        run_options::check(dev, engine.facts()?, subject.invocation)?;
        if dev.features.is_empty() {
            return Ok(None);
        }
        let name = features::build(engine, subject, dev, rebuilds)?;
        let image =
            self.found_image(name.clone(), image::checked(engine, &name, platform::wanted(subject).as_deref())?)?;
        Ok(Some(Image { metadata: features::without_own_entry(&image.metadata), ..image }))
    }

    pub(super) fn found_image(&self, name: String, mut found: image::ImageDetails) -> Result<Image> {
        let metadata = found.labels.remove(METADATA_LABEL).unwrap_or_default();
        Ok(Image { metadata, ..self.image(name, Backend::Own, found.volumes)? })
    }

    fn host_image(&self) -> Result<Image> {
        if !self.engine.facts()?.is_local {
            return Err(TargetError::HostImageElsewhere);
        }
        let name = host_image::name()?;
        if image::inspect(&self.engine, &name)?.is_none() {
            host_image::import(&self.engine)?;
        }
        self.image(name, Backend::HostImage, Vec::new())
    }

    fn image(&self, name: String, backend: Backend, volumes: Vec<PathBuf>) -> Result<Image> {
        let facts = self.engine.facts()?;
        let bundle = Bundle::for_engine(self.subject.home, &facts.architecture).ok();
        if let Some(bundle) = &bundle {
            bundle.install(self.subject.home)?;
        }
        let init = bundle.map(|bundle| bundle.id);
        Ok(Image {
            name,
            backend,
            volumes,
            users: facts.users,
            is_local: facts.is_local,
            engine_data: facts.data_directory.clone(),
            architecture: facts.architecture.clone(),
            process_tools: if facts.can_share_pids { init.clone() } else { None },
            init,
            ..Image::default()
        })
    }
}
