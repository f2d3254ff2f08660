//! A workspace as the owner of things on the engine, and whose a thing is by its labels.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::{DockerError, Result};
use crate::common::model::invocation::Invocation;
use crate::common::model::settings::Shared;
use crate::host::config::grants;
use crate::host::config::place::Place;
use crate::host::engine::Client;
use crate::host::policy::api::Target;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::git::{self, Repository};
use crate::host::state::identity::Identity;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files};
pub use crate::host::target::docker::labels::{OWNER, PROJECT, SERVICE, WORKING_DIRECTORY};

pub struct Owner {
    pub home: Home,
    pub root: PathBuf,
    pub identity: Identity,
    /// False of a workspace that is gone. Another may have its directory by now.
    is_present: bool,
    pub api: Client,
    pub invocation: Invocation,
}

/// Whose a thing on the engine is.
#[derive(Debug, Clone)]
pub enum Holder {
    Me,
    /// The workspace or checkout in that directory. It has no identity if dual was never used there.
    Other(PathBuf, Option<Box<Identity>>),
    /// A workspace that was removed or is missing. Its things go to no other.
    Gone(Box<Identity>),
}

impl Holder {
    /// Whether the name has that workspace's suffix, so that whoever typed it means that workspace's thing.
    pub fn is_named_in(&self, name: &str) -> bool {
        match self {
            Self::Other(_, Some(identity)) | Self::Gone(identity) => name.contains(&identity.suffix()),
            Self::Me | Self::Other(_, None) => false,
        }
    }

    pub fn is_me(&self) -> bool {
        matches!(self, Self::Me)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Me => write!(out, "this workspace"),
            Self::Other(root, _) => write!(out, "{}", root.display()),
            Self::Gone(identity) => write!(out, "a checkout that was in {}", identity.root.display()),
        }
    }
}

/// A container, a volume or a network.
#[derive(Clone)]
pub struct Found {
    pub id: String,
    pub name: String,
    pub labels: Value,
    pub details: Value,
}

/// The path with its symlinks resolved, as far as it exists and can be looked at.
pub fn real_path(path: &Path) -> PathBuf {
    let through = |start: &Path| {
        Some(start.canonicalize().ok()?.components().chain(path.strip_prefix(start).ok()?.components()).collect())
    };
    path.ancestors().find_map(through).unwrap_or_else(|| path.into())
}

impl Owner {
    /// The workspace in that directory.
    pub fn at(home: &Home, root: &Path, api: Client, invocation: &Invocation) -> Result<Self> {
        Ok(Self::of(home, Identity::of(home, root)?.register(home)?, true, api, invocation))
    }

    pub fn of(home: &Home, identity: Identity, is_present: bool, api: Client, invocation: &Invocation) -> Self {
        let root = identity.root.clone();
        Self { home: home.clone(), root, identity, is_present, api, invocation: invocation.clone() }
    }

    /// The value of `OWNER` on what the workspace makes.
    pub fn label(&self) -> PathBuf {
        self.identity.label()
    }

    pub fn suffix(&self) -> String {
        self.identity.suffix()
    }

    /// The suffix of a holder's names, which is empty if it has none.
    pub fn suffix_of(&self, holder: Option<&Holder>) -> String {
        match holder {
            Some(Holder::Me) => self.suffix(),
            Some(Holder::Other(_, Some(identity)) | Holder::Gone(identity)) => identity.suffix(),
            Some(Holder::Other(_, None)) | None => String::new(),
        }
    }

    pub fn dir(&self) -> WorkspaceDir {
        self.identity.dir(&self.home)
    }

    /// The claims of all workspaces.
    pub fn claims(&self) -> Result<Arc<Vec<Claim>>> {
        Ok(claims::all(&self.home)?)
    }

    /// In a bare repository with no main checkout, each worktree counts as one, and the first to ask has a name.
    pub fn is_main(&self) -> bool {
        git::is_in_main_checkout(&self.root).unwrap_or(false)
    }

    /// Fails if dual cannot tell which checkout this is.
    pub fn check_checkout(&self) -> Result<()> {
        git::is_in_main_checkout(&self.root).map(drop).map_err(DockerError::Refused)
    }

    /// The workspace's `shared` key.
    pub fn shared(&self) -> Shared {
        grants::shared(&self.home, &self.root, &self.invocation)
    }

    /// Whether `shared` lists it, so that it has the same name in every checkout.
    pub fn shares(&self, kind: Kind, name: &str) -> bool {
        matches!(kind, Kind::Volume | Kind::Network) && self.shared().has_name(name)
    }

    /// Whether the workspace is meant to use the thing whoever made it, because it is `external` or `shared` lists it.
    pub fn may_borrow(&self, kind: Kind, name: &str, claims: &[Claim]) -> bool {
        self.own_claim(kind, name, claims).is_some_and(|claim| claim.is_external) || self.shares(kind, name)
    }

