//! Refuses a second writer. Some things, such as a host directory, cannot be given to each checkout separately. Only
//! one checkout's container may use such a thing at a time, unless `shared` lists it.
//!
//! Without dual, a clash of ports or names stops a second database on the same files. dual removes those clashes, so
//! it must stop that database itself.

mod container;
mod decide;
mod running;
mod usage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

pub use self::container::Container;
use self::decide::{Relation, Resource, Usage, conflict};
use self::running::Running;
use self::usage::Reader;
pub use self::usage::program;
use super::owner::{Found, Holder, OWNER, Owner, WORKING_DIRECTORY, real_path};
use super::{DockerError, Result, take};
use crate::common::model::report::Failure;
use crate::common::model::settings::Shared;
use crate::host::config::grants;
use crate::host::config::place::Place;
use crate::host::policy::api::is_id;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::git::{self, Repository, main_checkout};
use crate::host::state::lock::{Lock, Mode};
use crate::host::state::{files, user_home};

/// Compares one workspace's containers with those that run. It serves one request or one compose line, because it
/// remembers which containers run.
pub struct Writers<'a> {
    owner: &'a Owner,
    /// The workspace whose containers are checked, and its directory.
    workspace: Holder,
    root: PathBuf,
    is_main: bool,
    claims: Arc<Vec<Claim>>,
    shared: Shared,
    running: Running,
}

impl<'a> Writers<'a> {
    pub fn of(owner: &'a Owner) -> Result<Self> {
        Self::at(owner, Holder::Me)
    }

    /// For a container that exists. A client may have named another workspace's container by its id.
    pub fn of_holder(owner: &'a Owner, container: &Found) -> Result<Self> {
        Self::at(owner, holder(owner, container, &owner.claims()?).unwrap_or(Holder::Me))
    }

    fn at(owner: &'a Owner, workspace: Holder) -> Result<Self> {
        let (root, claims) = (directory(owner, &workspace).unwrap_or(&owner.root).to_path_buf(), owner.claims()?);
        let is_main = git::is_in_main_checkout(&root).map_err(DockerError::Refused)?;
        let mut shared = grants::shared(&owner.home, &root, &owner.invocation);
        shared.paths = shared.paths.iter().map(|path| real_path(path)).collect();
        Ok(Self { owner, workspace, root, is_main, claims, shared, running: Running::default() })
    }

    /// Fails if the container that this request would make could not be started now.
    pub async fn check_request(&self, body: &Value) -> Result<()> {
        self.check(&self.reader(&self.root, Some(&self.workspace)).read(Container(body)).await?, None).await
    }

    /// Fails if the container may not start. The caller keeps the lock until the engine has started the container,
    /// so that of two checkouts which start at the same moment, the second sees the first.
    pub async fn admit(&self, container: &Found) -> Result<Option<Lock>> {
        let usage = self.reader(&self.root, Some(&self.workspace)).read(Container(&container.details)).await?;
        if usage.resources.is_empty() {
            return Ok(None);
        }
        // Containers that use only their own workspace's things cannot clash, and so may start in parallel.
        let inherits = Container(&container.details).volumes_from().next().is_some();
        let mode = if !inherits && self.is_all_own(&usage).await? { Mode::Shared } else { Mode::Exclusive };
        let lock = take(claims::start_lock(&self.owner.home)?, mode).await?;
        self.check(&usage, Some(&container.id)).await.map(|()| Some(lock))
    }

