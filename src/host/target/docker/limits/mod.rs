//! Gives a container the limits that `memory` and `cpu` ask for, and a limit on processes, without ending anything in it.

mod resources;

use bollard::models::ContainerInspectResponse;
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::resources::Resources;
use super::{Engine, container};
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Failure};
use crate::common::model::settings::Limits;
use crate::common::sys::cgroup::{Cgroup, MemoryUse};
use crate::host::engine::EngineRequest;
use crate::host::state::Stored;
use crate::host::state::store::Store;
use crate::host::target::{Result, State, Subject, TargetError};

const ACTION: &str = "set the container's limits";
/// Browsers under test crash in the engine's default of 64 MiB. Only what is used takes memory.
const SHARED_MEMORY: u64 = 2 << 30;
const NOTE: Stored = Stored {
    says: "which limits the container had before `memory` or `cpu` changed them",
    without_it: "the present limits then stay after those keys are removed, until `dual up --rebuild`",
};

/// What the engine cannot say about a container whose limits dual has changed.
#[derive(Serialize, Deserialize)]
struct Note {
    container: String,
    /// The limits that it was made with, which a dev container's files may have set.
    own: Resources,
    /// The last change, and the start of the container that it was for. Podman 4 neither shows nor keeps a change.
    changed: Option<(String, Resources)>,
}

/// Fails if the engine would accept a limit and not enforce it.
pub fn check(engine: &Engine, limits: Limits) -> Result<()> {
    if limits.memory_bytes.is_some() && !engine.facts()?.can_limit_memory {
        return Err(TargetError::CannotLimit("memory"));
    }
    if limits.millicores.is_some() && !engine.facts()?.can_limit_cpu {
        return Err(TargetError::CannotLimit("cpu"));
    }
    Ok(())
}

/// The size of a new container's /dev/shm. Its files count as memory, so a full one must leave room for commands.
pub fn shared_memory(limits: Limits) -> i64 {
    limits.memory_bytes.map_or(SHARED_MEMORY, |limit| SHARED_MEMORY.min(limit / 2)) as i64
}

/// See `Target::set_limits`.
pub fn set(engine: &Engine, subject: Subject<'_>, id: &str, is_in_use: bool) -> Result<Limits> {
    let (facts, mut limits) = (engine.facts()?, subject.settings.limits);
    let Some(found) = engine.inspect(id)? else { return Ok(limits) };
    if facts.is_podman && container::state(&found) != State::Running {
        return Ok(limits);
    }
    let host = found.host_config.clone().unwrap_or_default();
    let started_at = found.state.as_ref().and_then(|state| state.started_at.clone()).unwrap_or_default();
    let store: Store<Note> = Store::new(subject.home.workspace_file(&subject.dir.id, "limits"), NOTE);
    let (own, current) = match (store.read()?.filter(|note| note.container == id), Resources::of(&host, facts)) {
        (Some(Note { own, changed: Some((start, last)), .. }), _) if facts.is_podman && start == started_at => {
            (own, last)
        }
        (note, shown) => (note.map_or(shown, |note| note.own), shown),
    };

    let memory = own.limited(limits, facts).memory;
    if is_in_use
        && memory < facts.memory_bytes
        && let Some(used) = memory_on_this_machine(&found).or_else(|| engine.memory_by_statistics(id))
    {
        limits = fitted(limits, memory, used, memory < current.memory)?;
    }
    let wanted = own.limited(limits, facts);
    let own_process_limit = host.pids_limit.filter(|&limit| limit > 0);
    let process_limit = own_process_limit.or(facts.process_limit);
    if wanted == current && process_limit == own_process_limit {
        return Ok(limits);
    }

    let mut note = Note { container: id.into(), own, changed: None };
    if current == own && wanted != own {
        store.write(&note)?;
    }
    let (path, body) = match facts.is_podman {
        true => (format!("/v4.3.0/libpod/containers/{id}/update"), wanted.for_podman(process_limit, facts)),
        false => (format!("/containers/{id}/update"), wanted.for_docker(&current, process_limit, facts)),
    };
    match engine.call(EngineRequest::new(ACTION, "POST", &path).json(&body)) {
        // Podman before 4.3 has no such request. Such a container gets its limit on processes when it is made anew.
        Err(error) if error.status() == Some(404) && wanted == current => return Ok(limits),
        answer => answer?,
    }
    if facts.is_podman && wanted != current {
        note.changed = Some((started_at, wanted));
        store.write(&note)?;
    }
    Ok(limits)
}

/// The limits to set while the container uses that much. `memory` is the limit in bytes that they come to.
fn fitted(limits: Limits, memory: u64, used: MemoryUse, is_lowered: bool) -> Result<Limits> {
    let fitted = limits.with_room_beside(used.in_files);
    let memory = fitted.memory_bytes.unwrap_or(memory);
    // Version 2 of control groups would kill processes to get below the new limit.
    if is_lowered && used.bytes > memory {
        return Err(TargetError::MemoryInUse { limit: limits.memory_bytes.unwrap_or(memory), used: used.bytes });
    }
    if fitted != limits {
        let message = format!(
            "files in /dev/shm or another tmpfs take {}, so commands may go beyond `memory`, up to {}",
            HumanBytes(used.in_files),
            HumanBytes(memory)
        );
        report::warn(Failure::new(message).hint("delete those files, or raise `memory` in .dual.toml"));
    }
    Ok(fitted)
}

/// What the container uses, if its control group can be read here. That works even while it is paused.
pub fn memory_on_this_machine(found: &ContainerInspectResponse) -> Option<MemoryUse> {
    Cgroup::of_container(found.id.as_deref()?, found.state.as_ref()?.pid?)?.memory_use()
}

impl Engine {
    fn memory_by_statistics(&self, id: &str) -> Option<MemoryUse> {
        let request = EngineRequest::new("read the container's statistics", "GET", &format!("/containers/{id}/stats"));
        let request = request.query("stream", false).query("one-shot", true).quick();
        let memory = self.json::<Value>(request).or_log("find what the container uses")?["memory_stats"].take();
        // Podman gives only the sum.
        let sum = || Some(MemoryUse { bytes: memory["usage"].as_u64()?, in_files: 0 });
        MemoryUse::from_statistics(|key| memory["stats"][key].as_u64()).or_else(sum)
    }
}
