//! Handles variables that name a file or a socket of the host's which the container lacks. An editor sets such
//! variables for its debugger and its password prompt. A socket is relayed while the command runs, and a file is
//! copied.

mod copies;
mod gnupg;
mod mentions;
mod sockets;

use std::fs::Metadata;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

pub use self::copies::Copied;
use self::copies::Siblings;
use self::mentions::{Mention, Role};
use self::sockets::Relays;
use super::transport::Transport;
use crate::common::model::environment::{Environment, is_among};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::proto::adjustments::{self, Replacement};
use crate::common::sys::OS;
use crate::host::config::TrustedWorkspace;
use crate::host::state::user_home;

/// These variables are about the caller's shell, desktop or engine. The socket of a terminal or a window manager would
/// also let the container start programs on the host. `*` stands for any ending.
const NOT_CARRIED: &[&str] = &[
    "_",
    "PWD",
    "OLDPWD",
    "HOME",
    "SHELL",
    "MAIL",
    "HISTFILE",
    "TZ",
    "BASH_FUNC_*",
    "DUAL_*",
    "DOCKER_*",
    "CONTAINER_*",
    "CONTAINERD_*",
    "BUILDKIT_*",
    "PODMAN_*",
    "TESTCONTAINERS_*",
    "DBUS_*",
    "AT_SPI_*",
    "DISPLAY",
    "WAYLAND_*",
    "XAUTHORITY",
    "ICEAUTHORITY",
    "NOTIFY_SOCKET",
    "SWAYSOCK",
    "I3SOCK",
    "NIRI_*",
    "TMUX*",
    "KITTY_*",
    "WEZTERM_*",
    "ALACRITTY_*",
    "WSL_INTEROP",
];
const SSH_AGENT: &str = "SSH_AUTH_SOCK";

#[derive(Default)]
pub struct Carried {
    /// See `RemoteCommand::sockets`.
    pub sockets: Vec<(PathBuf, String)>,
    pub replacements: Vec<Replacement>,
    pub copies: Vec<Copied>,
}

pub struct Context<'a> {
    pub workspace: &'a TrustedWorkspace,
    pub record: &'a Record,
    pub invocation: &'a Invocation,
    pub transport: Transport,
}

/// A path that a variable names, and what is there.
struct Found<'a> {
    variable: &'a str,
    mention: Mention<'a>,
    real: PathBuf,
    metadata: Metadata,
}