    /// Whose a thing is: by dual's label, else by its compose project, else by the directory that compose ran in.
    pub fn holder(&self, kind: Kind, labels: &Value, claims: &[Claim]) -> Option<Holder> {
        match labels[OWNER].as_str().and_then(|label| self.with_label(label.as_ref())) {
            // An earlier release gave a moved checkout's project to its new path, and the labels kept the old one.
            Some(gone @ Holder::Gone(_)) => self.claimant(kind, labels, claims).or(Some(gone)),
            Some(holder) => Some(holder),
            None => {
                self.claimant(kind, labels, claims).or_else(|| Some(self.in_directory(compose_place(labels)?.root)))
            }
        }
    }

    pub fn owns(&self, kind: Kind, labels: &Value, claims: &[Claim]) -> bool {
        // Most things on an engine are others', and that can be seen without looking their owners up.
        let (own, label) = (self.label(), labels[OWNER].as_str().filter(|label| !label.is_empty()));
        let is_of_own_project =
            labels[PROJECT].as_str().is_some_and(|name| claims::own(claims, &own, Kind::Project, name).is_some());
        (is_of_own_project || label.is_none_or(|label| own == Path::new(label)))
            && self.holder(kind, labels, claims).is_some_and(|holder| holder.is_me())
    }

    /// The workspace that a label or a claim stands for. Another installation's is known only by its directory.
    pub fn with_label(&self, label: &Path) -> Option<Holder> {
        if label == self.label() {
            return Some(Holder::Me);
        }
        match Identity::with_label(&self.home, label) {
            Ok(Some(identity)) => Some(match identity.present_root(&self.home) {
                Some(root) => Holder::Other(root, Some(Box::new(identity))),
                None => Holder::Gone(Box::new(identity)),
            }),
            _ if label.is_absolute() && !files::is_absent(label) => Some(Holder::Other(label.into(), None)),
            _ => None,
        }
    }

    /// The workspace that has a claim. A claim holds even if nothing else is known of its workspace any more.
    pub fn with_claim(&self, claim: &Claim) -> Holder {
        let unknown = || Holder::Gone(Box::new(Identity::new(&self.home, &claim.owner, 0)));
        self.with_label(&claim.owner).unwrap_or_else(unknown)
    }

    /// Whether the holder is, or was, another checkout of this workspace's repository.
    pub fn has_sibling(&self, holder: &Holder) -> bool {
        match holder {
            Holder::Me => false,
            Holder::Other(root, _) => git::is_sibling(&self.root, root),
            Holder::Gone(identity) => Repository::around(&self.root).is_some_and(|own| {
                identity.repository.as_ref().is_none_or(|theirs| *theirs == own.common || files::is_absent(theirs))
            }),
        }
    }

    /// The workspace that has claimed the thing's compose project.
    fn claimant(&self, kind: Kind, labels: &Value, claims: &[Claim]) -> Option<Holder> {
        if kind == Kind::Container && !labels[WORKING_DIRECTORY].is_string() {
            return None;
        }
        let project = labels[PROJECT].as_str()?;
        let claim = claims.iter().rfind(|claim| claim.kind == Kind::Project && claim.actual == project)?;
        let claimant = self.with_claim(claim);
        let root = match &claimant {
            Holder::Me if self.is_present => &self.root,
            Holder::Other(root, _) => root,
            Holder::Me | Holder::Gone(_) => return Some(claimant),
        };
        // Another repository may have had a project of that name.
        let Some(place) = compose_place(labels) else { return Some(claimant) };
        let theirs = Place::at(root);
        (place.checkout == theirs.checkout || place.is_sibling_of(&theirs)).then_some(claimant)
    }

    fn in_directory(&self, root: PathBuf) -> Holder {
        if self.is_present && root == self.root {
            return Holder::Me;
        }
        let identity = Identity::of(&self.home, &root).ok().filter(Identity::is_stored);
        Holder::Other(root, identity.map(Box::new))
    }

    /// Finds a thing by its name, or by the start of its id.
    pub async fn inspect(&self, kind: Kind, name: &str) -> Result<Option<Found>> {
        let mut target = Target::parse("/");
        target.segments = match kind {
            _ if name.trim_matches(['/', '.']).is_empty() => return Ok(None),
            Kind::Container => vec!["containers".into(), name.trim_start_matches('/').into(), "json".into()],
            Kind::Volume => vec!["volumes".into(), name.into()],
            Kind::Network => vec!["networks".into(), name.into()],
            Kind::Project | Kind::Image => return Ok(None),
        };
        Ok(self.api.get(&target.path()).await?.map(Found::new))
    }

