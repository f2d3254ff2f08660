//! Tests the folders that an engine's virtual machine shares with the host.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use super::archive::Archive;
use super::{Engine, helper, supervisor};
use crate::common::model::logs::OrLog;
use crate::common::model::mount::Purpose;
use crate::common::model::record::Record;
use crate::common::proto::RUNTIME;
use crate::host::target::bundle::Bundle;
use crate::host::target::{Result, Subject};

const BIND_TIMEOUT: Duration = Duration::from_secs(3);

/// The mounts that do not show the host's files, because the virtual machine has its own directory at that path.
pub fn unshared_directories(engine: &Engine, record: &Record) -> Vec<PathBuf> {
    let ambient = record.spec.mounts.iter().filter(|mount| mount.purpose == Purpose::Ambient);
    ambient.map(|mount| &mount.target).filter(|directory| is_unseen(engine, &record.id, directory)).cloned().collect()
}

/// Whether a container that has not started lacks the host's files at the workspace's path. A virtual machine may attach
/// its shared folders only at the start, so there a running helper must lack them too.
pub fn lacks_workspace(engine: &Engine, subject: Subject<'_>, container: &str) -> bool {
    if !is_unseen(engine, container, subject.root) {
        return false;
    }
    if !engine.client.endpoint.is_socket() {
        return true;
    }
    let mount = json!({ "Type": "bind", "Source": subject.root, "Target": subject.root, "ReadOnly": true });
    let body = json!({ "HostConfig": { "Mounts": [mount], "NetworkMode": "none", "CapDrop": ["ALL"] } });
    let (name, action) = (format!("{}-files", subject.dir.id), "look for the workspace's files");
    // The helper only has to run, and a gateway that gets no request does nothing until its input ends.
    let running = helper::run_attached(engine, subject.home, &name, &["gateway"], body, action).or_log(action);
    let lacks_them = running.is_none() || is_unseen(engine, &name, subject.root);
    engine.remove_container(&name).or_log("remove a helper container");
    lacks_them
}

/// Whether the container lacks a file that the host puts in the directory.
fn is_unseen(engine: &Engine, container: &str, directory: &Path) -> bool {
    let Ok(mut marker) = tempfile::Builder::new().prefix(".dual-").tempfile_in(directory) else { return false };
    let path = marker.path().to_string_lossy().into_owned();
    marker.write_all(b"shared").is_ok() && engine.download_text(container, &path).is_ok_and(|text| text.is_empty())
}

/// Makes a temporary directory of the container's own, if sockets cannot be bound in a shared folder. The test is whether
/// the supervisor's socket appears.
pub fn spare_tmpdir(engine: &Engine, record: &Record, bundle: &Bundle) -> Result<Option<PathBuf>> {
    if record.spec.init.as_ref() != Some(&bundle.id) {
        engine.exec_detached(record, supervisor::listener_command(bundle))?;
    }
    let deadline = Instant::now() + BIND_TIMEOUT;
    while Instant::now() < deadline {
        if engine.has_socket(&record.id, &supervisor::socket_inside()).is_ok_and(|is_bound| is_bound) {
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let (directory, mut archive) = (PathBuf::from(RUNTIME).join("tmp"), Archive::new());
    archive.directory(&directory, 0o1777, (0, 0))?;
    Ok(engine.upload(&record.id, archive).or_log("make a spare TMPDIR").map(|()| directory))
}
