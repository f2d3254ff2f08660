//! The version of the engine's API that requests name, which is the newest that both sides know.

use std::sync::{Mutex, PoisonError};

use bollard::API_DEFAULT_VERSION;
use hyper::HeaderMap;

/// The address of the engine that this process last pinged, and the prefix of the paths for that engine.
static AGREED: Mutex<Option<(String, String)>> = Mutex::new(None);

/// What goes in front of each path, such as `/v1.41`. Docker and Podman name their newest version in every answer. The
/// prefix is empty for an engine that names none.
pub fn prefix(headers: &HeaderMap) -> String {
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let Some(theirs) = newest(headers) else { return String::new() };
    let (major, minor) = ours.min(theirs);
    format!("/v{major}.{minor}")
}

fn newest(headers: &HeaderMap) -> Option<(usize, usize)> {
    let (major, minor) = headers.get("api-version")?.to_str().ok()?.trim().split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Whether the target names a version already, as one does that is passed on for another client.
pub fn is_in(target: &str) -> bool {
    target.strip_prefix("/v").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

pub fn remembered(address: &str) -> Option<String> {
    match &*AGREED.lock().unwrap_or_else(PoisonError::into_inner) {
        Some((known, prefix)) if known == address => Some(prefix.clone()),
        _ => None,
    }
}

pub fn remember(address: &str, prefix: &str) {
    *AGREED.lock().unwrap_or_else(PoisonError::into_inner) = Some((address.into(), prefix.into()));
}

/// For an engine that has gone away, because another version may take its place.
pub fn forget(address: &str) {
    AGREED.lock().unwrap_or_else(PoisonError::into_inner).take_if(|(known, _)| known == address);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_older_of_the_two_versions_is_used() {
        for (theirs, expected) in [("1.41", "/v1.41"), ("1.9", "/v1.9"), ("2.0", "/v1.53"), ("x", "")] {
            let headers = HeaderMap::from_iter([("api-version".parse().unwrap(), theirs.parse().unwrap())]);
            assert_eq!(prefix(&headers), expected);
        }
    }
}