impl Context<'_> {
    pub fn carry(&self, environment: &mut Environment) -> Carried {
        let (mut carried, mut relays) = (Carried::default(), Relays::default());
        for (name, value) in &self.invocation.environment {
            let (Some(variable), Some(text)) = (name.to_str(), value.to_str()) else { continue };
            if !text.contains('/') || is_among(name, NOT_CARRIED) || environment.get(name) != Some(value) {
                continue;
            }
            for found in mentions::find(variable, text).into_iter().filter_map(|it| self.look(variable, it)) {
                if found.metadata.file_type().is_socket() {
                    self.relay(&found, &mut relays, environment);
                } else if !self.has(found.mention.path.as_ref()) || !self.has(&found.real) {
                    self.copy(&found, &mut carried);
                } else if is_foreign_node(OS, variable) {
                    environment.set(variable, "node");
                }
            }
        }
        gnupg::relay(self, &mut relays, environment);
        if self.transport == Transport::Plain {
            // With no supervisor, nothing can check whether the image has a file of that name. But no image has an
            // editor's files.
            for it in carried.replacements.drain(..).filter(|it| it.files.is_empty() && is_editors(&it.variable)) {
                replace(environment, &it.variable, &it.path, &it.with);
            }
        }
        Carried { sockets: relays.all, ..carried }
    }

    fn look<'a>(&self, variable: &'a str, mention: Mention<'a>) -> Option<Found<'a>> {
        let path = Path::new(mention.path);
        let is_inside = path.starts_with(&self.workspace.root) && variable != SSH_AGENT;
        let is_the_kernels = ["/proc", "/sys", "/dev"].iter().any(|system| path.starts_with(system));
        if is_inside || is_the_kernels && !path.starts_with("/dev/shm") {
            return None;
        }
        let metadata = path.metadata().ok().filter(|it| it.is_file() || it.file_type().is_socket())?;
        // A compiled program is skipped early, because EDITOR and PAGER name one for nearly every command.
        let is_program = metadata.is_file() && copies::Content::of(path, &metadata) == copies::Content::Binary;
        if is_program && !is_editors(variable) {
            return None;
        }
        let real = path.canonicalize().ok().filter(|real| !real.starts_with("/proc"))?;
        Some(Found { variable, mention, real, metadata })
    }

    /// Whether the container has the host's file at this path.
    fn has(&self, path: &Path) -> bool {
        self.record.spec.shares(path) && !self.record.engine_directories.iter().any(|own| path.starts_with(own))
    }

    fn reaches(&self, socket: &Path) -> bool {
        self.record.spec.is_local && self.transport != Transport::Stream && self.has(socket)
    }

    /// Whether the path is kept from the container. For example, a container with its own HOME gets nothing from the
    /// caller's.
    fn is_private(&self, real: &Path) -> bool {
        if self.workspace.settings.withholds_callers_files() {
            return true;
        }
        let is_withheld = self.workspace.settings.private_home || !self.record.spec.mounts_runtime();
        is_withheld && user_home().ok().and_then(|home| home.canonicalize().ok()).is_none_or(|it| real.starts_with(it))
    }

    fn is_duals(&self, real: &Path) -> bool {
        self.workspace.home.root.canonicalize().is_ok_and(|root| real.starts_with(root))
    }

    fn relay(&self, found: &Found<'_>, relays: &mut Relays, environment: &mut Environment) {
        let Found { variable, mention, real, .. } = found;
        if self.reaches(mention.path.as_ref()) && self.reaches(real) {
            return;
        }
        // The ssh agent gives no key away, so a private HOME has it too.
        let is_withheld =
            *variable != SSH_AGENT && (self.is_private(real) || sockets::is_engines(real, self.invocation));
        if self.transport == Transport::Plain
            || is_withheld
            || self.workspace.settings.withholds_callers_files()
            || sockets::is_named_as_withheld(real)
            || self.is_duals(real)
        {
            if *variable == SSH_AGENT {
                environment.remove(variable);
            }
        } else if let Some(stand_in) = relays.add(real, None) {
            replace(environment, variable, mention.path, &stand_in);
        }
    }

    fn copy(&self, found: &Found<'_>, carried: &mut Carried) {
        let Found { variable, mention, real, metadata } = found;
        let content = copies::Content::of(real, metadata);
        let is_wanted = match (mention.role, content) {
            (Role::Json, _) | (_, copies::Content::Binary) => false,
            (_, copies::Content::Code) => true,
            // A file in a scratch directory is not copied. The command may write at that path, and the user is then
            // told that the host's file is unchanged.
            (role, copies::Content::Data) => role == Role::Value && !super::unshared::is_scratch(real),
        };
        let (is_private, is_sent) = (self.is_private(real), !self.record.spec.mounts_runtime());
        let siblings = match content {
            copies::Content::Code if is_private || is_sent => Siblings::Debuggers,
            copies::Content::Code => Siblings::Code,
            _ => Siblings::None,
        };
        let is_allowed = || !self.is_duals(real) && (!is_private || self.is_editors_code(found, content));
        let made = if is_wanted && is_allowed() { copies::make(mention.path, real, siblings, self) } else { None };
        let (with, files) = match made {
            Some(made) => {
                carried.copies.extend(made.on_host);
                (made.path, made.files)
            }
            None if mention.role != Role::Value => return,
            // The variable names the editor's own runtime, but any node can run the editor's scripts.
            None if is_editors_node(variable) => ("node".into(), Vec::new()),
            // git and ssh then ask at the terminal.
            None if variable.ends_with("_ASKPASS") => (String::new(), Vec::new()),
            None => return,
        };
        carried.replacements.push(Replacement {
            variable: variable.to_string(),
            path: mention.path.into(),
            with,
            files,
        });
    }

    /// Whether this is code that an editor installed, which is no secret even in HOME. A password helper that the user
    /// wrote may well hold a secret.
    fn is_editors_code(&self, found: &Found<'_>, content: copies::Content) -> bool {
        let editors = self.invocation.path_variable("VSCODE_GIT_ASKPASS_MAIN").and_then(Path::parent);
        let is_beside = editors.is_some() && editors == Path::new(found.mention.path).parent();
        content == copies::Content::Code && (found.variable == "NODE_OPTIONS" || is_beside)
    }
}

fn is_editors(variable: &str) -> bool {
    variable == "NODE_OPTIONS" || variable.starts_with("VSCODE_") || variable.ends_with("_ASKPASS")
}

fn is_editors_node(variable: &str) -> bool {
    variable.starts_with("VSCODE_") && variable.ends_with("_NODE")
}

/// A Mac's editor may lie in HOME, where the container sees it but cannot run it.
fn is_foreign_node(system: &str, variable: &str) -> bool {
    system != "linux" && is_editors_node(variable)
}

fn replace(environment: &mut Environment, variable: &str, path: &str, with: &str) {
    if let Some(value) = environment.get(variable).and_then(|value| value.to_str()) {
        environment.set(variable, adjustments::replace(value, path, with));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_macs_editor_is_passed_over_where_it_is_mounted() {
        assert!(super::is_foreign_node("macos", "VSCODE_GIT_ASKPASS_NODE"));
        assert!(!super::is_foreign_node("macos", "VSCODE_GIT_ASKPASS_MAIN"));
        assert!(!super::is_foreign_node("linux", "VSCODE_GIT_ASKPASS_NODE"));
    }
}
