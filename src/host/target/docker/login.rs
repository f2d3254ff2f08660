//! The user's login to a registry, as the docker CLI keeps it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use bollard::auth::DockerCredentials;
use docker_credential::DockerCredential;

use crate::host::state::programs;

/// The first argument that selects this role. The registry follows.
pub const ROLE: &str = "__login";
/// The name under which the docker CLI keeps a login to its default registry.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";
const DEFAULT_HOSTS: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

/// It is looked up in a process outside the workspace: a helper that calls `node` or `curl` from in
/// there would wait for this very pull.
pub(super) fn for_image(image: &str) -> Option<DockerCredentials> {
    let mut command = Command::new(programs::own_binary());
    command
        .arg0("dual")
        .args([ROLE, registry(image)])
        .current_dir("/")
        .env_remove("PWD")
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    serde_json::from_slice(&command.output().ok()?.stdout).ok()
}

/// What the role prints: the login in JSON, or nothing.
pub fn lookup(registry: &str) -> Option<String> {
    let found =
        docker_credential::get_credential(registry).or_else(|_| docker_credential::get_podman_credential(registry));
    let login = DockerCredentials { serveraddress: Some(registry.into()), ..Default::default() };
    let login = match found.ok()? {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..login },
        DockerCredential::UsernamePassword(name, password) => {
            DockerCredentials { username: Some(name), password: Some(password), ..login }
        }
    };
    serde_json::to_string(&login).ok()
}

fn registry(image: &str) -> &str {
    let host =
        image.split_once('/').map(|(host, _)| host).filter(|host| host.contains(['.', ':']) || *host == "localhost");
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
        ] {
            assert_eq!(registry(image), expected);
        }
    }
}
