//! The version of the engine's API that requests name: the newest that both sides know.

use std::path::PathBuf;
use std::sync::Mutex;

use bollard::API_DEFAULT_VERSION;
use hyper::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::host::state::{Home, files, sha256};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ApiVersion(usize, usize);

/// What an engine last said. It is kept in a file, so that a later command need not ask.
pub struct Negotiated {
    file: Option<PathBuf>,
    /// The outer `None` is for an engine that has not answered yet, the inner for one that names no version.
    known: Mutex<Option<Option<ApiVersion>>>,
}

impl ApiVersion {
    /// Docker and Podman name their newest in every answer.
    pub fn agreed(headers: &HeaderMap) -> Option<Self> {
        let (major, minor) = headers.get("api-version")?.to_str().ok()?.trim().split_once('.')?;
        let ours = Self(API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
        Some(Self(major.parse().ok()?, minor.parse().ok()?).min(ours))
    }

    pub fn prefix(self) -> String {
        format!("/v{}.{}", self.0, self.1)
    }
}

impl Negotiated {
    pub fn load(home: Option<&Home>, address: &str) -> Self {
        let installed = home.filter(|home| home.binary().exists());
        let file = installed.map(|home| home.sockets().join(format!("engine-{:.12}.json", sha256(address))));
        let saved: Option<ApiVersion> = file.as_ref().and_then(|file| files::read_json(file).ok());
        Self { file, known: Mutex::new(saved.map(Some)) }
    }

    pub fn get(&self) -> Option<Option<ApiVersion>> {
        *self.known.lock().ok()?
    }

    pub fn set(&self, version: Option<ApiVersion>) {
        let has_changed = self.known.lock().is_ok_and(|mut known| known.replace(version) != Some(version));
        if let (true, Some(file), Some(version)) = (has_changed, &self.file, version) {
            // It is only a cache.
            let _ = files::private_directory(file.parent().unwrap_or(file))
                .and_then(|()| files::write_json(file, &version));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_older_of_the_two_versions_is_used() {
        for (said, expected) in [("1.41", Some("/v1.41")), ("1.9", Some("/v1.9")), ("2.0", Some("/v1.53")), ("x", None)]
        {
            let headers = HeaderMap::from_iter([("api-version".parse().unwrap(), said.parse().unwrap())]);
            assert_eq!(ApiVersion::agreed(&headers).map(ApiVersion::prefix).as_deref(), expected);
        }
    }
}
