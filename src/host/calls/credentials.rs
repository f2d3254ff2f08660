//! Git credentials and registry logins from the host's helpers.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::model::grants::{Credentials, GitCredentials, Grants};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Failure, REFUSED, Result};
use crate::common::model::spec::ContainerSpec;
use crate::host::run::host;
use crate::host::state::audit::{self, AuditEntry};
use crate::host::state::{Home, programs, user_home};

const MAX_REQUEST: u64 = 64 << 10;
/// The fields that a helper is told, besides the protocol and the host. `url` is left out, because it would override
/// those two.
const PASSED: [&str; 4] = ["capability[]", "path", "username", "wwwauth[]"];
/// The scopes of git's configuration that a routed command can write.
const OF_THE_REPOSITORY: [&str; 3] = ["local", "worktree", "command"];

/// The helpers and hosts that `dual trust` shows and records. There are none if the host has no git.
pub fn current(root: &Path, invocation: &Invocation) -> GitCredentials {
    let ask = |arguments: &[&str]| {
        let output =
            git(invocation)?.args(arguments).current_dir(root).stdin(Stdio::null()).stderr(Stdio::null()).output();
        String::from_utf8(output.ok()?.stdout).ok()
    };
    let config = ask(&["config", "--show-scope", "--null", "--get-regexp", r"^credential\."]);
    from_listings(&config.unwrap_or_default(), &ask(&["remote", "-v"]).unwrap_or_default())
}

fn from_listings(config: &str, remotes: &str) -> GitCredentials {
    let words: Vec<&str> = config.split('\0').collect();
    let (own, of_repository): (Vec<&[&str]>, Vec<&[&str]>) =
        words.chunks_exact(2).partition(|pair| !OF_THE_REPOSITORY.contains(&pair[0]));
    let entry = |pair: &&[&str]| {
        pair[1].split_once('\n').map_or((pair[1].into(), "true".into()), |(key, value)| (key.into(), value.into()))
    };
    let mut hosts: Vec<String> = remotes.lines().filter_map(|line| host_of(line.split_whitespace().nth(1)?)).collect();
    hosts.sort();
    hosts.dedup();
    let git = GitCredentials { config: own.iter().map(entry).collect(), hosts, replaces_helpers: false };
    let is_gits_own = |helper: &str| matches!(helper.split_whitespace().next(), Some("store" | "cache"));
    let replaces_helpers = of_repository.is_empty() && !git.helpers().any(is_gits_own);
    GitCredentials { replaces_helpers, ..git }
}

fn host_of(url: &str) -> Option<String> {
    let (scheme, rest) =
        url.split_once("://").filter(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_lowercase()))?;
    let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let is_plain = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    is_plain.then(|| format!("{scheme}://{host}").to_lowercase())
}

/// The host that a request is about, and the request as the helpers get it.
fn read_request(text: &str) -> (String, String) {
    let pairs: Vec<(&str, &str)> =
        text.lines().filter(|line| !line.contains(['\r', '\0'])).filter_map(|line| line.split_once('=')).collect();
    let last =
        |wanted: &str| pairs.iter().rfind(|(name, _)| *name == wanted).map_or("", |(_, value)| value).to_lowercase();
    let (protocol, host) = (last("protocol"), last("host"));
    let passed =
        pairs.iter().filter(|(name, _)| PASSED.contains(name)).map(|(name, value)| format!("{name}={value}\n"));
    (format!("{protocol}://{host}"), format!("{}protocol={protocol}\nhost={host}\n", passed.collect::<String>()))
}

