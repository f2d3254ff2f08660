//! The user's login to a registry, as the docker CLI keeps it.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::Value;

use crate::common::model::invocation::Invocation;
use crate::common::proto::calls::LOGIN_HELPER;
use crate::host::state::{files, programs, shims, text, user_home};

/// The first argument that selects this role. The registry's name follows it.
pub const ROLE: &str = "__login";
/// The name under which the docker CLI keeps a login to its default registry.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";
const DEFAULT_HOSTS: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

/// The login for the image's registry, as the value of the header `X-Registry-Auth`. A process outside the workspace
/// looks it up, because a credential helper that called `node` or `curl` inside would wait for this very pull.
pub(super) fn header_for(image: &str) -> Option<String> {
    let mut command = Command::new(programs::own_binary());
    command
        .arg0("dual")
        .args([ROLE, registry(image)])
        .current_dir("/")
        .env_remove("PWD")
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    let login: Value = serde_json::from_slice(&command.output().ok()?.stdout).ok()?;
    Some(BASE64_URL_SAFE.encode(login.to_string()))
}

/// What the role prints: the login in JSON, or nothing.
pub fn lookup(registry: &str) -> Option<String> {
    let found = of_docker(registry).or_else(|| docker_credential::get_podman_credential(registry).ok());
    let login = DockerCredentials { serveraddress: Some(registry.into()), ..Default::default() };
    let login = match found? {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..login },
        DockerCredential::UsernamePassword(name, password) => {
            DockerCredentials { username: Some(name), password: Some(password), ..login }
        }
    };
    serde_json::to_string(&login).ok()
}

/// With a `credsStore`, docker uses the store's login and ignores one in `auths`, which may be stale. The crate
/// docker_credential would prefer the login in `auths`.
fn of_docker(registry: &str) -> Option<DockerCredential> {
    let config = config()?;
    let without = |key: &str| {
        let mut config = config.clone();
        config.as_object_mut().map(|config| config.remove(key));
        docker_credential::get_credential_from_reader(config.to_string().as_bytes(), registry)
    };
    if config["credsStore"].as_str().is_some_and(|store| !store.is_empty()) {
        match without("auths") {
            // The store's program is not installed, as happens when the file was copied from another machine.
            Err(CredentialRetrievalError::HelperCommunicationError) => {}
            stored => return stored.ok(),
        }
    }
    without("credsStore").ok()
}

fn config() -> Option<Value> {
    let directory = std::env::var_os("DOCKER_CONFIG").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let file = directory.or_else(|| Some(user_home().ok()?.join(".docker")))?.join("config.json");
    serde_json::from_str(&text::read(&file).ok()?).ok()
}

/// The credential helpers that docker's config names, and those on PATH, which it may name later.
pub fn helpers(invocation: &Invocation) -> BTreeSet<String> {
    let config = config().unwrap_or_default();
    let stores =
        config["credHelpers"].as_object().into_iter().flat_map(|all| all.values()).chain([&config["credsStore"]]);
    let named = stores.filter_map(Value::as_str).map(|store| format!("{LOGIN_HELPER}{store}"));
    let programs = invocation.search_path().into_iter().flat_map(|directory| files::entries(&directory));
    let installed = programs.filter_map(|program| Some(program.file_name()?.to_str()?.to_owned()));
    named.chain(installed).filter(|name| is_helper(name)).collect()
}

pub fn is_helper(name: &str) -> bool {
    name.strip_prefix(LOGIN_HELPER).is_some_and(|store| !store.is_empty()) && shims::is_valid_name(name)
}

/// The engine takes the name's first part for a host if it has a dot, a colon or a capital letter.
fn registry(image: &str) -> &str {
    let is_host = |part: &&str| part.contains(|c: char| ".:".contains(c) || c.is_uppercase()) || *part == "localhost";
    let host = image.split_once('/').map(|(host, _)| host).filter(is_host);
    host.filter(|host| !DEFAULT_HOSTS.contains(host)).unwrap_or(DEFAULT_REGISTRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_registry_gets_its_login() {
        for (image, expected) in [
            ("node:22", DEFAULT_REGISTRY),
            ("team/app", DEFAULT_REGISTRY),
            ("docker.io/team/app", DEFAULT_REGISTRY),
            ("ker.io/app", "ker.io"),
            ("x.docker.io/app", "x.docker.io"),
            ("localhost:5000/app", "localhost:5000"),
            ("index.docker.io:5000/app", "index.docker.io:5000"),
            ("Builder/app", "Builder"),
        ] {
            assert_eq!(registry(image), expected);
        }
    }
}
