//! Refuses the subcommands of dual that an agent may not run.

use std::path::{Path, PathBuf};

use super::{ASK_THE_OWNER, Checks, Refusal};
use crate::common::model::invocation::Invocation;
use crate::host::config::Config;
use crate::host::hook::paths::{self, file_name};
use crate::host::hook::text::{UNKNOWN, is_known};
use crate::host::hook::walk::Run;
use crate::host::policy::docker::Tool;
use crate::host::policy::options::Options;
use crate::host::state::identity::Identity;
use crate::host::state::{names, shims};

impl Checks<'_> {
    pub(super) fn subcommand(&self, run: &Run) -> Option<Refusal> {
        if !shims::is_own_name(file_name(&run.argv[0]).as_ref()) {
            return None;
        }
        let (verb, arguments) = run.argv[1..].split_first()?;
        let options = Options::parse(arguments, "");
        let lifts_the_guard = match (verb.as_str(), &options.operands[..]) {
            ("allow", operands) => !operands.is_empty() || !options.has("-h --help"),
            _ if options.has("-h --help") => false,
            ("setup", _) => options.has("--uninstall"),
            ("shim", ["remove", names @ ..]) => names.iter().any(|name| Tool::named(name).is_some()),
            ("prune", _) if options.has("--data") || !arguments.iter().all(|word| is_known(word)) => {
                return self.as_command(run, Vec::new(), true, "it deletes the data of checkouts that are gone");
            }
            ("down", names) if options.has("--all") || !self.is_own_workspace(&run.directory, names) => {
                let message = "blocked `dual down` of a workspace other than this one, where others may be at work";
                return Some(Refusal::new("an agent cannot end another workspace", message, ASK_THE_OWNER));
            }
            ("reset", _) if !self.is_own_workspace(&run.directory, &[]) => {
                let message = "blocked `dual reset` in a workspace other than this one, whose data others may be using";
                return Some(Refusal::new("an agent cannot reset another workspace", message, ASK_THE_OWNER));
            }
            _ => false,
        };
        if lifts_the_guard { Some(Refusal::lifts_the_guard()) } else { None }
    }

    /// With no names, `dual down` ends the workspace around its directory.
    pub(super) fn is_own_workspace(&self, directory: &str, names: &[&str]) -> bool {
        let here = self.invocation.directory.as_ref().map_or(UNKNOWN.into(), |here| here.to_string_lossy().to_string());
        if names.is_empty() && directory == here {
            return true;
        }
        let Ok(own) = self.config.root(self.invocation) else { return false };
        let is_in_own = |path: &str| is_known(path) && self.workspace_around(path).as_ref() == Some(&own);
        let Ok(known) = names::all(&self.config.home) else { return false };
        let is_own = |name: &&str| {
            let named = known.iter().find(|entry| entry.name.eq_ignore_ascii_case(name));
            match named {
                Some(entry) => entry.root(&self.config.home).as_ref() == Some(&own),
                None if name.contains('/') || name.starts_with('.') => is_in_own(&paths::resolve(directory, name)),
                None => {
                    own.ends_with(name)
                        || Identity::of(&self.config.home, &own).is_ok_and(|identity| identity.id == *name)
                }
            }
        };
        if names.is_empty() { is_in_own(directory) } else { names.iter().all(is_own) }
    }

    fn workspace_around(&self, directory: &str) -> Option<PathBuf> {
        // A pattern may match several workspaces.
        let directory = Path::new(Some(directory).filter(|path| !path.contains(['*', '?']))?);
        let directory = Some(directory.canonicalize().unwrap_or(directory.into()));
        let there = Invocation { directory, ..self.invocation.clone() };
        Config::load(&there).ok()?.root(&there).ok()
    }
}
