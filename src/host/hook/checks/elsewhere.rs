//! Finds the rules that the shim would apply to a command that names another workspace.

use std::path::PathBuf;

use super::Checks;
use crate::common::model::environment::Environment;
use crate::common::model::invocation::Invocation;
use crate::host::config::Config;
use crate::host::guard::{Caller, config_if_elsewhere};
use crate::host::hook::paths::file_name;
use crate::host::hook::text::{is_known, shown};
use crate::host::hook::walk::Run;
use crate::host::policy::docker::Tool;
use crate::host::policy::which;

impl Checks<'_> {
    /// The call that the shim would get, and the config that it would choose. `None` if the agent's own config applies.
    pub(super) fn elsewhere(&self, run: &Run) -> Option<(Invocation, Config)> {
        let call = self.as_typed(run)?;
        let named_from = |given: &Config| config_if_elsewhere(given, &call, Caller::Hook).ok().flatten();
        let config = if call.directory == self.invocation.directory {
            named_from(self.config)?
        } else {
            let given = Config::load(&call).ok()?;
            match named_from(&given) {
                Some(config) => config,
                None => named_from(self.config).and(Some(given))?,
            }
        };
        Some((call, config))
    }

    /// `None` unless the command may name a place, and all of its words are known.
    pub(super) fn as_typed(&self, run: &Run) -> Option<Invocation> {
        let call = self.invocation.with_argv(run.argv.iter().map(Into::into).collect());
        let may_name_place = Tool::named(file_name(&run.argv[0])).is_some()
            || which::without_places(call.name(), call.arguments()).is_some();
        if !may_name_place || !run.argv.iter().all(|word| is_known(word)) {
            return None;
        }
        let written = PathBuf::from(shown(&run.directory));
        let mut environment = Environment(call.environment);
        environment.set("PWD", &written);
        for (name, values) in &run.compose.variables {
            match &values[..] {
                [value] if is_known(value) => environment.set(name, value),
                _ => environment.remove(name),
            }
        }
        Some(Invocation { directory: Some(written.canonicalize().ok()?), environment: environment.0, ..call })
    }
}
