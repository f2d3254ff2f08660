//! Reads the policy's layers and the workspace. A fault in a file is kept and not raised, because
//! commands that pass through must keep working.

pub mod devcontainer;
mod error;
pub mod files;
pub mod grants;
mod image_metadata;
pub mod implied;
mod keys;
mod kubernetes;
mod limits;
mod local;
pub mod lookup;
pub mod migrate;
pub mod named_places;
mod parse;

pub mod place;
mod records;
mod rules;
mod sandbox;
mod servers;
mod siblings;
mod source;
pub mod template;
#[cfg(test)]
pub mod tests;
mod values;
mod variables;
mod version_files;
pub mod virtualenvs;
mod workspace;

use std::path::{Path, PathBuf};

pub use devcontainer::expand_container_env;
pub use error::TrustError;
pub use files::{FILE_NAME, LOCAL_FILE_NAME};
pub use keys::is_image_name;
pub use records::last_settings;
pub use servers::is_server_name;
pub use workspace::{TrustedWorkspace, Workspace};

use self::lookup::Missing;
use self::parse::{Parsed, Scope};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::host::policy::Policy;
use crate::host::policy::which::Choice;
use crate::host::state::{Home, git, links, text};

const BUILT_IN: &str = include_str!("../../../shimdir/policy.toml");
pub const SYSTEM_FILE: &str = "/etc/dual/config.toml";

pub struct Config {
    pub home: Home,
    pub policy: Policy,
    pub audits_all: bool,
    /// The user lets a routed command leave its caller's sandbox.
    pub leaves_sandbox: bool,
    /// What is wrong with the system's file, the user's, or dual's own.
    pub faults: Vec<Failure>,
    pub has_unreadable_file: bool,
    pub workspace: Option<Workspace>,
    /// A workspace nearer than that, which cannot be read.
    pub missing: Option<Missing>,
    /// The directory of the outermost workspace whose rules hold here.
    pub outermost: Option<PathBuf>,
    /// The built-in names that get a shim only where the real program exists.
    pub optional_shims: Vec<String>,
    /// Why one command gets this config. `guard::config_for` sets it.
    pub choice: Choice,
}

impl Config {
    pub fn load(invocation: &Invocation) -> Result<Self> {
        let mut config = Self::without_workspace(Home::locate(invocation)?);
        let unmigrated = migrate::run_if_needed(&config.home, invocation).err();
        let found = lookup::find(&config.home, invocation);
        config.policy.layers.extend(found.layers);
        config.audits_all |= found.workspace.as_ref().is_some_and(Workspace::audits_all);
        (config.workspace, config.missing, config.outermost) = (found.workspace, found.missing, found.outermost);
        if config.outermost.is_some() {
            config.faults.extend(unmigrated.map(Failure::from));
        }
        Ok(config)
    }

    /// As for a command in that directory.
    pub fn load_at(directory: &Path, invocation: &Invocation) -> Result<Self> {
        Self::load(&Invocation { directory: Some(directory.into()), ..invocation.clone() })
    }

    pub fn without_workspace(home: Home) -> Self {
        let built_in = parse::parse(BUILT_IN, Scope::BuiltIn);
        let mut config = Self {
            policy: Policy { layers: vec![built_in.layer] },
            audits_all: false,
            leaves_sandbox: false,
            faults: Vec::new(),
            has_unreadable_file: false,
            workspace: None,
            missing: None,
            outermost: None,
            optional_shims: built_in.optional_shims,
            choice: Choice::default(),
            home,
        };
        for (file, is_reachable) in
            [(Path::new(SYSTEM_FILE), Ok(())), (&config.home.config(), links::check(&config.home))]
        {
            let parsed = match is_reachable.and_then(|()| text::read_if_there(file)) {
                Ok(None) => continue,
                Ok(Some(text)) => parse::parse(&text, Scope::Machine(file)),
                Err(fault) => {
                    config.has_unreadable_file = true;
                    Parsed::unreadable(file, fault.into())
                }
            };
            config.audits_all |= parsed.audits_all;
            config.leaves_sandbox = parsed.leaves_sandbox.unwrap_or(config.leaves_sandbox);
            config.faults.extend(parsed.fault);
            config.policy.layers.push(parsed.layer);
        }
        config
    }

    /// The first fault in any of the files.
    pub fn fault(&self) -> Option<&Failure> {
        self.faults.first().or_else(|| self.workspace.as_ref()?.fault())
    }

    /// A `config.toml` of which not one line could be read, so that any of its blocks may be lifted.
    pub fn unreadable_file(&self) -> Option<&Failure> {
        if self.has_unreadable_file { self.faults.first() } else { None }
    }

    /// Why some rules may be unknown.
    pub fn unknown_rules(&self) -> Option<Failure> {
        self.faults.first().cloned().or_else(|| self.missing.as_ref()?.damage.clone())
    }

    /// Why rules hold here that the nearest file does not have, and the way out.
    pub fn why_rules_are_held(&self) -> Option<Failure> {
        if let Some(missing) = &self.missing {
            return Some(missing.failure());
        }
        let workspace = self.workspace.as_ref()?;
        if workspace.is_trusted {
            return workspace.lost_file();
        }
        workspace.fault().cloned().or_else(|| workspace.trusted(&self.home).err().map(Into::into))
    }

    /// The workspace's directory. With no `.dual.toml`, that is the git root or else the current one.
    pub fn root(&self, invocation: &Invocation) -> Result<PathBuf> {
        let missing = self.missing.as_ref().map(|missing| &missing.root);
        if let Some(root) = missing.or(self.workspace.as_ref().map(|workspace| &workspace.root)) {
            return Ok(root.clone());
        }
        let directory = invocation.working_directory()?;
        Ok(git::Repository::around(directory).map_or(directory.into(), |repository| repository.top))
    }

    /// Whether the caller is in a sandbox that its commands must stay in.
    pub fn is_confined(&self) -> bool {
        !self.leaves_sandbox && self.home.forbids_writing()
    }

    /// The workspace, for a caller that is to run something in its container.
    pub fn to_run_in(&self, invocation: &Invocation) -> Result<TrustedWorkspace> {
        if self.is_confined() {
            return Err(sandbox::refusal(&self.home, invocation));
        }
        self.trusted(invocation)
    }

    /// The workspace, if its settings may be acted on.
    pub fn trusted(&self, invocation: &Invocation) -> Result<TrustedWorkspace> {
        if let Some(fault) = self.fault() {
            return Err(fault.clone());
        }
        if let Some(missing) = &self.missing {
            return Err(missing.failure());
        }
        match &self.workspace {
            Some(workspace) => Ok(workspace.trusted(&self.home)?),
            None => TrustedWorkspace::bare(&self.home, &self.root(invocation)?),
        }
    }
}
