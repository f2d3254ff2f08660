//! Finds a command's virtualenvs, and gives shims to their programs, such as `ruff` and `pytest`.
//!
//! Where `python` is routed, those programs are routed too. Without shims for them, people would activate the virtualenv,
//! and run them with the host's Python.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};

use super::Config;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report;
use crate::common::model::settings::Settings;
use crate::host::policy::{Action, Route};
use crate::host::state::shims::{self, Kind};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Result, files};

/// A directory that changed more recently than this may change again and keep its time, because clocks are coarse, and
/// because pip makes a program executable only after it has written it.
const SETTLED: Duration = Duration::from_secs(2);

/// The activated virtualenv, and then those in `path`. A command gets the programs of the first.
pub fn all<'a>(settings: &'a Settings, invocation: &'a Invocation) -> impl Iterator<Item = &'a Path> {
    activated(invocation).into_iter().chain(in_path(settings))
}

pub fn activated(invocation: &Invocation) -> Option<&Path> {
    let root = invocation.path_variable("VIRTUAL_ENV")?;
    (invocation.search_path().contains(&root.join("bin")) && exists(root)).then_some(root)
}

/// The virtualenvs whose `bin` is in the workspace's `path`.
pub fn in_path(settings: &Settings) -> impl Iterator<Item = &Path> {
    settings
        .path
        .iter()
        .filter(|entry| entry.ends_with("bin"))
        .filter_map(|bin| bin.parent())
        .filter(|root| exists(root))
}

pub fn exists(root: &Path) -> bool {
    root.join("pyvenv.cfg").exists()
}

impl Config {
    pub fn has_virtualenv_tool(&self, name: &OsStr, invocation: &Invocation) -> bool {
        self.routed_bins(invocation).iter().any(|bin| bin.join(name).symlink_metadata().is_ok())
    }

    /// Makes a shim for each program that has none. Such a shim passes through wherever the program is not a virtualenv's.
    pub fn link_virtualenv_tools(&self, invocation: &Invocation) {
        self.link_programs(&self.routed_bins(invocation)).unwrap_or_else(report::warn);
    }

    /// As `link_virtualenv_tools`, but it lists no directory unless one has changed since the last call.
    pub fn link_new_virtualenv_tools(&self, dir: &WorkspaceDir, invocation: &Invocation) {
        let bins = self.routed_bins(invocation);
        let times: Vec<_> =
            bins.iter().filter_map(|bin| Some((bin.clone(), bin.metadata().ok()?.modified().ok()?))).collect();
        let seen = dir.directory.join("virtualenvs.json");
        if times.is_empty() || files::read_json(&seen).is_ok_and(|seen: Vec<_>| times == seen) {
            return;
        }
        let is_settled = times.iter().all(|(_, time)| time.elapsed().is_ok_and(|age| age > SETTLED));
        match self.link_programs(&bins) {
            Ok(()) if is_settled => drop(files::write_cache(&seen, &times).or_log("note the virtualenvs")),
            linked => linked.unwrap_or_else(report::warn),
        }
    }

    fn link_programs(&self, bins: &[PathBuf]) -> Result<()> {
        if !self.home.binary().exists() {
            return Ok(());
        }
        for program in bins.iter().flat_map(|bin| files::entries(bin)) {
            let Some(name) = program.file_name().and_then(OsStr::to_str) else { continue };
            // These scripts are for a shell to source.
            let is_for_a_shell = ["activate", "deactivate"].iter().any(|start| name.to_lowercase().starts_with(start));
            // A link to the container's interpreter may lead nowhere on the host.
            let can_run = || program.is_symlink() || program.is_file() && access(&program, Access::EXEC_OK).is_ok();
            if !is_for_a_shell
                && shims::is_valid_name(name)
                && files::is_absent(&self.home.bin().join(name))
                && can_run()
            {
                shims::add(&self.home, name, Kind::ByRule)?;
            }
        }
        Ok(())
    }

    /// The `bin` of each virtualenv. There are none if `python` runs on the host.
    fn routed_bins(&self, invocation: &Invocation) -> Vec<PathBuf> {
        let Some(workspace) = &self.workspace else { return Vec::new() };
        let bins: Vec<PathBuf> = all(workspace.settings(), invocation).map(|root| root.join("bin")).collect();
        if bins.is_empty() {
            return bins;
        }
        let is_routed = |name: &OsStr| match self.policy.route(name, &[]) {
            Some(rule) => matches!(rule.action, Action::Route(Route::Container | Route::Auto)),
            None => matches!(shims::kind(&self.home, name), Ok(Some(Kind::Everywhere))),
        };
        if ["python", "python3"].map(OsStr::new).into_iter().any(is_routed) { bins } else { Vec::new() }
    }
}
