//! Which calls the host offers. No I/O happens here.

use std::ffi::OsString;

use super::url;
use crate::common::model::grants::{Credentials, Docker, Grants};
use crate::common::proto::calls::{DOCKER, GIT_HELPER, OPENERS};
use crate::host::target::docker::login;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Docker,
    /// One of `host_commands`.
    Program,
    Open,
    Credentials,
    /// One of docker's credential helpers.
    Login,
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Docker, Self::Program, Self::Open, Self::Credentials, Self::Login];

    pub fn name(self) -> &'static str {
        ["docker", "program", "open", "credentials", "login"][self as usize]
    }
}

/// The service that the call may use. The error says why the call is refused, and what would allow it.
pub fn admit(argv: &[OsString], grants: &Grants, has_docker_config: bool) -> Result<Service, &'static str> {
    let Some((name, arguments)) = argv.split_first() else { return Err("it names no program") };
    let is = |names: &[&str]| names.iter().any(|known| name == known);
    if is(&DOCKER) && grants.docker != Docker::None {
        Ok(Service::Docker)
    } else if grants.host_commands.iter().any(|listed| name == listed.as_str()) {
        Ok(Service::Program)
    } else if is(&DOCKER) {
        Err("set `docker = \"own\"` or `docker = \"shared\"` in .dual.toml, then run `dual trust`")
    } else if is(&OPENERS) {
        match arguments {
            [address] if address.to_str().is_some_and(url::is_web) => Ok(Service::Open),
            _ => Err(
                "the host opens one http or https URL, and nothing else; list this program in `host_commands` for more",
            ),
        }
    } else if is(&[GIT_HELPER]) {
        match &grants.credentials {
            _ if arguments != ["get"] => Err("the host's helper answers only `get`"),
            Credentials::Git(_) => Ok(Service::Credentials),
            _ => Err(
                "git credentials need a shared HOME, and a helper in your git config when you last ran `dual trust`",
            ),
        }
    } else if name.to_str().is_some_and(login::is_helper) {
        match arguments {
            _ if grants.docker == Docker::None || !has_docker_config => {
                Err("registry logins need a shared HOME, and `docker` set in .dual.toml")
            }
            [verb] if verb == "get" || verb == "list" => Ok(Service::Login),
            _ => Err("the host's helper answers only `get` and `list`; use `docker login` or `docker logout`"),
        }
    } else {
        Err("it is not in `host_commands`; add it in .dual.toml, then run `dual trust`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_granted_is_offered() {
        let all = Grants {
            docker: Docker::Shared,
            host_commands: vec!["gh".into()],
            credentials: Credentials::Git(Default::default()),
        };
        for (line, by_default, granted) in [
            ("docker ps", None, Some(Service::Docker)),
            ("docker-compose up", None, Some(Service::Docker)),
            ("gh pr list", None, Some(Service::Program)),
            ("xdg-open https://example.com/a?b#c", Some(Service::Open), Some(Service::Open)),
            ("open HTTP://localhost:3000", Some(Service::Open), Some(Service::Open)),
            ("git-credential-dual get", None, Some(Service::Credentials)),
            ("docker-credential-desktop get", None, Some(Service::Login)),
            ("docker-credential-ecr-login list", None, Some(Service::Login)),
            ("docker-credential-desktop erase", None, None),
            ("docker-credential-x/../../sh get", None, None),
            ("git-credential-dual store", None, None),
            ("git-credential-dual get erase", None, None),
            ("xdg-open file:///etc/passwd", None, None),
            ("xdg-open report.html", None, None),
            ("xdg-open http://", None, None),
            ("xdg-open http://a/\x1b[2J", None, None),
            ("open -a Terminal https://example.com", None, None),
            ("/usr/bin/gh", None, None),
            ("GH", None, None),
            ("sh", None, None),
            ("", None, None),
        ] {
            let argv: Vec<OsString> = line.split_whitespace().map(Into::into).collect();
            assert_eq!(
                [admit(&argv, &Grants::default(), true).ok(), admit(&argv, &all, true).ok()],
                [by_default, granted],
                "{line}"
            );
            assert_ne!(admit(&argv, &all, false), Ok(Service::Login), "{line}");
        }
    }
}
