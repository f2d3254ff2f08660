//! `docker-names.json`: the engine's name for each thing that a workspace's files name. A volume outlives the
//! containers whose labels say whose it is, so a name that was given once is kept here, also after its workspace is gone.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::store::{Cached, Store};
use super::{Home, Result, Stored, files, sha256};

const STORED: Stored =
    Stored { says: "whose each compose project and volume is", without_it: "dual then goes by the containers' labels" };

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Project,
    Container,
    Volume,
    Network,
    Image,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The workspace's label.
    #[serde(rename = "workspace")]
    pub owner: PathBuf,
    pub kind: Kind,
    /// The name as the project's files have it.
    pub wanted: String,
    /// The name on the engine.
    pub actual: String,
    /// The workspace only uses the thing, and does not own it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_external: bool,
}

/// Every workspace's claims. The file is read again only after it has changed. A damaged file is an error, because
/// deciding anew could give a workspace another's database.
pub fn all(home: &Home) -> Result<Arc<Vec<Claim>>> {
    static CLAIMS: LazyLock<Cached<Vec<Claim>>> = LazyLock::new(Cached::default);
    CLAIMS.read(&store(home))
}

pub fn update<T>(home: &Home, change: impl FnOnce(&mut Vec<Claim>) -> T) -> Result<T> {
    store(home).update(|claims| Ok(change(claims.get_or_insert_default())))
}

/// The claim of that workspace to a name, in either spelling. After a rename two names lead to one thing, and the newer counts.
pub fn own<'a>(claims: &'a [Claim], owner: &Path, kind: Kind, name: &str) -> Option<&'a Claim> {
    let find = |has_name: &dyn Fn(&Claim) -> bool| {
        claims.iter().rfind(|claim| claim.kind == kind && has_name(claim) && claim.owner == owner)
    };
    find(&|claim| claim.wanted == name).or_else(|| find(&|claim| claim.actual == name))
}

/// The claims of the other workspaces that own the thing with that name on the engine.
pub fn of_others<'a>(claims: &'a [Claim], owner: &Path, kind: Kind, actual: &str) -> impl Iterator<Item = &'a Claim> {
    let is_for_it = move |claim: &&Claim| claim.kind == kind && claim.actual == actual && !claim.is_external;
    claims.iter().filter(is_for_it).filter(move |claim| claim.owner != owner)
}

/// Whether any workspace has its own image under this name, and so may swap the engine's tag for a while.
pub fn is_tag_renamed(home: &Home, tag: &str) -> Result<bool> {
    Ok(all(home)?.iter().any(|it| it.kind == Kind::Image && it.wanted == tag && it.actual != tag))
}

/// Adds a claim, in place of any that its workspace had to the same name.
pub fn put(claims: &mut Vec<Claim>, new: Claim) {
    claims.retain(|claim| (claim.kind, &claim.wanted, &claim.owner) != (new.kind, &new.wanted, &new.owner));
    claims.push(new);
}

fn store(home: &Home) -> Store<Vec<Claim>> {
    Store::new(home.claims(), STORED)
}

/// Hold this while a thing of that name is made. Names share these files, so that the files stay few.
pub fn name_lock(home: &Home, name: &str) -> Result<Lock> {
    files::private_directory(&home.name_locks())?;
    Lock::on_file(&home.name_locks().join(&sha256(name.trim_start_matches('/'))[..2]))
}

/// Hold this while the engine's tag of that name stands for another image than usual.
pub fn tag_lock(home: &Home, tag: &str) -> Result<Lock> {
    files::private_directory(&home.name_locks())?;
    Lock::on_file(&home.name_locks().join(&sha256(tag)[..16]))
}

/// Hold this from the look at what other containers use until a container has started.
pub fn start_lock(home: &Home) -> Result<Lock> {
    files::private_directory(&home.sockets())?;
    Lock::on_file(&home.start_lock())
}

/// Hold this from the look at who has a container's fixed ports until the engine or the router holds them.
pub fn ports_lock(home: &Home) -> Result<Lock> {
    files::private_directory(&home.name_locks())?;
    Lock::on_file(&home.name_locks().join("ports"))
}

/// What the user can do about a volume that dual will not replace with an empty one.
pub fn ways_to_a_volume(name: &str) -> String {
    format!(
        "to use it, add `shared = [\"{name}\"]` to .dual.toml and run `dual trust`; for an empty one, run `docker volume create {name}` here"
    )
}
