//! A container that dual makes for the workspace.

use std::io::Write;
use std::path::PathBuf;

use super::inventory::Volumes;
use super::{Engine, container, create, host_image, image, platform, supervisor};
use crate::common::model::record::{ContainerSpec, Kind, Purpose, Record, TransportChoice};
use crate::common::model::settings::Source;
use crate::host::target::account::Account;
use crate::host::target::bundle::Bundle;
use crate::host::target::{Container, Image, Result, Subject, Target, TargetError};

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
        if let Ok(bundle) = bundle {
            bundle.install(home)?;
            if matches!(record.transport, TransportChoice::Direct { .. }) {
                supervisor::await_listener(&self.engine, &mut record, dir, &bundle)?;
            }
        }
        if !record.spec.is_local {
            let last = dir.record().filter(|last| last.id == record.id && last.build == record.build);
            record.engines_own = last.map_or_else(|| self.engines_own(&record), |last| last.engines_own);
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

    /// An engine in a virtual machine mounts its own directory where it has one of that name.
    fn engines_own(&self, record: &Record) -> Vec<PathBuf> {
        let is_unseen = |directory: &&PathBuf| {
            let Ok(mut marker) = tempfile::Builder::new().prefix(".dual-").tempfile_in(directory) else { return false };
            let path = marker.path().to_string_lossy().into_owned();
            marker.write_all(b"shared").is_ok()
                && self.engine.download_text(&record.id, &path).is_ok_and(|text| text.is_empty())
        };
        let ambient = record.spec.mounts.iter().filter(|mount| mount.purpose == Purpose::Ambient);
        ambient.map(|mount| &mount.target).filter(is_unseen).cloned().collect()
    }
}