    async fn is_all_own(&self, usage: &Usage) -> Result<bool> {
        for resource in &usage.resources {
            let (kind, name) = match resource {
                Resource::Path { is_in_checkout: true, .. } => continue,
                Resource::Volume { name, .. } if is_id(name) => continue,
                Resource::Volume { name, .. } => (Kind::Volume, name),
                Resource::Name { network, .. } | Resource::Address { network, .. } => (Kind::Network, network),
                _ => return Ok(false),
            };
            let found = self.owner.inspect(kind, name).await?;
            let holder = found.and_then(|found| self.owner.holder(kind, &found.labels, &self.claims));
            if holder.is_none_or(|holder| directory(self.owner, &holder) != Some(&self.root)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `starting` is the container's id, if it exists.
    async fn check(&self, usage: &Usage, starting: Option<&str>) -> Result<()> {
        if usage.resources.is_empty() {
            return Ok(());
        }
        let place = Place::at(&self.root);
        for listed in self.running.that_may_use(&usage.resources, &self.owner.api).await? {
            if Some(listed.id.as_str()) == starting || !may_matter(usage, &listed) {
                continue;
            }
            let holder = holder(self.owner, &listed, &self.claims);
            let their_root = holder.as_ref().and_then(|holder| directory(self.owner, holder));
            let relation = match their_root {
                // Compose makes a container's replacement before it stops the container.
                Some(root) if starting.is_none() && Place::at(root).checkout == place.checkout => continue,
                Some(root) if git::is_sibling(&self.root, root) => Relation::Sibling,
                // The workspace is gone, and a new worktree may have its directory by now.
                None if holder.is_some() => Relation::PossibleSibling,
                None if self.may_be_siblings(&listed) => Relation::PossibleSibling,
                _ if usage.ports.is_empty() || is_other_service(usage, &listed) => continue,
                _ => Relation::Other,
            };
            let Some(running) = self.owner.if_running(&listed).await? else { continue };
            let root = their_root.map(PathBuf::from).or_else(|| main_checkout(&Repository::around(&self.root)?));
            let theirs = self
                .reader(root.as_ref().unwrap_or(&self.root), holder.as_ref())
                .read(Container(&running.details))
                .await?;
            if let Some(resource) = conflict(usage, &theirs, relation, &self.shared) {
                return Err(DockerError::Refused(refusal(&resource, &running, their_root, relation)));
            }
        }
        Ok(())
    }

    /// Whether a container that no workspace owns may be a sibling's. If its directory is gone, it may be a removed
    /// worktree's. If it has no label, it may have been started by hand before dual, most likely in the main checkout.
    fn may_be_siblings(&self, container: &Found) -> bool {
        match container.labels[OWNER].as_str().or(container.labels[WORKING_DIRECTORY].as_str()) {
            Some(directory) if !directory.is_empty() => files::is_absent(directory.as_ref()),
            _ => !self.is_main,
        }
    }

    fn reader<'b>(&'b self, root: &'b Path, holder: Option<&Holder>) -> Reader<'b> {
        let suffix = self.owner.suffix_of(holder);
        Reader { owner: self.owner, root, suffix, claims: &self.claims, shared: &self.shared }
    }
}

/// Rules out most containers by their entry in the engine's list, so that they need not be inspected.
fn may_matter(usage: &Usage, listed: &Found) -> bool {
    let (container, networks) = (Container(&listed.details), &listed.details["NetworkSettings"]["Networks"]);
    let is_on_its_network = |resource: &Resource| matches!(resource, Resource::Name { network, .. } | Resource::Address { network, .. } if networks.get(network).is_some());
    match container.service() {
        // dual's own container only runs commands.
        None => container.spec().is_none(),
        Some(_) => !is_other_service(usage, listed) || usage.resources.iter().any(is_on_its_network),
    }
}

/// Whether both are compose services, with different names. Neither is then a second writer to the other.
fn is_other_service(usage: &Usage, listed: &Found) -> bool {
    usage.service.as_deref().zip(Container(&listed.details).service()).is_some_and(|(own, theirs)| own != theirs)
}

/// An editor labels the dev containers that it makes with their folder.
fn holder(owner: &Owner, container: &Found, claims: &[Claim]) -> Option<Holder> {
    let folder = container.labels["devcontainer.local_folder"].as_str().map(PathBuf::from);
    let folder = folder.filter(|folder| folder.is_absolute() && !files::is_absent(folder));
    owner.holder(Kind::Container, &container.labels, claims).or(folder.map(|folder| Holder::Other(folder, None)))
}

/// `None` for a workspace that is gone.
fn directory<'a>(owner: &'a Owner, holder: &'a Holder) -> Option<&'a Path> {
    match holder {
        Holder::Me => Some(&owner.root),
        Holder::Other(root, _) => Some(root),
        Holder::Gone(_) => None,
    }
}

fn refusal(resource: &Resource, running: &Found, holder: Option<&Path>, relation: Relation) -> Failure {
    let second_writer = "and a second writer could destroy its data";
    let (clash, entry) = match resource {
        Resource::Volume { name, .. } => (format!("writes to the volume `{name}`, {second_writer}"), name.clone()),
        Resource::Device { address, volume } => (format!("writes to {address}, {second_writer}"), volume.clone()),
        Resource::Path { path, .. } => {
            let in_home = user_home().ok().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
            let entry = in_home.as_ref().unwrap_or(path).display().to_string();
            (format!("writes to {}, {second_writer}", path.display()), entry)
        }
        Resource::Name { network, name } => (
            format!("answers to `{name}` on the network `{network}`, and callers would reach either one"),
            network.clone(),
        ),
        Resource::Address { network, address } => {
            (format!("has the fixed address {address} on the network `{network}`"), String::new())
        }
        Resource::HostNetwork => {
            ("uses the host's network, where two checkouts' ports cannot be kept apart".into(), "host".into())
        }
    };
    let whose = holder.map(|root| format!(" of {}", root.display())).unwrap_or_default();
    let is_stopped_by_down = relation == Relation::Sibling && running.details["HostConfig"]["AutoRemove"] != true;
    let how = match holder {
        Some(root) if is_stopped_by_down => format!(", as `dual down` in {} does", root.display()),
        _ => String::new(),
    };
    let otherwise = match resource {
        Resource::Address { .. } => "or give each checkout its own address, as with a variable in its `.env`".into(),
        _ => {
            format!("or, if both can safely run at once, add `shared = [{entry:?}]` to .dual.toml and run `dual trust`")
        }
    };
    Failure::new(format!("the running container {}{whose} already {clash}", running.name))
        .hint(format!("stop it first{how}; {otherwise}"))
}
