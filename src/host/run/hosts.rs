//! Keeps a container's /etc/hosts in step with the host's.

use super::{Result, RunError};
use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::Failure;
use crate::common::model::settings::Settings;
use crate::host::target::hosts::{self, FILE, Hosts};
use crate::host::target::site_of;

/// Gives the container the host's names, and notes in `record.hosts` which version it has.
pub fn update(record: &mut Record, settings: &Settings, invocation: &Invocation) -> Result<()> {
    if hosts::are_current(record) {
        return Ok(());
    }
    let (version, spec) = (hosts::version(), &record.spec);
    let has_own_file = spec.mounts.iter().any(|mount| mount.target.as_os_str() == FILE);
    let hash = match (&spec.fixed_hosts, record.transport.supervisor()) {
        _ if has_own_file || spec.backend == Backend::Attached => String::new(),
        (Some(fixed), _) if *fixed != Hosts::read_fixed()?.hash() => {
            let message = format!("{FILE} has changed, and dual cannot change it in this container");
            return Err(RunError::Refused(
                Failure::new(message).hint("`dual up --rebuild` makes one with the new names"),
            ));
        }
        (None, Some(supervisor)) => {
            let mut wanted = Hosts::read()?;
            // What the workspace's own files say comes first: their host names, and those of the other services.
            let has_network = spec.backend.service().is_some()
                || settings.dev_container.as_ref().is_some_and(|dev| dev.host_config.contains_key("NetworkMode"));
            wanted.0.retain(|(_, name)| !record.host_names.contains(name) && (name.contains('.') || !has_network));
            let had = record.hosts.as_ref().map_or_else(|| Hosts::default().hash(), |(_, hash)| hash.clone());
            if wanted.hash() != had && !site_of(spec).set_hosts(record, supervisor, &wanted.text(), invocation)? {
                let message = format!("cannot give the container the names in {FILE}");
                let hint = format!("if its files are read-only, mount {FILE} into it");
                return Err(RunError::Refused(Failure::new(message).hint(hint)));
            }
            wanted.hash()
        }
        _ => String::new(),
    };
    record.hosts = Some((version, hash));
    Ok(())
}
