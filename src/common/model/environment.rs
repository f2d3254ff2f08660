//! A command's variables.

use std::ffi::{OsStr, OsString};

/// Variables in order, each name once.
#[derive(Debug, Default, Clone)]
pub struct Environment(pub Vec<(OsString, OsString)>);

impl Environment {
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.iter().find(|(known, _)| known == name.as_ref()).map(|(_, value)| value.as_os_str())
    }

    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) {
        self.remove(&name);
        self.0.push((name.as_ref().into(), value.into()));
    }

    pub fn remove(&mut self, name: impl AsRef<OsStr>) {
        self.0.retain(|(known, _)| known != name.as_ref());
    }
}

/// In the list, `*` stands for any ending.
pub fn is_among(name: &OsStr, list: &[&str]) -> bool {
    list.iter().any(|listed| match listed.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == *listed,
    })
}
