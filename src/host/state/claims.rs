//! `docker-names.json`: the engine's names for what each workspace's files name. A volume outlives the
//! containers whose labels say whose it is, so a name that was given once is kept here.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::{Home, Result, Stored, files, sha256};

const STORED: Stored =
    Stored { says: "whose each compose project and volume is", without_it: "dual then goes by the containers' labels" };

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
