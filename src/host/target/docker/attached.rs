//! `container = "name"`: someone else's container. dual adds its supervisor's files, and never
//! starts, stops or removes it.

use bollard::models::MountPoint;

use super::archive::Archive;
use super::facts::Facts;
use super::{Engine, container, supervisor};
use crate::common::model::backend::Backend;
use crate::common::model::mount::{Mount, Purpose, Source};
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::settings::Settings;
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::RUNTIME;
use crate::host::target::account::{Account, Users};
use crate::host::target::bundle::Bundle;
use crate::host::target::{Container, Image, Result, State, Subject, Target, TargetError, machine};

pub struct Attached<'a> {
    pub engine: Engine,
    pub subject: Subject<'a>,
    pub name: &'a str,
}

impl Attached<'_> {
    /// Every step that would make, start or remove the container fails, because those are for its owner to do.
    fn refuse<T>(&self) -> Result<T> {
        Err(TargetError::AttachedNotRunning(self.name.into()))
    }
}

impl Target for Attached<'_> {
    fn observe(&self) -> Result<Option<Container>> {
        let absent = || TargetError::AttachedAbsent { name: self.name.into(), address: self.engine.address().into() };
        let found = self.engine.inspect(self.name)?.ok_or_else(absent)?;
        let spec = ContainerSpec {
            workspace: self.subject.root.into(),
            fingerprint: self.subject.fingerprint.into(),
            backend: Backend::Attached,
            mounts: found.mounts.iter().flatten().filter_map(host_mount).collect(),
            architecture: self.engine.facts()?.architecture.clone(),
            ..ContainerSpec::default()
        };
        let container = container::read(found, spec);
        if container.state == State::Running { Ok(Some(container)) } else { self.refuse() }
    }

    fn is_busy(&self, _: &Container) -> Result<bool> {
        Ok(true)
    }

    fn fetch_image(&self, _: bool) -> Result<Image> {
        self.refuse()
    }

    fn snapshot(&self, _: &Container) -> Result<Image> {
        self.refuse()
    }

    fn create(&self, _: &Image, _: &ContainerSpec, _: &Account, _: &Settings) -> Result<String> {
        self.refuse()
    }

    fn start(&self, _: &str) -> Result<()> {
        self.refuse()
    }

    fn unpause(&self, _: &str) -> Result<()> {
        self.refuse()
    }

    fn remove(&self, _: &Container) -> Result<()> {
        self.refuse()
    }

    fn discard_image(&self, _: &Container) {}

    fn place_supervisor(&self, container: Container) -> Result<Record> {
        place_supervisor(&self.engine, self.subject, container)
    }
}

fn place_supervisor(engine: &Engine, workspace: Subject<'_>, container: Container) -> Result<Record> {
    let facts = engine.facts()?;
    let (caller, user) = user(&container, facts);
    let mut record = container::record(container, TransportChoice::Plain { why: String::new() });
    record.shares_network &= machine::has_our_network(facts.is_local, None);
    record.published_ports = engine.published_ports(&record.id)?;
    record.user = caller.map(|(uid, gid)| format!("{uid}:{gid}"));

    let passwd = engine.download_text(&record.id, "/etc/passwd")?;
    let mut entries = passwd.lines().map(|line| line.split(':').collect::<Vec<&str>>());
    let own_home = entries
        .find(|fields| fields.len() > 5 && (fields[0] == user || fields[2] == user))
        .map(|fields| fields[5].to_string());
    let spare_home = format!("{RUNTIME}/home-{user}");
    // A broker runs from the files. An upload would replace them under a command that is about to run them too.
    let is_in_use = workspace.dir.broker_socket(&record.build).exists()
        && workspace.dir.record().is_some_and(|last| last.id == record.id && last.build == record.build);
    let placed = Bundle::for_engine(workspace.home, &facts.architecture).and_then(|bundle| {
        if is_in_use {
            return Ok(bundle);
        }
        let uploaded = pack(&bundle, &spare_home, caller.unwrap_or_default())
            .and_then(|archive| engine.upload(&record.id, archive));
        uploaded.map(|()| bundle).map_err(|error| error.to_string())
    });
    let home = match (own_home, &placed) {
        (Some(home), _) if caller.is_none_or(|(uid, _)| uid == 0) || home.starts_with("/home/") => home,
        (_, Ok(_)) => spare_home,
        (_, Err(_)) => "/tmp".into(),
    };
    // The last entry for a name wins. The image's HOME may win only if commands run as the image's user.
    let place = if caller.is_some() { record.environment.len() } else { 0 };
    record.environment.insert(place, format!("HOME={home}"));
    record.transport = supervisor::best_transport(engine, facts.is_local, true, &placed);
    Ok(record)
}

fn pack(bundle: &Bundle, spare_home: &str, owner: (u32, u32)) -> Result<Archive> {
    let mut archive = Archive::new();
    archive.directory(RUNTIME, 0o755, (0, 0))?;
    archive.bundle(bundle)?;
    archive.directory(spare_home, 0o777, owner)?;
    Ok(archive)
}

/// Returns the caller's ids if commands should run with those, and the name or number of the user that commands run as.
/// A container that names no user would run them as root, and leave root's files in the workspace.
fn user(container: &Container, facts: &Facts) -> (Option<(u32, u32)>, String) {
    let own = container.user.as_deref().and_then(|user| user.split(':').next());
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    match own.filter(|own| !own.is_empty()) {
        Some(own) => (None, own.into()),
        None if facts.is_local && facts.users == Users::Same => (Some((uid, gid)), uid.to_string()),
        None => (None, "0".into()),
    }
}

fn host_mount(mount: &MountPoint) -> Option<Mount> {
    if mount.typ.as_deref() != Some("bind") {
        return None;
    }
    let source = mount.source.as_deref()?;
    // Docker Desktop reports the path in its virtual machine.
    let source = std::path::Path::new(source.strip_prefix("/host_mnt").unwrap_or(source));
    Some(Mount {
        source: Source::Host(source.canonicalize().unwrap_or_else(|_| source.into())),
        target: mount.destination.as_ref()?.into(),
        read_only: mount.rw == Some(false),
        purpose: Purpose::Required,
        identity: None,
    })
}
