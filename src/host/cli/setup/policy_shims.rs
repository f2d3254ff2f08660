//! Links the shims that the policy needs on this machine, and removes those that it no longer needs.

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::cli::trust::runners_to_shim;
use crate::host::config::Config;
use crate::host::policy::{Action, Route};
use crate::host::state::programs;
use crate::host::state::shims::{self, Kind};

pub fn link(config: &Config, invocation: &Invocation) -> Result<()> {
    config.faults.iter().for_each(Failure::print);
    let absent = absent_tools(config, invocation);
    let rules = config.policy.layers.iter().flat_map(|layer| &layer.commands);
    let ruled = rules.filter_map(|rule| {
        Some((rule.shim()?, if rule.origin.file.is_none() { Kind::Everywhere } else { Kind::ByRule }))
    });
    let optional = config.optional_shims.iter().map(|name| (name, Kind::Everywhere));
    for (name, kind) in optional.chain(ruled).filter(|(name, _)| !absent.contains(name)) {
        shims::add(&config.home, name, kind)?;
    }
    for name in config.policy.layers.iter().flat_map(|layer| runners_to_shim(layer, invocation)) {
        shims::add(&config.home, name, Kind::ByRule)?;
    }
    for name in stale(config, &absent) {
        shims::remove(&config.home, name)?;
        report::note(format!("removed the shim for {name}, which is no longer on PATH"));
    }
    Ok(())
}

/// The optional tools that get no shim, because the host lacks the program and no rule routes it to a container. A shim
/// would only make such a tool look installed.
pub fn absent_tools<'a>(config: &'a Config, invocation: &Invocation) -> Vec<&'a String> {
    let is_routed = |name: &String| {
        let mut rules = config.policy.layers.iter().flat_map(|layer| &layer.commands);
        rules.any(|rule| rule.words[0] == *name && matches!(rule.action, Action::Route(route) if route != Route::Host))
    };
    let is_absent = |name: &&String| !is_routed(name) && programs::real(name.as_ref(), invocation).next().is_none();
    config.optional_shims.iter().filter(is_absent).collect()
}

/// The absent tools that still have a shim. A shim that was linked for a rule is never stale, because the rule may
/// belong to another workspace.
pub fn stale<'a>(config: &Config, absent: &[&'a String]) -> Vec<&'a str> {
    let linked = shims::list(&config.home);
    let is_stale = |name: &&String| {
        linked.contains(name) && matches!(shims::kind(&config.home, name.as_ref()), Ok(Some(Kind::Everywhere)))
    };
    absent.iter().copied().filter(is_stale).map(String::as_str).collect()
}
