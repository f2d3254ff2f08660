//! Finds out what a container's mounts and networks really lead to.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::container::{Container, Endpoint, Mount};
use super::decide::{Resource, Usage};
use crate::common::model::settings::Shared;
use crate::common::model::spec::ContainerSpec;
use crate::host::config::implied::TEMPORARY;
use crate::host::docker::Result;
use crate::host::docker::names::{BUILT_IN_NETWORKS, Use};
use crate::host::docker::owner::{Owner, real_path};
use crate::host::engine::with_tag;
use crate::host::state::claims::{Claim, Kind};
use crate::host::state::git::Repository;
use crate::host::state::user_home;

/// Containers mount these for the sockets, devices and settings in them, and often without `:ro`.
const WITHOUT_DATA: [&str; 8] =
    ["/dev", "/dev/bus/usb", "/dev/dri", "/dev/shm", "/dev/snd", "/etc/localtime", "/etc/timezone", "/tmp/.X11-unix"];

/// What a container runs, without what it uses. `suffix` is that of its workspace: each checkout's build of an image has
/// its own id and its own suffix, and is still the same program.
pub async fn program(owner: &Owner, container: Container<'_>, suffix: &str) -> Result<Usage> {
    let (name, mut images) = (container.image(), Vec::new());
    if !name.is_empty() {
        images.extend(match container.image_id() {
            Some(id) => Some(id.into()),
            None => owner.image_id(name).await?,
        });
        images.push(with_tag(&name.replace(suffix, "")));
    }
    Ok(Usage { service: container.service().map(String::from), images, ..Usage::default() })
}

pub struct Reader<'a> {
    pub owner: &'a Owner,
    /// The directory of the workspace that the container belongs to.
    pub root: &'a Path,
    /// That workspace's suffix, which is empty if it has none.
    pub suffix: String,
    pub claims: &'a [Claim],
    pub shared: &'a Shared,
}

impl Reader<'_> {
    pub async fn read(&self, container: Container<'_>) -> Result<Usage> {
        let mut mounts = container.mounts();
        if container.image_id().is_none() {
            for name in container.volumes_from() {
                let name = self.owner.resolve(Kind::Container, name, Use::Refer).await?;
                let donor = self.owner.inspect(Kind::Container, &name).await?;
                mounts.extend(donor.iter().flat_map(|donor| Container(&donor.details).mounts()));
            }
        }
        if let Some(spec) = container.spec() {
            mounts.retain(|mount| !is_given_by_dual(mount, &spec));
        }
        let mut resources = Vec::new();
        for mount in mounts {
            if mount.source.starts_with('/') {
                resources.extend(self.path(&mount.source));
            } else if !self.shared.has_name(&mount.source) {
                resources.extend(self.behind_volume(&mount).await?);
                resources.push(Resource::Volume { name: mount.source, subpath: mount.subpath });
            }
        }
        for Endpoint { network, names, addresses } in container.networks() {
            if network == "host" {
                resources.push(Resource::HostNetwork);
            } else if !BUILT_IN_NETWORKS.contains(&network) {
                let found = self.owner.inspect(Kind::Network, network).await?;
                let network = found.map_or(network.into(), |found| found.name);
                // A host name matches in any letter case.
                let named = |name: &&str| Resource::Name { network: network.clone(), name: name.to_lowercase() };
                let fixed =
                    |address: &&str| Resource::Address { network: network.clone(), address: address.to_string() };
                resources.extend(names.iter().map(named).chain(addresses.iter().map(fixed)));
            }
        }
        Ok(Usage { ports: container.ports(), resources, ..program(self.owner, container, &self.suffix).await? })
    }

    fn path(&self, written: &str) -> Option<Resource> {
        let (path, repository) = (real_path(written.as_ref()), Repository::around(self.root));
        // git is made for several writers, and every checkout needs the repository.
        let is_gits = repository.as_ref().is_some_and(|found| path.starts_with(&found.common));
        let is_in_checkout = path.starts_with(repository.as_ref().map_or(self.root, |found| &found.top));
        (!is_gits && can_hold_data(written.as_ref())).then_some(Resource::Path { path, is_in_checkout })
    }

    /// The options of a volume's driver can make two volumes lead to the same files.
    async fn behind_volume(&self, mount: &Mount) -> Result<Option<Resource>> {
        let found = self.owner.inspect(Kind::Volume, &mount.source).await?;
        let options: &Value = found.as_ref().map_or(&mount.options, |found| &found.details["Options"]);
        let option = |name: &str| options[name].as_str().unwrap_or_default();
        let (device, mut flags) = (option("device"), option("o").split(','));
        if device.is_empty() || matches!(option("type"), "tmpfs" | "overlay") || flags.clone().any(|flag| flag == "ro")
        {
            return Ok(None);
        }
        if flags.clone().any(|flag| matches!(flag, "bind" | "rbind")) {
            return Ok(self.path(&Path::new(device).join(&mount.subpath).to_string_lossy()));
        }
        let server = flags.find_map(|flag| flag.strip_prefix("addr=")).unwrap_or_default();
        let volume = self.owner.wanted(Kind::Volume, &mount.source, self.claims);
        Ok(Some(Resource::Device { address: format!("{server}{device}"), volume }))
    }
}

/// Whether dual would mount this host path in the workspace's container anyway, or the path holds the workspace.
fn is_given_by_dual(mount: &Mount, spec: &ContainerSpec) -> bool {
    let source = real_path(mount.source.as_ref());
    let mut everywhere = TEMPORARY.map(PathBuf::from).into_iter().chain(user_home().ok());
    mount.source.starts_with('/')
        && (spec.backend.service_mounts().iter().all(|of_files| of_files.target != mount.target)
            || spec.workspace.starts_with(&source)
            || everywhere.any(|path| real_path(&path) == source))
}

fn can_hold_data(path: &Path) -> bool {
    if WITHOUT_DATA.iter().any(|known| path == Path::new(known))
        || path.starts_with("/proc")
        || path.starts_with("/sys")
    {
        return false;
    }
    match path.metadata().map(|found| found.file_type()) {
        Ok(kind) => !kind.is_socket() && !kind.is_char_device() && !kind.is_fifo(),
        // An engine in a virtual machine has sockets that the host lacks.
        Err(_) => path.extension().is_none_or(|ending| ending != "sock"),
    }
}
