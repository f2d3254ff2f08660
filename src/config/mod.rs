//! Reads the policy's layers and the workspace. A fault in a file is kept, not raised: commands
//! that pass through must keep working.

mod devcontainer;
pub mod git;
mod parse;
mod rules;
mod settings;
#[cfg(test)]
pub mod tests;
pub mod text;
mod values;
mod workspace;

use std::path::{Path, PathBuf};

pub use devcontainer::expand_container_env;
pub use parse::is_engine_name;
pub use settings::{Build, Source};
pub use workspace::{FILE_NAME, TrustedWorkspace, Workspace};

use self::parse::{Parsed, Scope};
use crate::invocation::Invocation;
use crate::policy::Policy;
use crate::report::{Failure, Result};
use crate::store::Home;

const BUILT_IN: &str = include_str!("../../shimdir/policy.toml");
const SYSTEM_FILE: &str = "/etc/dual/config.toml";

pub struct Config {
    pub home: Home,
    pub policy: Policy,
    pub audits_all: bool,
    /// Of the system's and the user's file.
    pub faults: Vec<Failure>,
    pub workspace: Option<Workspace>,
    /// The built-in names that get a shim only where the real program exists.
    pub optional_shims: Vec<String>,
}

impl Config {
    pub fn load(invocation: &Invocation) -> Result<Self> {
        let mut config = Self::without_workspace(Home::locate(invocation)?);
        config.workspace = Workspace::find(&config.home, invocation);
        if let Some(workspace) = &config.workspace {
            config.policy.layers.push(workspace.layer());
            config.audits_all |= workspace.audits_all();
        }
        Ok(config)
    }

    pub fn without_workspace(home: Home) -> Self {
        let built_in = parse::parse(BUILT_IN, Scope::BuiltIn);
        let mut config = Self {
            policy: Policy { layers: vec![built_in.layer] },
            audits_all: false,
            faults: Vec::new(),
            workspace: None,
            optional_shims: built_in.optional_shims,
            home,
        };
        for file in [Path::new(SYSTEM_FILE), &config.home.config()] {
            let parsed = match text::read_if_there(file) {
                Ok(None) => continue,
                Ok(Some(text)) => parse::parse(&text, Scope::Machine(file)),
                Err(fault) => Parsed::unreadable(file, fault),
            };
            config.audits_all |= parsed.audits_all;
            config.faults.extend(parsed.fault);
            config.policy.layers.push(parsed.layer);
        }
        config
    }

    /// The first fault in any of the files.
    pub fn fault(&self) -> Option<&Failure> {
        self.faults.first().or_else(|| self.workspace.as_ref()?.fault())
    }

    /// The workspace's directory. With no `.dual.toml`, that is the git root or else the current one.
    pub fn root(&self, invocation: &Invocation) -> Result<PathBuf> {
        if let Some(workspace) = &self.workspace {
            return Ok(workspace.root.clone());
        }
        let directory = invocation.working_directory()?;
        Ok(git::Repository::around(directory).map_or(directory.into(), |repository| repository.top))
    }

    /// The workspace to run in.
    pub fn trusted(&self, invocation: &Invocation) -> Result<TrustedWorkspace> {
        if let Some(fault) = self.fault() {
            return Err(fault.clone());
        }
        match &self.workspace {
            Some(workspace) => workspace.trusted(&self.home),
            None => TrustedWorkspace::bare(&self.home, &self.root(invocation)?),
        }
    }
}
