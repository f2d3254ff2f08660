//! The virtualenv whose python a routed command is to get.

use std::path::{Path, PathBuf};

use super::RunError;
use crate::common::model::invocation::Invocation;
use crate::common::model::spec::ContainerSpec;
use crate::host::config::{TrustedWorkspace, virtualenvs};

pub struct Virtualenv {
    pub root: PathBuf,
    /// The virtualenv's path in the container. `None` if it is not mounted.
    pub inside: Option<PathBuf>,
}

impl Virtualenv {
    pub fn find(workspace: &TrustedWorkspace, spec: &ContainerSpec, invocation: &Invocation) -> Option<Self> {
        Some(Self::at(virtualenvs::all(&workspace.settings, invocation).next()?, spec))
    }

    pub fn activated(spec: &ContainerSpec, invocation: &Invocation) -> Option<Self> {
        Some(Self::at(virtualenvs::activated(invocation)?, spec))
    }

    fn at(root: &Path, spec: &ContainerSpec) -> Self {
        // If the path leads through a symlink, its target must be mounted too.
        let real = root.canonicalize().ok().and_then(|real| spec.inside(&real));
        Self { root: root.into(), inside: real.map(|real| spec.inside(root).unwrap_or(real)) }
    }

    /// Whether the command is one of the virtualenv's programs.
    pub fn has(&self, invocation: &Invocation) -> bool {
        invocation.argv[0] == invocation.name()
            && self.root.join("bin").join(invocation.name()).symlink_metadata().is_ok()
    }

    pub fn error(&self, cause: impl Into<String>) -> RunError {
        RunError::Virtualenv { root: self.root.clone(), cause: cause.into(), is_mounted: self.inside.is_some() }
    }
}