/// Answers as a credential helper does. If this prints nothing, git goes on to its next helper or to its prompt.
pub fn get(grants: &Grants, home: &Home, root: &Path, call: &Invocation) -> Result<i32> {
    let lines =
        io::stdin().lock().take(MAX_REQUEST).lines().map_while(io::Result::ok).take_while(|line| !line.is_empty());
    let (host, request) = read_request(&lines.collect::<Vec<String>>().join("\n"));
    let logged = Invocation {
        argv: [&call.argv[..], &[host.clone().into()]].concat(),
        directory: Some(root.into()),
        ..call.clone()
    };
    let log =
        |event: &str, rule: &str| audit::append(home, &AuditEntry::new(event, &logged, None, rule.into(), "broker"));
    let granted = match &grants.credentials {
        Credentials::Git(granted) if granted.hosts.contains(&host) => granted,
        _ => {
            let _ = log("block", "not the host of a remote at `dual trust`");
            return Err(Failure::new(format!("the host's git credentials are not offered for {host:.200}"))
                .hint("they are for the hosts of this repository's remotes; after adding a remote, run `dual trust`")
                .code(REFUSED));
        }
    };
    // No credential is given if the log cannot be written.
    log("credential", "the host of a remote at `dual trust`")?;

    let mut command = git(call).ok_or_else(|| Failure::new("the host has no git").hint("install it"))?;
    for (name, _) in call.environment.iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_CONFIG")) {
        command.env_remove(name);
    }
    command.envs([
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_ASKPASS", ""),
    ]);
    // git before 2.32 ignores GIT_CONFIG_GLOBAL, so an empty helper drops the helpers of the global file.
    command.args(["-c", "credential.helper="]);
    for (key, value) in &granted.config {
        command.arg("-c").arg(format!("{key}={value}"));
    }
    command.args(["credential", "fill"]).env_remove("GIT_DIR").stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("run the host's git")?;
    child.stdin.take().map_or(Ok(()), |mut input| input.write_all(request.as_bytes())).context("ask the host's git")?;
    // A helper's messages are passed on. git's own error, that it may not prompt, would only mislead.
    let said =
        child.stderr.take().into_iter().flat_map(|stderr| io::BufReader::new(stderr).lines().map_while(io::Result::ok));
    said.filter(|line| !line.starts_with("fatal: ")).for_each(|line| drop(writeln!(io::stderr(), "{line}")));
    child.wait().context("wait for the host's git").map(|_| 0)
}

/// Whether the container has docker's config, whose credential helpers are programs of the host's.
pub fn has_docker_config(spec: &ContainerSpec) -> bool {
    user_home().is_ok_and(|home| spec.shares(&home))
}

/// Becomes the credential helper of docker's that the call names. It returns only on failure.
pub fn ask_for_login(home: &Home, root: &Path, call: &Invocation) -> Result<i32> {
    let logged = Invocation { directory: Some(root.into()), ..call.clone() };
    audit::append(home, &AuditEntry::new("credential", &logged, None, "the workspace has docker".into(), "broker"))?;
    Err(host::pass(call.name(), call).into())
}

fn git(invocation: &Invocation) -> Option<Command> {
    programs::real("git".as_ref(), invocation).next().map(Command::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_helpers_and_the_web_remotes_count() {
        let remotes =
            "a\thttps://me:pw@Example.com:8443/a@b.git (fetch)\nb\tgit@ssh.example:x (push)\nc\thttp://it's/x (push)\n";
        for (config, helpers, replaces) in [
            (
                "unknown\0credential.helper\nosxkeychain\0global\0credential.https://a.helper\n!gh x\0",
                "osxkeychain,!gh x",
                true,
            ),
            ("global\0credential.helper\nmine\0local\0credential.helper\n!evil\0", "mine", false),
            ("global\0credential.helper\nstore --file=x\0global\0credential.usehttppath\0", "store --file=x", false),
            ("command\0credential.helper\nx\0worktree\0credential.helper\ny\0", "", false),
        ] {
            let git = from_listings(config, remotes);
            assert_eq!((git.helpers().collect::<Vec<_>>().join(","), git.replaces_helpers), (helpers.into(), replaces));
            assert_eq!(git.hosts, ["https://example.com:8443"]);
        }
    }

    #[test]
    fn a_helper_is_asked_about_the_host_that_was_checked() {
        for (text, host, passed) in [
            ("protocol=https\nhost=A.com\nusername=me", "https://a.com", "username=me\n"),
            ("protocol=https\nhost=a.com\nurl=https://b.com\npassword=x", "https://a.com", ""),
            ("protocol=https\nhost=a.com\nhost=b.com", "https://b.com", ""),
            ("protocol=https\nhost=a.com\npath=x\rhost=b.com", "https://a.com", ""),
        ] {
            let expected = format!("{passed}protocol=https\nhost={}\n", &host[8..]);
            assert_eq!(read_request(text), (host.into(), expected));
        }
    }
}
