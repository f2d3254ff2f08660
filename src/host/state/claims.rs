//! `docker-names.json`: the engine's names for what each workspace's files name. A volume outlives the
//! containers whose labels say whose it is, so a name that was given once is kept here.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::{Home, Result, Stored, files, names, sha256};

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
    pub workspace: PathBuf,
    pub kind: Kind,
    /// As the project's files have it.
    pub wanted: String,
    pub actual: String,
    /// The workspace uses it, and does not hold it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_external: bool,
}

impl Claim {
    /// A workspace that is gone has no more claim to a name. One that cannot be looked at may still be there.
    pub fn holds(&self) -> bool {
        !files::is_absent(&self.workspace)
    }
}

/// What keeps a workspace's names apart from all others'. It depends on the directory alone, so it never changes.
pub fn suffix(root: &Path) -> String {
    let name = format!("{:.20}", names::default(root));
    format!("-{}-{:.4}", name.trim_end_matches('-'), sha256(root.as_os_str().as_encoded_bytes()))
}

fn file(home: &Home) -> PathBuf {
    home.root.join("docker-names.json")
}

/// One that is damaged is an error: deciding anew could give a workspace another database.
pub fn all(home: &Home) -> Result<Vec<Claim>> {
    Ok(files::read_stored(&file(home), STORED)?.unwrap_or_default())
}

pub fn update<T>(home: &Home, change: impl FnOnce(&mut Vec<Claim>) -> T) -> Result<T> {
    let _lock = home.lock_lists()?;
    let mut claims = all(home)?;
    let outcome = change(&mut claims);
    files::write_json(&file(home), &claims).map(|()| outcome)
}

/// To be held while a thing of that name is made. Names share these files, so that they stay few.
pub fn name_lock(home: &Home, name: &str) -> Result<Lock> {
    let directory = home.root.join("run/name-locks");
    files::private_directory(&directory)?;
    Lock::on_file(&directory.join(&sha256(name.trim_start_matches('/'))[..2]))
}

/// To be held from the look at what other containers use until a container has started.
pub fn start_lock(home: &Home) -> Result<Lock> {
    files::private_directory(&home.sockets())?;
    Lock::on_file(&home.sockets().join("start.lock"))
}

/// What the user can do about a volume that dual will not replace with an empty one.
pub fn ways_to_a_volume(name: &str) -> String {
    format!(
        "to use it, add `shared = [\"{name}\"]` to .dual.toml and run `dual trust`; for an empty one, run `docker volume create {name}` here"
    )
}
