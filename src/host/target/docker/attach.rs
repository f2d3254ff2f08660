//! `container = "name"`: someone else's container. dual adds its supervisor's files, and never
//! starts, stops or removes it.

use bollard::models::{ContainerInspectResponse, MountPoint};

use super::Engine;
use super::archive::Archive;
use super::ensure::{best_transport, is_running, new_record};
use super::facts::{Facts, Users};
use crate::common::model::record::{ContainerSpec, Kind, Mount, Purpose, Record, Source, TransportChoice};
use crate::common::model::report::{Failure, Result};
use crate::common::proto::RUNTIME;
use crate::host::config::TrustedWorkspace;
use crate::host::target::bundle::Bundle;

pub fn attach(engine: &Engine, workspace: &TrustedWorkspace, name: &str) -> Result<Record> {
    let container = match engine.inspect(name)? {
        Some(container) if is_running(&container) => container,
        Some(_) => {
            return Err(Failure::new(format!("the container `{name}` is not running"))
                .hint("start it; dual only attaches to it"));
        }
        None => {
            return Err(Failure::new(format!("there is no container `{name}` at {}", engine.address()))
                .hint("start it, or fix `container` in .dual.toml; `docker ps` lists the names"));
        }
    };
    let facts = engine.facts()?;
    let spec = ContainerSpec {
        workspace: workspace.root.clone(),
        fingerprint: workspace.fingerprint.clone(),
        kind: Kind::Attached,
        mounts: container.mounts.iter().flatten().filter_map(host_mount).collect(),
        architecture: facts.architecture.clone(),
        ..ContainerSpec::default()
    };
    let (caller, user) = user(&container, &facts);
    let mut record = new_record(container, TransportChoice::Plain { why: String::new() }, spec, &workspace.dir);
    record.user = caller.map(|(uid, gid)| format!("{uid}:{gid}"));

    let mut archive = Archive::new();
    let passwd = engine.download_text(&record.id, "/etc/passwd")?;
    let mut entries = passwd.lines().map(|line| line.split(':').collect::<Vec<&str>>());
    let own_home = entries
        .find(|fields| fields.len() > 5 && (fields[0] == user || fields[2] == user))
        .map(|fields| fields[5].to_string());
    let spare_home = format!("{RUNTIME}/home-{user}");
    let placed = Bundle::for_engine(&workspace.home, &facts.architecture).and_then(|bundle| {
        let packed =
            bundle.pack(&mut archive).and_then(|()| archive.directory(&spare_home, 0o777, caller.unwrap_or_default()));
        packed.and_then(|()| engine.upload(&record.id, archive)).map_err(|failure| failure.message)?;
        Ok(bundle)
    });
    let home = match (own_home, &placed) {
        (Some(home), _) if caller.is_none_or(|(uid, _)| uid == 0) || home.starts_with("/home/") => home,
        (_, Ok(_)) => spare_home,
        (_, Err(_)) => "/tmp".into(),
    };
    // The image's own HOME is for the image's own user.
    let place = if caller.is_some() { record.environment.len() } else { 0 };
    record.environment.insert(place, format!("HOME={home}"));
    record.transport = best_transport(engine, facts.is_local, true, &placed);
    Ok(record)
}

/// The caller's ids, where commands should run with them, and the name or number that they run as.
/// A container that runs as root by default would leave root's files in the workspace.
fn user(container: &ContainerInspectResponse, facts: &Facts) -> (Option<(u32, u32)>, String) {
    let own =
        container.config.as_ref().and_then(|config| config.user.as_deref()).and_then(|user| user.split(':').next());
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    match own.filter(|own| !own.is_empty()) {
        Some(own) => (None, own.into()),
        None if facts.is_local && facts.users == Users::Same => (Some((uid, gid)), uid.to_string()),
        None => (None, "0".into()),
    }
}

fn host_mount(mount: &MountPoint) -> Option<Mount> {
    let source = mount.source.as_deref().filter(|_| mount.typ.as_deref() == Some("bind"))?;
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
