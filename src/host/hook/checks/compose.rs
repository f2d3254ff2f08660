//! Finds what a compose line would do beyond its words, given the directory, variables and files of the agent's
//! command.

use std::io;
use std::path::Path;

use crate::common::model::invocation::Invocation;
use crate::host::compose::env_file;
use crate::host::guard::orphans;
use crate::host::hook::paths;
use crate::host::hook::text::{UNKNOWN, is_known, shown};
use crate::host::hook::walk::Run;
use crate::host::policy::Facts;
use crate::host::policy::docker::Tool;
use crate::host::policy::docker::line::Line;

/// `call` is one reading of the run. If the call will go through a shim, anything that is not known yet is left for the
/// shim to check.
pub fn facts(run: &Run, call: &Invocation, avoids_shims: bool) -> Facts {
    let Some(line) = Tool::named(call.name()).and_then(|tool| Line::of_compose(tool, call.arguments())) else {
        return Facts::default();
    };
    let read = |path: &Path| {
        let resolved = paths::resolve("/", &path.to_string_lossy());
        let mut text = if !path.to_string_lossy().contains(&shown(&UNKNOWN.to_string())) {
            env_file::read(path)?
        } else if avoids_shims {
            return Err(io::Error::other("its path is not known until the command runs"));
        } else {
            String::new()
        };
        for (_, written) in run.compose.files.iter().filter(|(known, _)| shown(known) == resolved) {
            text = format!("{text}\n{}", if avoids_shims { written.replace(UNKNOWN, "1") } else { shown(written) });
        }
        Ok(text)
    };
    let bare = Invocation { directory: Some(shown(&run.directory).into()), ..call.clone() };
    let mut with_variables = bare.clone();
    for (name, values) in &run.compose.variables {
        with_variables.environment.retain(|(other, _)| other != name.as_str());
        let value = worst_value(name, values, avoids_shims);
        with_variables.environment.extend(value.map(|value| (name.into(), value.into())));
    }
    let mut removes_orphans = orphans::cause(&with_variables, &read);
    if removes_orphans.is_none() && run.has_other_environment {
        removes_orphans = orphans::cause(&Invocation { environment: Vec::new(), ..bare }, &read);
    }
    let agrees = avoids_shims && run.compose.answers_yes && line.may_ask_about_volumes() && line.verb() != "run";
    let deletes_volumes =
        if agrees { Some("its input tells compose to delete a volume whose definition changed".into()) } else { None };
    Facts { removes_orphans, deletes_volumes, is_own: false }
}

/// Of the values that a variable may have, the one with which compose is most likely to remove orphans.
fn worst_value(name: &str, values: &[String], avoids_shims: bool) -> Option<String> {
    let value = values.iter().max_by_key(|value| (orphans::is_true(value), !is_known(value)))?;
    match name {
        _ if is_known(value) => Some(value.clone()),
        "COMPOSE_FILE" | "COMPOSE_ENV_FILES" => Some(format!("{0}/{0}", shown(value))),
        "COMPOSE_DISABLE_ENV_FILE" => None,
        _ => Some(if avoids_shims { "1" } else { "0" }.into()),
    }
}
