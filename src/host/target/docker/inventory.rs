//! Lists dual's containers and volumes, finds out what runs in the containers, and removes them.

use bollard::models::{ContainerInspectResponse, ContainerTopResponse, Volume};

use super::Engine;
use super::labels::{DISPOSABLE_LABEL, ID_LABEL};
use crate::common::model::logs::OrLog;
use crate::common::model::mount::Source;
use crate::common::proto::{RUNTIME, SUPERVISE};
use crate::host::engine::EngineRequest;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::Result;

pub struct Summary {
    pub id: String,
    /// `running`, `paused`, `exited` and so on.
    pub state: String,
    pub image: String,
    /// Without the page cache.
    pub memory_bytes: Option<u64>,
}

impl Engine {
    fn volumes(&self, label: &str, value: &str) -> Result<Vec<Volume>> {
        self.volumes_with(&[format!("{label}={value}")])
    }

    pub fn container(&self, name: &str) -> Result<Option<Summary>> {
        Ok(self.inspect(name)?.map(|found| Summary {
            memory_bytes: super::limits::memory_on_this_machine(&found).map(|used| used.bytes),
            image: (super::container::own_spec(&found).ok().and_then(|spec| spec.snapshot_of))
                .or_else(|| found.config?.image)
                .unwrap_or_default(),
            id: found.id.unwrap_or_default(),
            state: found.state.and_then(|state| state.status).map(|status| status.to_string()).unwrap_or_default(),
        }))
    }

    /// The commands in a running container, without their children. In an attached container, only dual's commands count.
    pub fn commands(&self, id: &str, is_attached: bool) -> Result<Vec<String>> {
        Ok(commands_among(&self.processes(id)?, is_attached))
    }

    /// A line for each process: its pid, its parent's, and its arguments.
    fn processes(&self, id: &str) -> Result<Vec<String>> {
        // Podman lists every process in the container's pid namespace, which may be the whole machine's.
        let has_engines_pids = || self.inspect(id).ok().flatten()?.host_config?.pid_mode.filter(|mode| mode == "host");
        if self.client.is_podman()
            && has_engines_pids().is_some()
            && let Some(own) = self.processes_by_supervisor(id)
        {
            return Ok(own);
        }
        let request = EngineRequest::new("list the container's processes", "GET", &format!("/containers/{id}/top"));
        match self.json::<ContainerTopResponse>(request.query("ps_args", "-eo pid,ppid,args").quick()) {
            Ok(listed) => Ok(listed.processes.unwrap_or_default().iter().map(|fields| fields.join(" ")).collect()),
            // A rootless engine with no control groups cannot list them.
            Err(error) if error.status() == Some(500) => self.processes_by_supervisor(id).ok_or(error.into()),
            Err(error) => Err(error.into()),
        }
    }

    fn processes_by_supervisor(&self, id: &str) -> Option<Vec<String>> {
        let mut argv = self.inspect(id).ok()??.config?.entrypoint?;
        argv.truncate(argv.iter().position(|word| word == SUPERVISE)? + 1);
        argv.push("processes".into());
        let printed = self.run_task(id, Some(id), None, argv, &[]).or_log("ask the supervisor for the processes")??;
        serde_json::from_slice(&printed).ok()
    }

    /// Removes the workspace's container, and none of its volumes. Says whether there was one.
    pub fn remove(&self, dir: &WorkspaceDir) -> Result<bool> {
        let labels = |found: &ContainerInspectResponse| found.config.clone().and_then(|config| config.labels);
        let is_ours = |found: &ContainerInspectResponse| {
            labels(found).is_some_and(|labels| labels.get(ID_LABEL) == Some(&dir.id))
        };
        let found = self.inspect(&dir.id)?.filter(is_ours);
        let Some(found) = found else { return Ok(false) };
        let spec = super::container::own_spec(&found).unwrap_or_default();
        dir.keep_inherited_volumes(&spec.inherited_volumes)?;
        self.remove_container(found.id.as_deref().unwrap_or_default())?;
        super::mount_points::release(&spec.mounts);
        if spec.snapshot_of.is_some() {
            super::image::remove_if_unnamed(self, found.image.as_deref().unwrap_or_default(), &spec);
        }
        for copy in spec.mounts.iter().filter(|mount| mount.source == Source::Synced) {
            self.remove_volume(&dir.volume_name(&copy.target))?;
        }
        Ok(true)
    }

    /// Removes the volumes that were made for `anonymous_volumes`, even if that key no longer lists them.
    pub fn remove_disposable_volumes(&self, dir: &WorkspaceDir) -> Result<()> {
        self.volumes(DISPOSABLE_LABEL, &dir.id)?.iter().try_for_each(|volume| self.remove_volume(&volume.name))
    }

    /// The names of the volumes that dual has made for the workspace's container.
    pub fn volumes_of(&self, dir: &WorkspaceDir) -> Result<Vec<String>> {
        Ok(self.volumes(ID_LABEL, &dir.id)?.into_iter().map(|volume| volume.name).collect())
    }
}

/// Picks the commands out of `lines`, which has a line for each process: its pid, its parent's pid, and its arguments.
pub fn commands_among(lines: &[String], is_attached: bool) -> Vec<String> {
    let rows: Vec<(&str, &str, &str)> = lines.iter().filter_map(|line| columns(line)).collect();
    let is_supervisor = |command: &str| command.contains(RUNTIME) && command.contains(SUPERVISE);
    let is_idler = |command: &str| command.ends_with(&format!("sleep {}", i32::MAX));
    // Between exit and reaping a process has only its name left, in brackets.
    let is_work = |command: &str| !is_supervisor(command) && !is_idler(command) && !command.starts_with('[');
    let leads = |parent: &str| match rows.iter().find(|(pid, ..)| *pid == parent) {
        Some((.., command)) => !is_work(command),
        None => !is_attached,
    };
    rows.iter()
        .filter(|(_, parent, command)| is_work(command) && leads(parent))
        .map(|(.., command)| command.to_string())
        .collect()
}

fn columns(line: &str) -> Option<(&str, &str, &str)> {
    let (pid, rest) = line.trim().split_once(' ')?;
    let (parent, command) = rest.trim().split_once(' ')?;
    Some((pid, parent, command.trim()))
}
