//! Blank volumes, which `dual reset --empty` copies from. A new volume is not always empty: the engine fills it with what
//! the image of its first container has at the mount point.

use serde_json::json;

use crate::host::engine::{EngineRequest, IfFound};
use crate::host::state::Home;
use crate::host::target::Result;
use crate::host::target::docker::{Engine, helper};

/// Returns the volume's name. `first_use` is an image and a mount point. The image's program is never run.
pub fn make(engine: &Engine, home: &Home, id: &str, index: usize, first_use: Option<(&str, &str)>) -> Result<String> {
    let name = name(id, index);
    let labels = helper::labels(home, &name);
    let request = json!({ "Name": name, "Labels": labels });
    engine.call(EngineRequest::new("make a volume", "POST", "/volumes/create").json(&request))?;
    if let Some((image, target)) = first_use {
        let mount = json!({ "Type": "volume", "Source": name, "Target": target });
        let config = json!({ "NetworkMode": "none", "Mounts": [mount] });
        let body = json!({ "Image": image, "Entrypoint": ["/none"], "Labels": labels, "HostConfig": config });
        let action = "fill a new volume from its image";
        engine.call(EngineRequest::new(action, "POST", "/containers/create").query("name", &name).json(&body))?;
        // Podman fills a volume only when it mounts the container's files.
        if engine.client.is_podman() {
            engine.call(
                EngineRequest::new(action, "HEAD", &format!("/containers/{name}/archive")).query("path", target),
            )?;
        }
        remove_container(engine, &name)?;
    }
    Ok(name)
}

/// Removes the workspace's first `count` blank volumes, as far as they exist.
pub fn remove(engine: &Engine, id: &str, count: usize) -> Result<()> {
    for name in (0..count).map(|index| name(id, index)) {
        remove_container(engine, &name)?;
        engine.remove_volume(&name)?;
    }
    Ok(())
}

/// The unnamed volumes that the image has declared go with the container.
fn remove_container(engine: &Engine, name: &str) -> Result<()> {
    let request = EngineRequest::new("remove a container of dual's", "DELETE", &format!("/containers/{name}"));
    engine.call(request.query("v", true)).if_found()?;
    Ok(())
}

fn name(id: &str, index: usize) -> String {
    format!("{id}-blank{index}")
}
