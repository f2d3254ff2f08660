//! The programs in a workspace's virtualenv, such as `ruff` and `pytest`. Where `python` is routed, they are routed too.
//! Without shims for them, people would activate the virtualenv, and run them with the host's Python.

use std::ffi::OsStr;
use std::path::PathBuf;

use rustix::fs::{Access, access};

use super::Config;
use crate::common::model::invocation::Invocation;
use crate::common::model::report;
use crate::host::policy::{Action, Route};
use crate::host::state::shims::{self, Kind};
use crate::host::state::{Result, files};

impl Config {
    /// Whether the name is one of those programs.
    pub fn has_virtualenv_tool(&self, name: &OsStr, invocation: &Invocation) -> bool {
        self.virtualenv_bins(invocation).iter().any(|bin| bin.join(name).symlink_metadata().is_ok())
    }

    /// Makes a shim for each of those programs that has none. Such a shim passes through wherever the program is not a
    /// virtualenv's.
    pub fn link_virtualenv_tools(&self, invocation: &Invocation) {
        if let Err(error) = self.try_to_link(invocation) {
            report::warn(error);
        }
    }

    fn try_to_link(&self, invocation: &Invocation) -> Result<()> {
        let programs: Vec<PathBuf> =
            self.virtualenv_bins(invocation).iter().flat_map(|bin| files::entries(bin)).collect();
        if programs.is_empty() || !self.home.binary().exists() {
            return Ok(());
        }
        let linked = files::entries(&self.home.bin());
        for program in programs {
            let Some(name) = program.file_name().and_then(OsStr::to_str) else { continue };
            // These scripts are for a shell to source. A link to the container's interpreter may lead nowhere here.
            let is_for_a_shell = ["activate", "deactivate"].iter().any(|start| name.to_lowercase().starts_with(start));
            let can_run = || program.is_symlink() || program.is_file() && access(&program, Access::EXEC_OK).is_ok();
            if !linked.iter().any(|shim| shim.ends_with(name))
                && !is_for_a_shell
                && shims::is_valid_name(name)
                && can_run()
            {
                shims::add(&self.home, name, Kind::ByRule)?;
            }
        }
        Ok(())
    }

    /// The `bin` of the activated virtualenv and of those in `path`. There are none if `python` runs on the host.
    fn virtualenv_bins(&self, invocation: &Invocation) -> Vec<PathBuf> {
        let is_routed = |name: &&str| {
            let rule = self.policy.route(name.as_ref(), &[]);
            rule.is_some_and(|rule| matches!(rule.action, Action::Route(Route::Container | Route::Auto)))
        };
        let Some(workspace) = &self.workspace else { return Vec::new() };
        if !["python", "python3"].iter().any(is_routed) {
            return Vec::new();
        }
        let activated = invocation.path_variable("VIRTUAL_ENV").map(|root| root.join("bin"));
        let activated = activated.filter(|bin| invocation.search_path().contains(bin));
        let bins = activated.into_iter().chain(workspace.settings().path.iter().cloned());
        bins.filter(|bin| bin.ends_with("bin") && bin.with_file_name("pyvenv.cfg").exists()).collect()
    }
}
