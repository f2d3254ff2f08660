//! Makes a workspace's container.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bollard::models::{
    self, ContainerCreateBody, HealthConfig, HostConfig, MountType, MountVolumeOptions, VolumeCreateRequest,
};
use bollard::query_parameters::CreateContainerOptions;

use super::archive::Archive;
use super::client::status;
use super::facts::{Facts, Users};
use super::inventory::{HOME_LABEL, ID_LABEL, SPEC_LABEL, Volumes, WORKSPACE_LABEL};
use super::{Engine, ensure, host_image, image};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{ContainerSpec, FileId, Kind, Mount, Purpose, Source};
use crate::common::model::report::{Context, Failure, Result};
use crate::common::model::settings::Source as Image;
use crate::host::config::TrustedWorkspace;
use crate::host::target::bundle::Bundle;
use crate::host::workspace::account::{Account, put_first};
use crate::host::workspace::mounts;

/// Browsers under test crash in the engine's default of 64 MiB. Only what is used takes memory.
const SHARED_MEMORY: i64 = 2 << 30;

/// All that can be got ready while the container to be replaced is still there.
pub struct CreatePlan<'a> {
    engine: &'a Engine,
    workspace: &'a TrustedWorkspace,
    invocation: &'a Invocation,
    facts: Facts,
    account: Account,
    image: String,
    supervisor: Option<Vec<String>>,
    spec: ContainerSpec,
    kept: Vec<PathBuf>,
    image_volumes: Vec<PathBuf>,
}

impl<'a> CreatePlan<'a> {
    pub fn new(
        engine: &'a Engine,
        workspace: &'a TrustedWorkspace,
        invocation: &'a Invocation,
        old: Option<&ContainerSpec>,
        rebuilds: bool,
    ) -> Result<Self> {
        let facts = engine.facts()?;
        let inspect = |image: &str| engine.call_if_there("inspect the image", engine.docker.inspect_image(image));
        let (kind, image) = match &workspace.settings.source {
            Image::Build(build) => (Kind::Image, image::build(engine, workspace, build, invocation, rebuilds)?),
            Image::Image(name) => (Kind::Image, name.clone()),
            _ if facts.is_local => (Kind::HostImage, host_image::name()?),
            _ => {
                return Err(Failure::new("the `host` image needs an engine that runs on this Linux machine")
                    .hint("run `dual init` to pick an image, or set `image` in .dual.toml"));
            }
        };
        let found = match (inspect(&image)?, kind) {
            (Some(found), _) => Some(found),
            (None, Kind::HostImage) => host_image::import(engine).map(|()| None)?,
            (None, _) => image::pull(engine, &image).and_then(|()| inspect(&image))?,
        };
        let image_volumes: Vec<PathBuf> =
            found.and_then(|found| found.config?.volumes).into_iter().flatten().map(Into::into).collect();
        let bundle = Bundle::for_engine(&workspace.home, &facts.architecture).ok();
        bundle.iter().try_for_each(|bundle| bundle.install(&workspace.home))?;

        let mut spec = ContainerSpec {
            workspace: workspace.root.clone(),
            workspace_identity: FileId::of(&workspace.root),
            fingerprint: workspace.fingerprint.clone(),
            kind,
            init: bundle.as_ref().map(|bundle| bundle.id.clone()),
            is_local: facts.is_local,
            architecture: facts.architecture.clone(),
            inherited_volumes: old.map(|old| old.inherited_volumes.clone()).unwrap_or_default(),
            is_protected: true,
            ..ContainerSpec::default()
        };
        let kept = old.map(|old| mounts::kept(old, workspace)).unwrap_or_default();
        let account = Account::of_caller(facts.users, invocation);
        mounts::plan(&mut spec, workspace, invocation, &account, &kept, &image_volumes)?;
        Ok(Self {
            engine,
            workspace,
            invocation,
            facts,
            account,
            image,
            supervisor: bundle.map(|bundle| bundle.command()),
            spec,
            kept,
            image_volumes,
        })
    }

