//! Gathers from the system what the policy's pure decision needs.

use super::orphans;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::proto::is_in_container;
use crate::host::compose::env_file;
use crate::host::config::{Config, Workspace};
use crate::host::policy::docker::{Tool, line};
use crate::host::policy::which::Exception;
use crate::host::policy::{Call, Class, Decision, Facts, Override, Route, Verdict, decide};
use crate::host::state::shims::{self, Kind};

/// `dual host` sets this variable, so that nothing that its command calls is routed either.
pub const UNROUTED: &str = "DUAL_UNROUTED";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Shim,
    /// `dual run`.
    Run,
    /// `dual host`.
    Host,
    /// `dual allow`.
    Allow,
    /// A container that calls one of the host's programs.
    Container,
    /// `dual explain`.
    Explain,
    /// The coding agent's hook, which ignores `DUAL_ALLOW`.
    Hook,
}

pub fn judge(invocation: &Invocation, config: &Config, caller: Caller) -> Decision {
    judge_with(invocation, config, caller, facts(invocation))
}

/// What can be found out about a line without an engine.
pub fn facts(invocation: &Invocation) -> Facts {
    Facts { removes_orphans: orphans::cause(invocation, &env_file::read), ..Facts::default() }
}

/// The decision that applies if the line touches only the workspace's own things. `None` unless `otherwise` blocks the
/// line or asks about it, and that decision would let it through.
pub fn judge_if_own(
    invocation: &Invocation,
    config: &Config,
    caller: Caller,
    otherwise: &Decision,
) -> Option<Decision> {
    let is_held =
        |decision: &Decision| decision.guard.as_ref().is_some_and(|finding| finding.verdict >= Verdict::Confirm);
    let may_be_own = is_held(otherwise)
        && has_own_things(config)
        && Tool::named(invocation.name()).and_then(|tool| line::reach(tool, invocation.arguments())).is_some();
    if !may_be_own {
        return None;
    }
    let decision = judge_with(invocation, config, caller, Facts { is_own: true, ..facts(invocation) });
    (!is_held(&decision)).then_some(decision)
}

/// Whether a line under this config can mean things that are the caller's own.
pub fn has_own_things(config: &Config) -> bool {
    let is_granted = |workspace: &Workspace| workspace.is_trusted && workspace.settings().grants.docker == Docker::Own;
    config.missing.is_none()
        // Another workspace's things are not the caller's own, although the line acts as that workspace.
        && !config.choice.elsewhere.as_ref().is_some_and(|elsewhere| elsewhere.is_from_workspace)
        && config.workspace.as_ref().is_some_and(is_granted)
}

pub fn judge_with(invocation: &Invocation, config: &Config, caller: Caller, facts: Facts) -> Decision {
    let name = invocation.name();
    let stands_for = if name == "docker" { invocation.variable("DOCKER_BIN").and_then(Tool::named) } else { None };
    let call = Call {
        name,
        arguments: invocation.arguments(),
        tools: Tool::named(name).into_iter().chain(stands_for.filter(|&tool| tool != Tool::Docker)).collect(),
        facts,
        lift: match caller {
            Caller::Allow => Override::Everything,
            Caller::Hook => Override::Classes(Vec::new()),
            _ => Override::Classes(allowed(invocation).filter_map(Class::named).collect()),
        },
        settled: settled(invocation, config, caller),
        unruled: unruled(invocation, config, caller),
    };
    decide(&call, &config.policy)
}

/// The words of `DUAL_ALLOW`.
pub(super) fn allowed(invocation: &Invocation) -> impl Iterator<Item = &str> {
    invocation.text_variable("DUAL_ALLOW").unwrap_or_default().split([',', ' ']).filter(|word| !word.is_empty())
}

/// The route and its reason, where the circumstances decide it whatever the rules say.
fn settled(invocation: &Invocation, config: &Config, caller: Caller) -> Option<(Route, &'static str)> {
    let is_for_other_name = || {
        matches!(config.choice.exception, Some(Exception::OtherName(_)))
            && config.policy.is_auto(invocation.name(), invocation.arguments())
    };
    match &config.outermost {
        _ if caller == Caller::Container => Some((Route::Host, "the container calls it on the host")),
        None if caller != Caller::Run && !may_have_unknown_rule(invocation, config) => {
            Some((Route::Host, "this is not in a workspace"))
        }
        // HOME is shared, so a login shell in the container puts the shims on its PATH.
        _ if is_in_container() => Some((Route::Host, "this is the container already")),
        _ if is_for_other_name() => Some((Route::Host, "its rule is `auto`, and it names another workspace")),
        _ if caller == Caller::Run => Some((Route::Container, "dual run")),
        _ if invocation.variable(UNROUTED).is_some() => Some((Route::Host, "it is called under `dual host`")),
        _ if matches!(config.choice.exception, Some(Exception::HostProgram)) => {
            Some((Route::Host, "its script is a program of the host's"))
        }
        _ => None,
    }
}

/// The route and its reason, for a line that no rule matches.
fn unruled(invocation: &Invocation, config: &Config, caller: Caller) -> (Route, &'static str) {
    if may_have_unknown_rule(invocation, config) {
        return (Route::Unknown, "a rule asked for its shim, and a file with rules cannot be read");
    }
    let kind = if config.outermost.is_some() { shims::kind(&config.home, invocation.name()) } else { Ok(None) };
    match kind {
        Err(_) => (Route::Unknown, "the list of shims cannot be read"),
        Ok(Some(Kind::ByRule)) if config.has_virtualenv_tool(invocation.name(), invocation) => {
            (Route::Container, "it is a program of the virtualenv, and python is routed")
        }
        Ok(Some(Kind::ByRule)) => (Route::Host, "no rule here names it"),
        Ok(None) if caller != Caller::Shim => (Route::Host, "it has no shim"),
        Ok(_) => (Route::Container, "it has a shim, and no rule says otherwise"),
    }
}

/// Whether the name has a shim only because some rule names it, and that rule may be in a file that cannot be read.
fn may_have_unknown_rule(invocation: &Invocation, config: &Config) -> bool {
    config.unknown_rules().is_some()
        && matches!(shims::kind(&config.home, invocation.name()), Ok(Some(Kind::ByRule)) | Err(_))
}
