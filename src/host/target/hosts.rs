//! The names in the host's /etc/hosts. Without them, a name that was pointed at a test server would lead a routed
//! command to the real one.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Result, TargetError};
use crate::common::model::record::Record;
use crate::host::state::{files, sha256};

pub const FILE: &str = "/etc/hosts";
/// The most names that a container is given when it is made. A list that blocks advertisements has far more.
const MAX_FIXED: usize = 1000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hosts(pub Vec<(IpAddr, String)>);

/// Whether the record's container has the names that the file has now.
pub fn are_current(record: &Record) -> bool {
    record.hosts.as_ref().is_some_and(|(given, _)| *given == version())
}

/// A value that changes whenever the file does, at the cost of one stat.
pub fn version() -> String {
    let stamp =
        |file: std::fs::Metadata| format!("{} {} {} {}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    Path::new(FILE).metadata().map(stamp).unwrap_or_default()
}

/// Whether the text can stand in the file as one name.
pub fn is_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

impl Hosts {
    pub fn read() -> Result<Self> {
        let bytes = match std::fs::read(FILE) {
            Err(error) if files::is_absence(&error) => Vec::new(),
            read => read.map_err(TargetError::reading(Path::new(FILE)))?,
        };
        Ok(Self::parse(&String::from_utf8_lossy(&bytes), &super::docker::hostname()))
    }

    /// The names that the engine gives a container itself are left out.
    fn parse(text: &str, hostname: &str) -> Self {
        let is_the_engines = |name: &str| {
            ["localhost", "broadcasthost", hostname].iter().any(|own| name.eq_ignore_ascii_case(own))
                || ["localhost.", "localhost4", "localhost6", "ip6-"].iter().any(|start| name.starts_with(start))
                    && name.matches('.').count() < 2
                || [".docker.internal", ".containers.internal"].iter().any(|end| name.ends_with(end))
        };
        let mut hosts = Self::default();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else { continue };
            hosts
                .0
                .extend(words.filter(|name| is_name(name) && !is_the_engines(name)).map(|name| (address, name.into())));
        }
        hosts
    }

    /// The names for a container whose /etc/hosts dual cannot change later. Blocked hosts are the first to be left out.
    pub fn read_fixed() -> Result<Self> {
        let mut hosts = Self::read()?;
        hosts.0.sort_by_key(|(address, _)| address.is_unspecified());
        hosts.0.truncate(MAX_FIXED);
        Ok(hosts)
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(address, name)| format!("{address}\t{name}\n")).collect()
    }

    pub fn hash(&self) -> String {
        sha256(self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_names_are_kept() {
        let text = "\u{feff}127.0.0.1 localhost localhost.localdomain app.test # mine\r\n::1 ip6-localhost\n\
                    127.0.1.1 Box\n# 10.0.0.1 off\n192.0.2.1\tapi.example.invalid api\nfe80::1%lo0 localhost\nnonsense\n\
                    192.0.2.2 host.docker.internal bad:name localhost.example.invalid\n2001:db8::1 six";
        let expected = "127.0.0.1\tapp.test\n192.0.2.1\tapi.example.invalid\n192.0.2.1\tapi\n\
                        192.0.2.2\tlocalhost.example.invalid\n2001:db8::1\tsix\n";
        assert_eq!(Hosts::parse(text, "box").text(), expected);
    }
}