    /// Makes the container and starts it. One that does not start is removed again.
    pub fn build(mut self) -> Result<()> {
        let volumes = self.make_volumes()?;
        let id = self.create()?;
        let started = self.upload_account_files(&id, &volumes).and_then(|()| ensure::start(self.engine, &id));
        if started.is_err() {
            let _ = self.engine.remove_container(&id, Volumes::Keep);
        }
        started
    }

    /// Says where the volumes are that become the caller's. One that devcontainer.json names and that
    /// exists already may hold another program's data, and one that the image declares keeps its owner.
    fn make_volumes(&self) -> Result<Vec<PathBuf>> {
        let (docker, mut targets) = (&self.engine.docker, Vec::new());
        for mount in &self.spec.mounts {
            let Source::Volume(name) = &mount.source else { continue };
            if *name == mounts::volume_name(self.workspace, &mount.target) {
                // Made ahead, as Podman drops the labels of a volume that it makes along with a container.
                let request =
                    VolumeCreateRequest { name: Some(name.clone()), labels: Some(self.labels()), ..Default::default() };
                self.engine.call("make a volume", docker.create_volume(request))?;
            } else if self.engine.call_if_there("inspect a volume", docker.inspect_volume(name))?.is_some() {
                continue;
            }
            let settings = &self.workspace.settings;
            let is_asked_for = settings.volumes.contains(&mount.target)
                || settings.mounts.iter().any(|asked| asked.target == mount.target);
            targets.extend((is_asked_for && !mount.read_only).then(|| mount.target.clone()));
        }
        Ok(targets)
    }

    fn create(&mut self) -> Result<String> {
        loop {
            let options = CreateContainerOptions { name: Some(self.workspace.dir.id.clone()), ..Default::default() };
            let error = match self.engine.run(self.engine.docker.create_container(Some(options), self.body()?)) {
                Ok(created) => return Ok(created.id),
                Err(error) => error,
            };
            // An engine in a virtual machine may share little more than HOME.
            let failure = self.engine.failure("make the container", &error);
            let is_named = |mount: &&Mount| matches!(&mount.source, Source::Host(source) if failure.message.ends_with(&*source.to_string_lossy()));
            match self.spec.mounts.iter().find(is_named).filter(|_| status(&error) == Some(400)) {
                Some(mount) if mount.purpose != Purpose::Required => self.spec.unshared.push(mount.target.clone()),
                Some(_) => return Err(failure.hint(
                    "share that directory with the engine's machine, or attach to a container there with `container`",
                )),
                None => return Err(failure),
            }
            mounts::plan(
                &mut self.spec,
                self.workspace,
                self.invocation,
                &self.account,
                &self.kept,
                &self.image_volumes,
            )?;
        }
    }

