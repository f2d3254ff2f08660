//! Where commands run. A target does what it is told and decides nothing: `workspace` has the plan.

pub mod account;
pub mod bundle;
mod connection;
pub mod copy;
pub mod docker;
mod error;
pub mod hosts;
mod kube;
pub mod machine;
mod memory;
pub mod remote_user;
pub mod running;
pub mod site;

use std::path::{Path, PathBuf};

pub use connection::Connection;
pub use error::{Result, TargetError};

use self::account::{Account, Users};
use self::docker::site::OnEngine;
use self::kube::InCluster;
use self::site::{Notes, Site};
use crate::common::model::backend::{Backend, Files};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::remote_user::RemoteUser;
use crate::common::model::settings::{Limits, Settings};
use crate::common::model::spec::ContainerSpec;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

/// One workspace's container, of one backend.
pub trait Target {
    /// `None` if there is no container.
    fn observe(&self) -> Result<Option<Container>>;
    /// Whether anything but dual itself runs in it.
    fn is_busy(&self, container: &Container) -> Result<bool>;
    /// Pulls or builds the workspace's image, if it is not there or `rebuilds` is set.
    fn fetch_image(&self, rebuilds: bool) -> Result<Image>;
    /// Makes an image with all that was written in the container.
    fn snapshot(&self, container: &Container) -> Result<Image>;
    /// The user of the image whom a dev container's commands are to run as. `settings` have the image's metadata merged in.
    fn remote_user(&self, _image: &Image, _settings: &Settings) -> Result<Option<RemoteUser>> {
        Ok(None)
    }
    /// Makes the container and returns its id, or leaves none behind. `settings` have the image's metadata merged in.
    fn create(&self, image: &Image, spec: &ContainerSpec, account: &Account, settings: &Settings) -> Result<String>;
    /// Gives a container the settings' limits, and ends nothing in it. `is_in_use` says that it may hold much memory
    /// already. Returns the limits that it got. Other targets than dual's own on an engine have nothing to do.
    fn set_limits(&self, _id: &str, _is_in_use: bool) -> Result<Limits> {
        Ok(Limits::default())
    }
    fn start(&self, id: &str) -> Result<()>;
    /// Starts the other containers that the workspace's container needs, such as a dev container's services.
    fn start_companions(&self) -> Result<()> {
        Ok(())
    }
    /// Starts these services of the compose project that the workspace's container is a part of, and replaces none.
    fn start_services(&self, _names: &[String]) -> Result<()> {
        Ok(())
    }
    /// Whether a container that is stopped or paused still has what was written in it.
    fn keeps_files_when_stopped(&self) -> bool {
        true
    }
    fn unpause(&self, id: &str) -> Result<()>;
    /// Removes the container. Its volumes stay.
    fn remove(&self, container: &Container) -> Result<()>;
    /// Removes one of `anonymous_volumes`. A target whose volumes end with its container has nothing to do.
    fn remove_volume(&self, _name: &str) -> Result<()> {
        Ok(())
    }
    /// Drops the image of a container that was replaced, if dual made it and nothing else needs it.
    fn discard_image(&self, replaced: &Container);
    /// Puts this build's supervisor in a running container, and says how to reach it.
    fn place_supervisor(&self, container: Container) -> Result<Record>;
}

/// The workspace that a target serves, and the caller that it acts for.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub home: &'a Home,
    pub dir: &'a WorkspaceDir,
    pub root: &'a Path,
    pub settings: &'a Settings,
    pub fingerprint: &'a str,
    pub invocation: &'a Invocation,
}

/// Every site. A new one is added here, and in the two functions below.
pub const SITES: [&dyn Site; 2] = [&InCluster, &OnEngine];
/// Where a workspace's stack is, wherever its own container may be.
pub const ENGINE: &dyn Site = &OnEngine;

/// Where the settings ask for the container.
pub fn site_for(settings: &Settings) -> &'static dyn Site {
    if settings.kubernetes.is_some() { &InCluster } else { &OnEngine }
}

/// Where a container is.
pub fn site_of(spec: &ContainerSpec) -> &'static dyn Site {
    if matches!(spec.backend, Backend::Pod(_)) { &InCluster } else { &OnEngine }
}

/// The sites on which dual has noted a container of the workspace's.
pub fn sites_with_notes_of(home: &Home, dir: &WorkspaceDir) -> Result<Vec<(&'static dyn Site, &'static dyn Notes)>> {
    let mut sites = Vec::new();
    for site in SITES {
        if let Some(notes) = site.notes()
            && notes.has_container(home, dir)?
        {
            sites.push((site, notes));
        }
    }
    Ok(sites)
}

#[derive(Debug, Clone)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub state: State,
    pub started_at: String,
    pub spec: ContainerSpec,
    pub image_id: String,
    /// Its own variables, as `NAME=value`.
    pub environment: Vec<String>,
    /// The user that it runs as, if it names one.
    pub user: Option<String>,
    pub shares_network: bool,
    pub has_engines_pids: bool,
    /// The names that the engine adds to its /etc/hosts.
    pub host_names: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Paused,
    Stopped,
    /// It is being removed, or its maker was interrupted before it first ran.
    Unusable,
}

/// An image that is there, and what a container of it will be like.
#[derive(Debug, Clone, Default)]
pub struct Image {
    pub name: String,
    pub backend: Backend,
    /// `Synced` if it is known ahead that the container cannot see the host's files.
    pub files: Files,
    /// The platform that was asked for.
    pub platform: Option<String>,
    /// Where the engine keeps its containers' files.
    pub engine_data: PathBuf,
    /// The user asked for a rebuild, which may replace more than dual's own container.
    pub is_rebuilt: bool,
    /// The paths at which it declares volumes.
    pub volumes: Vec<PathBuf>,
    pub users: Users,
    /// The engine runs on this kernel.
    pub is_local: bool,
    pub architecture: String,
    /// The supervisor's build that will be the container's first process.
    pub init: Option<String>,
    /// The supervisor's build, if the container can share the engine's pids.
    pub process_tools: Option<String>,
    /// Its `devcontainer.metadata` label.
    pub metadata: String,
    /// The `user` of the compose service that it is for.
    pub service_user: Option<String>,
    /// That service's files are read-only.
    pub is_read_only: bool,
}

impl Image {
    /// Changing /etc/hosts takes root and a supervisor. A container that may lack either gets the host's names when it is
    /// made, and keeps them.
    pub fn has_fixed_hosts(&self) -> bool {
        match self.backend {
            Backend::Pod(_) => true,
            Backend::Service { .. } => false,
            Backend::Own | Backend::HostImage | Backend::Attached => self.init.is_none(),
        }
    }
}
