//! Makes a workspace's container.

pub mod named_network;
pub mod named_volumes;
mod process_tools;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bollard::models::{
    self, ContainerCreateBody, ContainerCreateResponse, HealthConfig, HostConfig, MountType, VolumeCreateRequest,
};

use super::archive::Archive;
use super::facts::Facts;
use super::labels::{DISPOSABLE_LABEL, HOME_LABEL, ID_LABEL, SPEC_LABEL, WORKSPACE_LABEL};
use super::{Engine, hostname, limits, run_options, shares, supervisor};
use crate::common::model::dev_container::Fields;
use crate::common::model::localhost::HostPorts;
use crate::common::model::logs::OrLog;
use crate::common::model::mount::{Mount, Source};
use crate::common::model::settings::{Processes, Settings};
use crate::common::model::spec::ContainerSpec;
use crate::host::engine::{EngineError, EngineRequest};
use crate::host::state::names;
use crate::host::target::account::{Account, Users};
use crate::host::target::bundle::Bundle;
use crate::host::target::hosts::Hosts;
use crate::host::target::{Image, Result, Subject, TargetError, copy};

/// All that decides what the container will be like.
pub struct NewContainer<'a> {
    pub engine: &'a Engine,
    pub subject: Subject<'a>,
    /// The image's metadata is merged into them.
    pub settings: &'a Settings,
    pub facts: &'a Facts,
    pub image: &'a Image,
    pub spec: &'a ContainerSpec,
    pub account: &'a Account,
}

