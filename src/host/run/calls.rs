//! The variables that lead a routed command to the host's programs and to the engine's socket.

use std::ffi::OsStr;
use std::path::Path;

use super::docker_bin;
use crate::common::model::environment::Environment;
use crate::common::model::grants::{Credentials, Docker};
use crate::common::model::invocation::ENGINE_VARIABLES;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::proto::calls::{CALLER, Directory, ENGINE_SOCKET, GIT_HELPER, OPENERS};
use crate::host::config::TrustedWorkspace;
use crate::host::state::programs;

/// Inside a container, Testcontainers would look for published ports on the gateway.
const FOR_TESTCONTAINERS: [(&str, &str); 3] = [
    ("TESTCONTAINERS_HOST_OVERRIDE", "localhost"),
    ("TESTCONTAINERS_CONNECTION_MODE", "docker_host"),
    ("TESTCONTAINERS_DOCKER_SOCKET_OVERRIDE", ENGINE_SOCKET),
];
/// These values of `BROWSER` turn opening off, or tell a test suite which browser to drive.
const NO_OPENERS: [&str; 10] =
    ["none", "true", "false", "echo", "chrome", "chromium", "edge", "firefox", "safari", "webkit"];

pub fn add_variables(all: &mut Environment, workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) {
    let directory = Directory::of(workspace.dir.hash());
    all.set(CALLER, std::process::id().to_string());
    if all.get("BROWSER").is_none_or(|browser| {
        invocation.variable("BROWSER") == Some(browser) && is_opener(browser, workspace, invocation)
    }) {
        all.set("BROWSER", directory.bin().join(OPENERS[0]));
    }
    if record.grants.docker != Docker::None {
        ENGINE_VARIABLES.iter().for_each(|name| all.remove(name));
        all.set("DOCKER_HOST", engine_address(&directory, record));
        // The container may have neither the shim nor the host's program. The stub leads to both.
        if all.get(docker_bin::VARIABLE).is_some_and(|named| {
            programs::is_dual(named.as_ref())
                || invocation.variable(docker_bin::VARIABLE) == Some(named)
                    && matches!(docker_bin::program(invocation), Ok(Some(_)))
        }) {
            all.set(docker_bin::VARIABLE, directory.bin().join("docker"));
        }
        let has_published_ports =
            record.grants.docker == Docker::Own || record.shares_network || record.monitors_calls();
        for (name, value) in FOR_TESTCONTAINERS {
            if has_published_ports && all.get(name).is_none() {
                all.set(name, value);
            }
        }
    }
    let replaced: &[String] = match &record.grants.credentials {
        Credentials::None => return,
        Credentials::Git(git) if git.replaces_helpers => &git.hosts,
        _ => &[],
    };
    // An empty helper drops the helpers before it. Every version of git reads GIT_CONFIG_PARAMETERS. A host's name
    // cannot contain a quote, so it needs no escaping.
    let helper = format!("credential.helper={}", directory.bin().join(GIT_HELPER).display());
    let entries = replaced.iter().map(|host| format!("credential.{host}.helper=")).chain([helper]);
    let mut parameters = all.get("GIT_CONFIG_PARAMETERS").unwrap_or_default().to_os_string();
    for entry in entries {
        parameters.push(if parameters.is_empty() { "" } else { " " });
        parameters.push(format!("'{entry}'"));
    }
    all.set("GIT_CONFIG_PARAMETERS", parameters);
}

pub fn engine_address(directory: &Directory, record: &Record) -> String {
    let socket = if record.links_engine { ENGINE_SOCKET.into() } else { directory.engine_socket() };
    format!("unix://{}", socket.display())
}

/// Whether `BROWSER` names a program of the host's.
fn is_opener(browser: &OsStr, workspace: &TrustedWorkspace, invocation: &Invocation) -> bool {
    let program = browser.to_str().and_then(|list| list.split([':', ' ']).next()).unwrap_or_default();
    let is_the_hosts = |path: &Path| path.is_absolute() && !path.starts_with(&workspace.root);
    if program.contains('/') {
        return is_the_hosts(program.as_ref());
    }
    if NO_OPENERS.iter().any(|name| name.eq_ignore_ascii_case(program)) {
        return false;
    }
    programs::all(program.as_ref(), invocation).next().is_some_and(|path| is_the_hosts(&path))
}