    /// Inspects a container that the engine has listed as running, unless it has stopped. The list may be seconds behind
    /// a container that has just stopped, and an inspection waits until the engine has caught up.
    pub async fn if_running(&self, listed: &Found) -> Result<Option<Found>> {
        let found = self.inspect(Kind::Container, &listed.id).await?;
        Ok(found.filter(|found| found.details["State"]["Running"] == true))
    }

    /// The things in any state that have the label, which is `KEY` or `KEY=VALUE`.
    pub async fn list(&self, kind: Kind, label: &str) -> Result<Vec<Found>> {
        self.filtered(kind, "label", label).await
    }

    pub async fn filtered(&self, kind: Kind, filter: &str, value: &str) -> Result<Vec<Found>> {
        let mut target = Target::parse(if kind == Kind::Volume { "/volumes" } else { "/containers/json?all=1" });
        target.set("filters", [json!({ filter: [value] }).to_string()]);
        Ok(self.api.list(&target.to_string()).await?.into_iter().map(Found::new).collect())
    }

    /// The workspace's containers, oldest first. `with_older` adds those that compose made before they were labelled.
    pub async fn containers(&self, with_older: bool) -> Result<Vec<Found>> {
        let listed = if with_older {
            self.api.list("/containers/json?all=1").await?.into_iter().map(Found::new).collect()
        } else {
            self.list(Kind::Container, &format!("{OWNER}={}", self.label().display())).await?
        };
        Ok(self.containers_among(&listed, with_older)?.into_iter().cloned().collect())
    }

    pub fn containers_among<'a>(&self, listed: &'a [Found], with_older: bool) -> Result<Vec<&'a Found>> {
        let (label, claims) = (self.label(), self.claims()?);
        let is_labelled = |found: &Found| found.labels[OWNER].as_str().is_some_and(|theirs| label == Path::new(theirs));
        // Only this workspace's claims can make a container its own, but all are needed to rule one out.
        let own_claims = self.own_claims()?;
        let is_own = |found: &&Found| {
            let is_candidate = is_labelled(found)
                || with_older && self.owns(Kind::Container, &found.labels, &own_claims) && self.may_have_made(found);
            is_candidate
                && self.owns(Kind::Container, &found.labels, &claims)
                && !self.has_passed_on(Kind::Container, found, &claims)
        };
        let mut own: Vec<&Found> = listed.iter().filter(is_own).collect();
        own.sort_by_key(|found| (found.details["Created"].as_i64(), &found.name));
        Ok(own)
    }

    /// Whether a thing with this gone workspace's label belongs to a project that another workspace has now.
    pub(super) fn has_passed_on(&self, kind: Kind, found: &Found, claims: &[Claim]) -> bool {
        !self.is_present && self.claimant(kind, &found.labels, claims).is_some_and(|holder| !holder.is_me())
    }

    /// For a container without dual's label. A workspace that is gone keeps its project's name, but compose may have been
    /// run under that name since, without dual, in another directory or in a new one at the same path.
    fn may_have_made(&self, found: &Found) -> bool {
        if self.is_present {
            return true;
        }
        let directory = real_path(found.labels[WORKING_DIRECTORY].as_str().unwrap_or_default().as_ref());
        let mut roots = self.identity.former_roots.iter().chain([&self.root]);
        files::is_absent(&directory) && roots.any(|root| directory.starts_with(root) || root.starts_with(&directory))
    }
}

/// The workspace or checkout around the directory that compose ran in.
fn compose_place(labels: &Value) -> Option<Place> {
    Place::around(&Path::new(labels[WORKING_DIRECTORY].as_str()?).canonicalize().ok()?)
}

/// The things in the answer to a request for a list.
pub fn entries(list: &mut Value) -> Option<&mut Vec<Value>> {
    if list.is_array() { list.as_array_mut() } else { list.get_mut("Volumes")?.as_array_mut() }
}

impl Found {
    /// The compose project that it is a part of.
    pub fn project(&self) -> Option<&str> {
        self.labels[PROJECT].as_str()
    }

    /// Whether an entry in a list is a container that has been started and has not stopped.
    pub fn is_active(&self) -> bool {
        ["running", "paused", "restarting"].iter().any(|state| self.details["State"] == *state)
    }

    /// `details` are from an inspection, or from an entry in a list.
    pub fn new(details: Value) -> Self {
        let text = |value: &Value| value.as_str().map(|text| text.trim_start_matches('/').to_string());
        let mut names = details["Names"].as_array().into_iter().flatten().filter_map(text);
        let name = text(&details["Name"])
            .filter(|name| !name.is_empty())
            .or_else(|| names.find(|name| !name.contains('/')))
            .unwrap_or_default();
        let labels = details.get("Labels").unwrap_or(&details["Config"]["Labels"]).clone();
        Self { id: text(&details["Id"]).unwrap_or_else(|| name.clone()), name, labels, details }
    }
}
