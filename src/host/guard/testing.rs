//! Builds invocations and decisions for the unit tests of the guard and the shim, without reading any file.

use super::Caller;
use super::circumstances::allowed;
use crate::common::model::invocation::Invocation;
use crate::host::config::tests::policy;
use crate::host::policy::docker::Tool;
use crate::host::policy::{Call, Class, Decision, Facts, Override, Route, decide};

/// Splits the line at spaces. Leading `NAME=value` words become the environment.
pub fn invocation(line: &str) -> Invocation {
    let environment: Vec<_> = line.split(' ').map_while(|word| word.split_once('=')).collect();
    Invocation {
        argv: line.split(' ').skip(environment.len()).map(Into::into).collect(),
        environment: environment.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        ..Invocation::default()
    }
}

/// The decision outside any workspace, where `config` is the text of the user's `config.toml`.
pub fn decision(config: &str, invocation: &Invocation, caller: Caller) -> Decision {
    let call = Call {
        name: invocation.name(),
        arguments: invocation.arguments(),
        tools: Tool::named(invocation.name()).into_iter().collect(),
        facts: Facts::default(),
        lift: match caller {
            Caller::Allow => Override::Everything,
            _ => Override::Classes(allowed(invocation).filter_map(Class::named).collect()),
        },
        settled: None,
        unruled: (Route::Host, "it has no shim"),
    };
    decide(&call, &policy(["", config, ""]))
}
