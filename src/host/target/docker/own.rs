//! A container that dual makes for the workspace.

use std::path::PathBuf;

use super::inventory::Volumes;
use super::{Engine, container, create, host_image, image, platform, shares, supervisor};
use crate::common::model::record::{ContainerSpec, Kind, Record, TransportChoice};
use crate::common::model::settings::Source;
use crate::host::target::account::Account;
use crate::host::target::bundle::Bundle;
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
        Ok(!self.engine.commands(&container.id, false)?.is_empty())
    }

    fn fetch_image(&self, rebuilds: bool) -> Result<Image> {
        let (engine, platform) = (&self.engine, platform::wanted(self.subject));
        let (name, found) = match &self.subject.settings.source {
            Source::Build(build) => {
                let name = image::build(engine, self.subject, build, rebuilds)?;
                (name.clone(), image::checked(engine, &name, platform.as_deref())?)
            }
            Source::Image(name) => (name.clone(), image::fetch(engine, name, platform.as_deref())?),
            _ => return self.host_image(),
        };
        Ok(Image { platform, ..self.image(name, Kind::Image, found.volumes)? })
    }

    fn snapshot(&self, container: &Container) -> Result<Image> {
        let name = image::commit(&self.engine, &container.id)?;
        let volumes = image::inspect(&self.engine, &name)?.unwrap_or_default().volumes;
        self.image(name, container.spec.kind, volumes)
    }

    fn create(&self, image: &Image, spec: &ContainerSpec, account: &Account) -> Result<String> {
        create::Request {
            engine: &self.engine,
            subject: self.subject,
            facts: self.engine.facts()?,
            image,
            spec,
            account,
        }
        .send()
    }

    fn start(&self, id: &str) -> Result<()> {
        self.engine.call("start the container", self.engine.docker.start_container(id, None))
    }

    fn unpause(&self, id: &str) -> Result<()> {
        self.engine.call("unpause the container", self.engine.docker.unpause_container(id))
    }

    fn remove(&self, container: &Container) -> Result<()> {
        self.engine.remove_container(&container.id, Volumes::Keep)
    }

    fn discard_image(&self, replaced: &Container) {
        if replaced.spec.snapshot_of.is_some() || matches!(self.subject.settings.source, Source::Build(_)) {
            image::remove_if_unnamed(&self.engine, &replaced.image_id, &replaced.spec);
        }
    }

    fn place_supervisor(&self, container: Container) -> Result<Record> {
        let Subject { home, dir, .. } = self.subject;
        let bundle = Bundle::for_engine(home, &container.spec.architecture);
        let transport = supervisor::best_transport(&self.engine, container.spec.is_local, false, &bundle);
        let mut record = container::record(container, transport);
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
            Some(last) => (record.engines_own, record.spare_tmpdir) = (last.engines_own, last.spare_tmpdir),
            None => {
                record.engines_own = shares::engines_own(&self.engine, &record);
                if let Ok(bundle) = &bundle {
                    record.spare_tmpdir = shares::spare_tmpdir(&self.engine, &record, bundle)?;
                }
            }
        }
        Ok(record)
    }
}

impl Docker<'_> {
    fn host_image(&self) -> Result<Image> {
        if !self.engine.facts()?.is_local {
            return Err(TargetError::HostImageElsewhere);
        }
        let name = host_image::name()?;
        if image::inspect(&self.engine, &name)?.is_none() {
            host_image::import(&self.engine)?;
        }
        self.image(name, Kind::HostImage, Vec::new())
    }

    fn image(&self, name: String, kind: Kind, volumes: Vec<PathBuf>) -> Result<Image> {
        let facts = self.engine.facts()?;
        let bundle = Bundle::for_engine(self.subject.home, &facts.architecture).ok();
        bundle.iter().try_for_each(|bundle| bundle.install(self.subject.home))?;
        let init = bundle.map(|bundle| bundle.id);
        Ok(Image {
            name,
            kind,
            platform: None,
            volumes,
            users: facts.users,
            is_local: facts.is_local,
            architecture: facts.architecture.clone(),
            init,
        })
    }
}
