//! The engine's part in giving a dev container's commands the remote user's account.

use std::path::Path;

use serde_json::json;

use super::exec::watched;
use super::{Docker, Engine, helper};
use crate::common::model::logs::OrLog;
use crate::common::model::mount::Source;
use crate::common::model::record::Record;
use crate::common::model::remote_user::{RemoteUser, ShellProbe};
use crate::common::model::report::{self, Failure};
use crate::common::model::settings::Settings;
use crate::host::engine::{EngineRequest, IfFound};
use crate::host::state::files;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::account::Account;
use crate::host::target::bundle::Bundle;
use crate::host::target::remote_user::{self, AccountFiles};
use crate::host::target::{Image, Result};

impl Docker<'_> {
    /// The user's groups and home shape the container, so they are read first, from a container that is never started.
    pub(super) fn find_remote_user(&self, image: &Image, settings: &Settings) -> Result<Option<RemoteUser>> {
        let (engine, name) = (&self.engine, format!("{}-image", self.subject.dir.id));
        let remove = || {
            let request = EngineRequest::new("remove the container", "DELETE", &format!("/containers/{name}"));
            engine.call(request.query("force", true).query("v", true)).if_found()
        };
        remove()?;
        let mut request = EngineRequest::new("read the image's users", "POST", "/containers/create");
        if let Some(platform) = &image.platform {
            request = request.query("platform", platform);
        }
        let labels = helper::labels(self.subject.home, &name);
        let body = json!({ "Image": image.name, "Entrypoint": ["true"], "Labels": labels, "HostConfig": { "NetworkMode": "none" } });
        engine.call(request.query("name", &name).json(&body))?;
        let found = self.read_remote_user(&name, image, settings);
        remove().or_log("remove the container for the image's users");
        found
    }

    fn read_remote_user(&self, container: &str, image: &Image, settings: &Settings) -> Result<Option<RemoteUser>> {
        let (engine, Some(dev)) = (&self.engine, &settings.dev_container) else { return Ok(None) };
        let of_image = engine.inspect(container)?.and_then(|found| found.config?.user);
        let of_container = dev.container_user.clone().or(image.service_user.clone()).or(of_image).unwrap_or_default();
        let wanted = dev.remote_user.as_ref().unwrap_or(&of_container);
        let files = engine.account_files(container)?;
        let Some(mut user) = files.find(wanted) else {
            // A bare number is a valid user, which has no account to give.
            if !wanted.starts_with(|first: char| first.is_ascii_digit()) {
                let message =
                    format!("the dev container's image has no user `{wanted}`, so commands run under your name");
                report::warn(
                    Failure::new(message).hint("fix `remoteUser` or `containerUser`, or add the user to the image"),
                );
            }
            return Ok(None);
        };
        // Only the supervisor can change the owner of the user's files.
        let has_supervisor = Bundle::for_engine(self.subject.home, &image.architecture).is_ok();
        if let Some(home) = user.home.take()
            && has_supervisor
        {
            let mut mounts = settings.mounts.iter().chain(image.backend.service_mounts());
            let is_there = mounts.any(|mount| mount.target.starts_with(&home)) || engine.has_file(container, &home)?;
            user.home = is_there.then_some(home);
        }
        user.uses_home = settings.private_home && !has_content(&self.subject.home.private_home(&self.subject.dir.id));
        user.runs_container = has_supervisor && files.find(&of_container).is_some_and(|it| it.uid == user.uid);
        // With a shared HOME, root's commands get another HOME than the caller's do. So there the file must ask for root.
        let is_asked_for = settings.private_home || dev.remote_user.is_some() || dev.container_user.is_some();
        user.needs_root = user.is_root() && has_supervisor && is_asked_for && Account::numbers(image.users).0 != 0;
        user.has_sudo = engine.has_file(container, Path::new("/usr/bin/sudo"))?;
        Ok(Some(user))
    }
}

/// Whether anything was stored at the path. Directories and empty files do not count, because mount points are such.
fn has_content(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => files::entries(path).iter().any(|entry| has_content(entry)),
        found => found.is_ok_and(|found| found.len() > 0),
    }
}

impl Engine {
    pub(super) fn account_files(&self, container: &str) -> Result<AccountFiles> {
        let (passwd, group) =
            (self.download_text(container, "/etc/passwd")?, self.download_text(container, "/etc/group")?);
        Ok(AccountFiles { passwd, group })
    }

    /// The uid and gid that commands have.
    pub fn callers_numbers(&self) -> Result<(u32, u32)> {
        Ok(Account::numbers(self.facts()?.users))
    }

    /// Makes the remote user's files in the image the caller's. It can be called again.
    pub fn hand_over(&self, record: &Record, dir: &WorkspaceDir) -> Result<()> {
        let (Some(user), Some(supervisor)) = (&record.spec.remote_user, record.transport.supervisor()) else {
            return Ok(());
        };
        let change = remote_user::of_image(&record.spec, user, self.callers_numbers()?, |mount| {
            mount.source == Source::Volume(dir.volume_name(&mount.target))
        });
        if change.trees.is_empty() && change.directories.is_empty() && !record.spec.has_own_process() {
            return Ok(());
        }
        let argv = [supervisor, &["hand-over".into(), json!(change).to_string()]].concat();
        if self.run_task(&record.id, watched(record), Some("0"), argv, &[])?.is_none() && self.runs(&record.id)? {
            let message = format!("some files of the image's user `{}` could not be made yours", user.name);
            report::warn(
                Failure::new(message).hint("if the container drops capabilities, let it keep CHOWN and DAC_OVERRIDE"),
            );
        }
        Ok(())
    }

    /// The inner error says why the shell gave no variables.
    pub fn probe_shell(&self, record: &Record, probe: &ShellProbe) -> Result<std::result::Result<Vec<String>, String>> {
        let supervisor = record.transport.supervisor().unwrap_or_default();
        let argv = [supervisor, &["probe-shell".into(), json!(probe).to_string()]].concat();
        let answer = self.run_task(&record.id, watched(record), record.user.as_deref(), argv, &[])?;
        Ok(serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or(Err("the supervisor did not answer".into())))
    }
}