impl NewContainer<'_> {
    /// Returns the container's id.
    pub fn create(&self) -> Result<String> {
        let spec = named_volumes::with_own_names(self.engine, self.subject, self.settings, self.spec)?;
        let settings = named_network::with_own_name(self.engine, self.subject, self.settings)?;
        NewContainer { spec: &spec, settings: &settings, ..*self }.make()
    }

    fn make(&self) -> Result<String> {
        let volumes = self.make_volumes()?;
        let id = self.send_request()?;
        if let Err(error) = self.check_files(&id).and_then(|()| self.upload_account_files(&id, &volumes)) {
            self.engine.remove_container(&id).or_log("remove an unfinished container");
            return Err(error);
        }
        Ok(id)
    }

    /// Fails if the engine's machine has a directory of its own at the workspace's path.
    fn check_files(&self, id: &str) -> Result<()> {
        let is_sure = self.spec.files.is_synced() || self.facts.is_local && self.engine.client.endpoint.is_socket();
        if !is_sure && shares::lacks_workspace(self.engine, self.subject, id) {
            Err(TargetError::OtherFiles)
        } else {
            Ok(())
        }
    }

    /// Returns the mount points of the volumes that the caller should own. A volume that devcontainer.json names and that
    /// exists already keeps its owner, because it may hold another program's data. So does one that the image declares.
    fn make_volumes(&self) -> Result<Vec<PathBuf>> {
        let mut targets = Vec::new();
        for mount in &self.spec.mounts {
            let name = &match &mount.source {
                Source::Volume(name) => name.clone(),
                // The sync would take the files that an earlier container left in the volume for new ones.
                Source::Synced => {
                    let name = self.subject.dir.volume_name(&mount.target);
                    self.engine.remove_volume(&name)?;
                    name
                }
                _ => continue,
            };
            if *name == self.subject.dir.volume_name(&mount.target) {
                let is_disposable = self.settings.volumes.contains(&mount.target);
                let has_mark = |found: models::Volume| found.labels.contains_key(DISPOSABLE_LABEL);
                // Data must not go into a volume that `dual down` removes.
                if !is_disposable && self.engine.volume(name)?.is_some_and(has_mark) {
                    self.engine.remove_volume(name)?;
                }
                let mark = is_disposable.then(|| (DISPOSABLE_LABEL.into(), self.subject.dir.id.clone()));
                // The volume is made first, because Podman drops the labels of a volume that it makes along with a container.
                let options = self.mount(mount)?.volume_options.unwrap_or_default();
                let driver = options.driver_config.unwrap_or_default();
                let request = VolumeCreateRequest {
                    name: Some(name.clone()),
                    labels: Some(options.labels.into_iter().flatten().chain(self.labels()).chain(mark).collect()),
                    driver: driver.name,
                    driver_opts: driver.options,
                    ..Default::default()
                };
                self.engine.create_volume(&request)?;
            } else if self.engine.volume(name)?.is_some() {
                continue;
            }
            let settings = self.settings;
            let has_subpath =
                self.mount_options(mount).get("VolumeOptions").is_some_and(|it| it.get("Subpath").is_some());
            let is_asked_for = self.spec.files.is_synced()
                || settings.volumes.contains(&mount.target)
                || settings.mounts.iter().any(|asked| asked.target == mount.target);
            if is_asked_for && !mount.read_only && !has_subpath {
                targets.push(mount.target.clone());
            }
        }
        Ok(targets)
    }

    fn send_request(&self) -> Result<String> {
        let name = &self.subject.dir.id;
        let mut request = EngineRequest::new("make the container", "POST", "/containers/create").query("name", name);
        if let Some(platform) = &self.image.platform {
            request = request.query("platform", platform);
        }
        match self.engine.json::<ContainerCreateResponse>(request.json(&self.body()?)) {
            Ok(created) => Ok(created.id),
            Err(EngineError::Refused { status: 409, .. }) => Err(TargetError::NameTaken),
            // Podman answers so when the name is taken.
            Err(EngineError::Refused { status: 500, .. }) if self.engine.inspect(name)?.is_some() => {
                Err(TargetError::NameTaken)
            }
            Err(other) => Err(other.into()),
        }
    }

    fn body(&self) -> Result<ContainerCreateBody> {
        let (settings, facts) = (self.settings, self.facts);
        let tools = process_tools::mounts(self.subject.home, self.spec);
        let mounts = self.spec.mounts.iter().chain(&tools);
        let mut body = ContainerCreateBody {
            image: Some(self.image.name.clone()),
            hostname: Some(hostname()),
            user: Some(self.account.user()),
            entrypoint: Some(self.entrypoint()),
            cmd: Some(Vec::new()),
            env: Some(settings.container_env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            working_dir: Some("/".into()),
            stop_signal: Some("SIGTERM".into()),
            // The image's health check is for a program that dual does not run. Podman would try to run `NONE`.
            healthcheck: (!facts.is_podman)
                .then(|| HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            labels: Some(self.container_labels()?),
            host_config: Some(HostConfig {
                mounts: Some(mounts.map(|mount| self.mount(mount)).collect::<Result<_>>()?),
                init: Some(self.image.init.is_none()),
                group_add: Some(self.groups()),
                network_mode: settings.shares_network.then(|| "host".into()),
                pid_mode: self.has_engines_pids().then(|| "host".into()),
                extra_hosts: Some([self.extra_hosts(), self.fixed_hosts()?].concat()),
                sysctls: self
                    .wants_ipv6()
                    .then(|| HashMap::from([("net.ipv6.conf.lo.disable_ipv6".into(), "0".into())])),
                cap_add: self.wants_redirector().then(|| vec!["NET_ADMIN".into()]),
                shm_size: Some(limits::shared_memory(settings.limits)),
                pids_limit: facts.process_limit,
                userns_mode: facts.users.namespace_mode().map(String::from),
                // Relabelling HOME and /tmp instead would break the host.
                security_opt: facts.has_selinux.then(|| vec!["label=disable".into()]),
                ..Default::default()
            }),
            ..Default::default()
        };
        if let Some(dev) = &settings.dev_container {
            run_options::apply(&mut body, dev, facts, self.subject.invocation)?;
        }
        Ok(body)
    }

    /// The caller's groups, and those of a dev container's remote user.
    pub fn groups(&self) -> Vec<String> {
        let of_user = self.spec.remote_user.iter().flat_map(|user| &user.groups);
        let all: BTreeSet<&u32> = self.account.groups.iter().chain(of_user).collect();
        all.into_iter().map(u32::to_string).collect()
    }

    pub fn entrypoint(&self) -> Vec<String> {
        match Bundle::for_engine(self.subject.home, &self.image.architecture) {
            Ok(bundle) => supervisor::listener_command(&bundle),
            Err(_) => vec!["sleep".into(), i32::MAX.to_string()],
        }
    }

    pub fn has_engines_pids(&self) -> bool {
        self.settings.processes == Processes::Host || self.spec.process_tools.is_some()
    }

    /// The redirector needs `NET_ADMIN`.
    pub fn wants_redirector(&self) -> bool {
        self.settings.localhost.host_ports == HostPorts::Auto && !self.settings.shares_network
    }

    /// Docker turns IPv6 off in a container, and servers that bind `::1` then fail.
    pub fn wants_ipv6(&self) -> bool {
        !self.settings.shares_network
            && !self.facts.is_podman
            && (!self.facts.is_local || Path::new("/proc/sys/net/ipv6").exists())
    }

    pub fn extra_hosts(&self) -> Vec<String> {
        let name = names::claim(self.subject.home, self.subject.root, self.settings.localhost.name.as_deref());
        let own_name = name.ok().map(|name| format!("{}:127.0.0.1", names::host(&name)));
        let host_name = self.host_address().map(|address| format!("host.docker.internal:{address}"));
        own_name.into_iter().chain(host_name).collect()
    }

    fn fixed_hosts(&self) -> Result<Vec<String>> {
        let hosts = if self.spec.fixed_hosts.is_some() { Hosts::read_fixed()? } else { Hosts::default() };
        Ok(hosts.0.iter().map(|(address, name)| format!("{name}:{address}")).collect())
    }

    pub fn container_labels(&self) -> Result<HashMap<String, String>> {
        let spec = serde_json::to_string(&self.spec)
            .map_err(Into::into)
            .map_err(TargetError::io("describe the container's mounts"))?;
        Ok(self.labels().into_iter().chain([(SPEC_LABEL.into(), spec)]).collect())
    }

    pub fn labels(&self) -> HashMap<String, String> {
        HashMap::from([
            (HOME_LABEL.into(), self.subject.home.root.display().to_string()),
            (WORKSPACE_LABEL.into(), self.subject.root.display().to_string()),
            (ID_LABEL.into(), self.subject.dir.id.clone()),
        ])
    }

    fn mount(&self, mount: &Mount) -> Result<models::Mount> {
        let (kind, source) = match &mount.source {
            Source::Host(path) | Source::Engine(path) => (MountType::BIND, Some(path.display().to_string())),
            Source::Volume(name) => (MountType::VOLUME, Some(name.clone())),
            Source::Synced => (MountType::VOLUME, Some(self.subject.dir.volume_name(&mount.target))),
            Source::Memory => (MountType::TMPFS, None),
        };
        let basic = models::Mount {
            typ: Some(kind),
            source,
            target: Some(mount.target.display().to_string()),
            read_only: Some(mount.read_only),
            ..Default::default()
        };
        run_options::overlaid(&basic, self.mount_options(mount))
    }

    pub fn mount_options(&self, mount: &Mount) -> Fields {
        let target = self.spec.original(&mount.target);
        if mount.source == Source::Synced || self.settings.volumes.iter().any(|own| own == target) {
            return Fields::from_iter([("VolumeOptions".into(), serde_json::json!({ "NoCopy": true }))]);
        }
        let asked = self.settings.dev_container.as_ref().and_then(|dev| dev.mount_options.get(target));
        let mut options = asked.cloned().unwrap_or_default();
        // Another mount may have taken the target of the one that was asked for.
        options.retain(|kind, _| match mount.source {
            Source::Host(_) | Source::Engine(_) => kind == "BindOptions",
            Source::Volume(_) | Source::Synced => kind == "VolumeOptions",
            Source::Memory => kind == "TmpfsOptions",
        });
        options
    }

    /// The address of `host.docker.internal`. `None` where the engine sets it by itself, as one in a virtual machine and
    /// rootless Podman do.
    fn host_address(&self) -> Option<String> {
        if self.settings.shares_network {
            return self.facts.is_local.then(|| "127.0.0.1".into());
        }
        if !self.facts.is_podman {
            return cfg!(linux).then(|| "host-gateway".into());
        }
        if !self.facts.is_local || self.facts.users != Users::Same {
            return None;
        }
        let request = EngineRequest::new("inspect Podman's network", "GET", "/networks/podman");
        let network: models::NetworkInspect = self.engine.json(request).or_log("find the host's address")?;
        network.ipam?.config?.into_iter().find_map(|range| range.gateway)
    }

    /// The mounts that hide the image's files, whatever asked for them. The engine unpacks an upload with the mounts in
    /// place, so a file there would be refused, or written on the host. A volume starts with the image's files.
    fn mounted_from_elsewhere(&self, id: &str) -> Result<Vec<PathBuf>> {
        let found = self.engine.inspect(id)?.unwrap_or_default();
        let mounts = found.mounts.into_iter().flatten();
        let foreign = mounts.filter(|mount| mount.typ.as_deref() != Some("volume") || mount.rw == Some(false));
        let in_memory = found.host_config.and_then(|config| config.tmpfs).unwrap_or_default().into_keys();
        Ok(foreign.filter_map(|mount| mount.destination).chain(in_memory).map(Into::into).collect())
    }

    /// Gives the new container the caller's account and time zone, and makes the caller the owner of those volumes.
    pub fn upload_account_files(&self, id: &str, volumes: &[PathBuf]) -> Result<()> {
        let mut archive = Archive::new();
        if self.spec.backend.has_own_image() {
            let (mounted, user) = (self.mounted_from_elsewhere(id)?, self.spec.remote_user.as_ref());
            let is_free = |path: &Path| mounted.iter().all(|target| !path.starts_with(target));
            let accounts = self.engine.account_files(id)?.with_caller(self.account, user);
            let mut files = vec![("/etc/passwd", 0o644, accounts.passwd), ("/etc/group", 0o644, accounts.group)];
            // sudo goes by the name, and a caller who has root's account keeps the host's name.
            if user.is_some_and(|user| user.needs_root || user.is_root() && self.account.uid == 0) {
                files.push((
                    "/etc/sudoers.d/dual",
                    0o440,
                    format!("#{} ALL=(ALL:ALL) NOPASSWD:ALL\n", self.account.uid),
                ));
            }
            for (path, mode, text) in files.iter().filter(|(path, ..)| is_free(path.as_ref())) {
                archive.file(path, *mode, text.as_bytes())?;
            }
            add_time_zone(&mut archive, is_free)?;
            process_tools::add_links(&mut archive, self.spec, is_free)?;
        }
        let owner = (self.account.uid, self.account.gid);
        for volume in volumes {
            archive.directory(volume, 0o755, owner)?;
        }
        if self.spec.files.is_synced() {
            for directory in copy::directories_between_mounts(self.spec) {
                archive.directory(directory, 0o755, owner)?;
            }
            archive.file(copy::GIT_CONFIG, 0o644, copy::git_config(self.subject).as_bytes())?;
            let bundle = Bundle::for_engine(self.subject.home, &self.image.architecture);
            archive.bundle(&bundle.map_err(TargetError::NoSupervisor)?)?;
        }
        if archive.is_empty() { Ok(()) } else { self.engine.upload(id, archive) }
    }
}

/// Node takes the zone's name from the link, and libc its rules from the file.
fn add_time_zone(archive: &mut Archive, is_free: impl Fn(&Path) -> bool) -> Result<()> {
    let (local, name) = (Path::new("/etc/localtime"), Path::new("/etc/timezone"));
    // A mount on the image's link lands on the file that the link leads to, so no zone's file is safe to write then.
    if !is_free(local) {
        return Ok(());
    }
    let Ok(rules) = std::fs::read(local) else { return Ok(()) };
    let link = local.read_link().unwrap_or_default();
    let Some((_, zone)) = link.to_str().and_then(|link| link.rsplit_once("zoneinfo/")) else {
        return archive.file(local, 0o644, &rules);
    };
    let file = Path::new("/usr/share/zoneinfo").join(zone);
    if is_free(name) {
        archive.file(name, 0o644, format!("{zone}\n").as_bytes())?;
    }
    if !is_free(&file) {
        return archive.file(local, 0o644, &rules);
    }
    archive.file(&file, 0o644, &rules)?;
    archive.symlink(local, &file)
}
