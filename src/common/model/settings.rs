//! What a workspace asks of its container.

use std::path::PathBuf;

use serde::Serialize;

use crate::common::model::record;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Settings {
    pub source: Source,
    /// Commands to run once in each new container.
    pub setup: Vec<Vec<String>>,
    pub shares_network: bool,
    pub private_home: bool,
    pub mounts: Vec<MountRequest>,
    pub volumes: Vec<PathBuf>,
    /// Set on the container itself.
    pub container_env: Vec<(String, String)>,

    // The rest is applied as commands start, so it is no part of the container's fingerprint.
    #[serde(skip)]
    pub ports: Vec<u16>,
    #[serde(skip)]
    pub env: Vec<(String, String)>,
    /// `None` unsets. Values may still hold `${containerEnv:NAME}`.
    #[serde(skip)]
    pub remote_env: Vec<(String, Option<String>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub enum Source {
    #[default]
    Host,
    Image(String),
    Build(Build),
    Attached(String),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Build {
    pub dockerfile: PathBuf,
    pub context: PathBuf,
    /// More arguments for `docker build`.
    pub options: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct MountRequest {
    pub source: record::Source,
    pub target: PathBuf,
    pub read_only: bool,
}

impl Settings {
    /// The ports that need forwarding: on the host's network they are the host's already.
    pub fn forwarded_ports(&self) -> &[u16] {
        if self.shares_network { &[] } else { &self.ports }
    }

    pub fn add_port(&mut self, port: u16) {
        if !self.ports.contains(&port) {
            self.ports.push(port);
        }
    }
}

pub fn shell_command(script: &str) -> Vec<String> {
    vec!["/bin/sh".into(), "-c".into(), script.into()]
}
