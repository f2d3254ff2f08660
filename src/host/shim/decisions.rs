//! The shim's choices, as pure functions. A fact that costs a system call comes as a closure, and is asked only if needed.

use std::ffi::OsStr;
use std::path::Path;

use crate::common::model::invocation::Invocation;
use crate::host::guard::{Caller, UNROUTED};
use crate::host::policy::socket::Client;
use crate::host::policy::{Decision, Route, Verdict};

/// Tells the workspace's socket what the guard has already let through. `is_own` means that `own = "allow"` decided.
pub fn socket_client(decision: &Decision, is_own: bool) -> Client {
    match &decision.guard {
        _ if is_own => Client::OwnLine,
        None => Client::HarmlessLine,
        Some(finding) if finding.volumes.is_some() => Client::VolumesLine,
        Some(_) => Client::AllowedLine,
    }
}

pub fn is_redirected(decision: &Decision) -> bool {
    decision.guard.as_ref().is_some_and(|finding| matches!(finding.verdict, Verdict::Redirect(_)))
}

/// A `config.toml` that cannot be read may block this very command, so the shim refuses to run it. `dual host` is the
/// exception, together with all that it calls, so that the user can still start an editor to fix the file.
pub fn may_ignore_unreadable_config(invocation: &Invocation, caller: Caller) -> bool {
    caller == Caller::Host || invocation.variable(UNROUTED).is_some()
}

/// The program to run. `dual run ./tool` means that very file, while the path of a shim only says which name was called.
pub fn program(invocation: &Invocation, caller: Caller, is_shim: impl FnOnce(&Path) -> bool) -> &OsStr {
    let typed = invocation.argv[0].as_os_str();
    if caller == Caller::Shim || is_shim(typed.as_ref()) { invocation.name() } else { typed }
}

/// An `auto` command stays on the host if its caller is in a sandbox, because the container is outside that sandbox.
pub fn stays_on_host(route: Route, is_in_sandbox: impl FnOnce() -> bool) -> bool {
    match route {
        Route::Host => true,
        Route::Auto => is_in_sandbox(),
        Route::Container | Route::Unknown => false,
    }
}

/// What a script runs on a host that has no program of this name.
pub fn next_choice(name: &OsStr) -> Option<&'static str> {
    match name.to_str()? {
        "python" => Some("python3"),
        "pip" => Some("pip3"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::guard::testing::{decision, invocation};

    #[test]
    fn the_socket_may_do_only_what_the_guard_let_through() {
        for (config, line, is_own, expected) in [
            ("", "docker compose up", false, Client::HarmlessLine),
            ("", "DUAL_ALLOW=down docker compose down", false, Client::AllowedLine),
            ("", "DUAL_ALLOW=down,volumes docker compose down -v", false, Client::VolumesLine),
            ("[guard]\nremove = 'allow'", "docker rm db", false, Client::AllowedLine),
            // With `volumes` lifted, compose may be told at its prompt to delete a changed volume.
            ("", "DUAL_ALLOW=volumes docker compose up", false, Client::VolumesLine),
            ("", "DUAL_ALLOW=volumes docker ps", false, Client::HarmlessLine),
            ("", "docker compose down", true, Client::OwnLine),
        ] {
            assert_eq!(socket_client(&decision(config, &invocation(line), Caller::Shim), is_own), expected, "{line}");
        }
    }

    #[test]
    fn only_a_command_of_the_redirected_class_is_redirected() {
        let config = "[guard]\nbuild = { redirect = 'nerdctl' }";
        for (line, expected) in [("docker build .", true), ("docker ps", false), ("docker rm db", false)] {
            assert_eq!(is_redirected(&decision(config, &invocation(line), Caller::Shim)), expected, "{line}");
        }
    }

    #[test]
    fn only_dual_host_runs_a_command_while_the_config_is_unreadable() {
        for (line, caller, expected) in [
            ("vim config.toml", Caller::Host, true),
            ("DUAL_UNROUTED=1 node x", Caller::Shim, true),
            ("DUAL_UNROUTED= node x", Caller::Shim, false),
            ("node x", Caller::Shim, false),
            ("node x", Caller::Run, false),
            ("docker ps", Caller::Allow, false),
        ] {
            assert_eq!(may_ignore_unreadable_config(&invocation(line), caller), expected, "{line}");
        }
    }

    #[test]
    fn a_path_names_a_file_unless_it_is_a_shim() {
        for (typed, caller, expected) in [
            ("/shims/python3.12", Caller::Shim, "python3.12"),
            ("/elsewhere/npm", Caller::Shim, "npm"),
            ("/shims/npm", Caller::Run, "npm"),
            ("./tool", Caller::Run, "./tool"),
            ("/usr/bin/docker", Caller::Allow, "/usr/bin/docker"),
            ("npm", Caller::Host, "npm"),
        ] {
            assert_eq!(program(&invocation(typed), caller, |path| path.starts_with("/shims")), expected);
        }
    }

    #[test]
    fn a_sandbox_keeps_only_an_auto_command_on_the_host() {
        assert!(stays_on_host(Route::Auto, || true));
        assert!(!stays_on_host(Route::Auto, || false));
        for (route, expected) in [(Route::Host, true), (Route::Container, false), (Route::Unknown, false)] {
            assert_eq!(stays_on_host(route, || panic!("{route:?} needs no test for a sandbox")), expected);
        }
    }
}
