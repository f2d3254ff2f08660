//! A workspace as the owner of things on the engine, and whose a thing is by its labels.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{DockerError, Result};
use crate::common::model::invocation::Invocation;
use crate::host::config::grants;
use crate::host::config::place::Place;
use crate::host::policy::api::Target;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::git;
use crate::host::state::{Home, files};
use crate::host::target::docker::Api;

/// Its value is the workspace's directory.
pub const OWNER: &str = "dual.owner";
pub const PROJECT: &str = "com.docker.compose.project";
/// Only what compose made has it. An image that compose built passes `PROJECT` on to any container.
pub const WORKING_DIRECTORY: &str = "com.docker.compose.project.working_dir";
pub const SERVICE: &str = "com.docker.compose.service";

pub struct Owner {
    pub home: Home,
    pub root: PathBuf,
    pub api: Api,
    pub invocation: Invocation,
}

/// A container, a volume or a network.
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
    pub fn new(home: &Home, root: &Path, api: Api, invocation: &Invocation) -> Self {
        Self { home: home.clone(), root: root.into(), api, invocation: invocation.clone() }
    }

    /// Where there is no main checkout, each counts as one, and the first to ask has a name.
    pub fn is_main(&self) -> bool {
        git::is_in_main_checkout(&self.root).unwrap_or(false)
    }

    /// Fails if dual cannot tell which checkout this is.
    pub fn check_checkout(&self) -> Result<()> {
        git::is_in_main_checkout(&self.root).map(drop).map_err(DockerError::Refused)
    }

    /// Whether `shared` lists it, so that it has the same name in every checkout.
    pub fn shares(&self, kind: Kind, name: &str) -> bool {
        matches!(kind, Kind::Volume | Kind::Network)
            && grants::shared(&self.home, &self.root, &self.invocation).has_name(name)
    }

    /// The workspace that a thing belongs to, if any does.
    pub fn holder(&self, kind: Kind, labels: &Value, claims: &[Claim]) -> Option<PathBuf> {
        let is_there = |root: &&Path| *root == self.root || root.is_absolute() && !files::is_absent(root);
        if let Some(root) = labels[OWNER].as_str().map(Path::new).filter(is_there) {
            return Some(root.into());
        }
        let directory = labels[WORKING_DIRECTORY].as_str().map(Path::new);
        let project = labels[PROJECT].as_str().filter(|_| kind != Kind::Container || directory.is_some())?;
        let is_claim = |claim: &&Claim| claim.kind == Kind::Project && claim.actual == project;
        let claimed = claims.iter().filter(is_claim).map(|claim| claim.workspace.as_path()).find(is_there);
        let place = directory.and_then(|directory| Place::around(&directory.canonicalize().ok()?));
        // Another repository may have had a project of that name.
        let is_related = |root: &&Path| {
            let claimant = Place::at(root);
            place.as_ref().is_none_or(|place| place.checkout == claimant.checkout || place.is_sibling_of(&claimant))
        };
        claimed.filter(is_related).map(Into::into).or(place.map(|place| place.root))
    }

    pub fn owns(&self, kind: Kind, labels: &Value, claims: &[Claim]) -> bool {
        self.holder(kind, labels, claims).is_some_and(|holder| holder == self.root)
    }

    /// By its name, or by the start of its id.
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

    /// Those in any state that have the label, which is `KEY` or `KEY=VALUE`.
    pub async fn list(&self, kind: Kind, label: &str) -> Result<Vec<Found>> {
        self.filtered(kind, "label", label).await
    }

    pub async fn filtered(&self, kind: Kind, filter: &str, value: &str) -> Result<Vec<Found>> {
        let mut target = Target::parse(if kind == Kind::Volume { "/volumes" } else { "/containers/json?all=1" });
        target.set("filters", [json!({ filter: [value] }).to_string()]);
        Ok(self.api.list(&target.to_string()).await?.into_iter().map(Found::new).collect())
    }

    /// `with_older` adds those that compose made before they were labelled. The oldest is first.
    pub async fn containers(&self, with_older: bool) -> Result<Vec<Found>> {
        let mut all = self.list(Kind::Container, &format!("{OWNER}={}", self.root.display())).await?;
        if with_older {
            let (claims, mut older) = (claims::all(&self.home)?, self.list(Kind::Container, WORKING_DIRECTORY).await?);
            older.retain(|found| {
                all.iter().all(|known| known.id != found.id) && self.owns(Kind::Container, &found.labels, &claims)
            });
            all.extend(older);
        }
        all.sort_by_key(|found| (found.details["Created"].as_i64(), found.name.clone()));
        Ok(all)
    }
}

/// The things in the answer to a request for a list.
pub fn entries(list: &mut Value) -> Option<&mut Vec<Value>> {
    if list.is_array() { list.as_array_mut() } else { list.get_mut("Volumes")?.as_array_mut() }
}

impl Found {
    /// From an inspection, or from an entry in a list.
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