    fn body(&self) -> Result<ContainerCreateBody> {
        let (settings, facts) = (&self.workspace.settings, &self.facts);
        let mut labels = self.labels();
        labels.insert(SPEC_LABEL.into(), serde_json::to_string(&self.spec).context("describe the container's mounts")?);
        let entrypoint = match &self.supervisor {
            Some(supervisor) => ensure::listener_command(supervisor),
            None => vec!["sleep".into(), i32::MAX.to_string()],
        };
        // Docker turns IPv6 off in a container, and servers that bind `::1` then fail.
        let wants_ipv6 = !settings.shares_network
            && !facts.is_podman
            && (!facts.is_local || Path::new("/proc/sys/net/ipv6").exists());
        Ok(ContainerCreateBody {
            image: Some(self.image.clone()),
            hostname: Some(rustix::system::uname().nodename().to_string_lossy().chars().take(64).collect()),
            user: Some(self.account.user()),
            entrypoint: Some(entrypoint),
            cmd: Some(Vec::new()),
            env: Some(settings.container_env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            working_dir: Some("/".into()),
            stop_signal: Some("SIGTERM".into()),
            // The image's check is of a program that is not run. Podman would take this for a check to run.
            healthcheck: (!facts.is_podman)
                .then(|| HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            labels: Some(labels),
            host_config: Some(HostConfig {
                mounts: Some(self.spec.mounts.iter().map(|mount| self.mount(mount)).collect()),
                init: Some(self.supervisor.is_none()),
                group_add: Some(self.account.groups.iter().map(u32::to_string).collect()),
                network_mode: settings.shares_network.then(|| "host".into()),
                extra_hosts: self.host_address().map(|address| vec![format!("host.docker.internal:{address}")]),
                sysctls: wants_ipv6.then(|| HashMap::from([("net.ipv6.conf.lo.disable_ipv6".into(), "0".into())])),
                shm_size: Some(SHARED_MEMORY),
                userns_mode: facts.users.namespace_mode().map(String::from),
                // Relabelling HOME and /tmp instead would break the host.
                security_opt: facts.has_selinux.then(|| vec!["label=disable".into()]),
                ..Default::default()
            }),
            ..Default::default()
        })
    }

    fn labels(&self) -> HashMap<String, String> {
        HashMap::from([
            (HOME_LABEL.into(), self.workspace.home.root.display().to_string()),
            (WORKSPACE_LABEL.into(), self.workspace.root.display().to_string()),
            (ID_LABEL.into(), self.workspace.dir.id.clone()),
        ])
    }

    fn mount(&self, mount: &Mount) -> models::Mount {
        let (kind, source) = match &mount.source {
            Source::Host(path) => (MountType::BIND, Some(path.display().to_string())),
            Source::Volume(name) => (MountType::VOLUME, Some(name.clone())),
            Source::Memory => (MountType::TMPFS, None),
        };
        let is_ours = self.workspace.settings.volumes.contains(&mount.target);
        models::Mount {
            typ: Some(kind),
            source,
            target: Some(mount.target.display().to_string()),
            read_only: Some(mount.read_only),
            volume_options: is_ours.then(|| MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
            ..Default::default()
        }
    }

    /// Engines in a virtual machine, and rootless Podman, give the name its address themselves.
    fn host_address(&self) -> Option<String> {
        if self.workspace.settings.shares_network {
            return self.facts.is_local.then(|| "127.0.0.1".into());
        }
        if !self.facts.is_podman {
            return cfg!(target_os = "linux").then(|| "host-gateway".into());
        }
        let network = self.engine.run(self.engine.docker.inspect_network("podman", None)).ok();
        network
            .filter(|_| self.facts.is_local && self.facts.users == Users::Same)?
            .ipam?
            .config?
            .into_iter()
            .find_map(|range| range.gateway)
    }

    /// Gives the new container the caller's account and time zone, and the caller its volumes.
    fn upload_account_files(&self, id: &str, volumes: &[PathBuf]) -> Result<()> {
        let mut archive = Archive::new();
        if self.spec.kind == Kind::Image {
            for (path, ours) in self.account.files() {
                archive.file(path, 0o644, put_first(ours, &self.engine.download_text(id, path)?).as_bytes())?;
            }
            add_time_zone(&mut archive)?;
        }
        for volume in volumes {
            archive.directory(volume, 0o755, (self.account.uid, self.account.gid))?;
        }
        if archive.is_empty() { Ok(()) } else { self.engine.upload(id, archive) }
    }
}

/// Node takes the zone's name from the link, and libc its rules from the file.
fn add_time_zone(archive: &mut Archive) -> Result<()> {
    let local = Path::new("/etc/localtime");
    let Ok(rules) = std::fs::read(local) else { return Ok(()) };
    let link = local.read_link().unwrap_or_default();
    let Some((_, zone)) = link.to_str().and_then(|link| link.rsplit_once("zoneinfo/")) else {
        return archive.file(local, 0o644, &rules);
    };
    let file = Path::new("/usr/share/zoneinfo").join(zone);
    archive.file(&file, 0o644, &rules)?;
    archive.file("/etc/timezone", 0o644, format!("{zone}\n").as_bytes())?;
    archive.symlink(local, &file)
}
