//! Helper containers run only dual's own binary, to do a job on the engine's side. The name of each is its
//! workspace's id, a hyphen, and a word for the job.

use serde_json::{Value, json};

use super::archive::Archive;
use super::exec::Streams;
use super::labels::{HELPER_LABEL, HOME_LABEL};
use super::{Engine, host_image, image};
use crate::host::engine::EngineRequest;
use crate::host::state::Home;
use crate::host::target::bundle::Bundle;
use crate::host::target::{Result, TargetError};

pub fn labels(home: &Home, name: &str) -> Value {
    let id = name.rsplit_once('-').map_or(name, |(id, _)| id);
    json!({ HOME_LABEL: home.root.to_string_lossy(), HELPER_LABEL: id })
}

/// Makes the container in place of any with that name. `mode` is the supervisor's arguments, and `body` is the rest of
/// the request.
pub fn create(engine: &Engine, home: &Home, name: &str, mode: &[&str], mut body: Value) -> Result<()> {
    let bundle = Bundle::for_engine(home, &engine.facts()?.architecture).map_err(TargetError::NoSupervisor)?;
    let image = host_image::name()?;
    if image::inspect(engine, &image)?.is_none() {
        host_image::import(engine)?;
    }
    engine.remove_container(name)?;
    body["Image"] = image.into();
    body["Entrypoint"] = bundle.command().iter().map(String::as_str).chain(mode.iter().copied()).collect();
    body["Labels"] = labels(home, name);
    body["StopSignal"] = "SIGKILL".into();
    body["HostConfig"]["PidsLimit"] = engine.facts()?.process_limit.into();
    let request = EngineRequest::new("make a container of dual's", "POST", "/containers/create");
    engine.call(request.query("name", name).json(&body))?;
    let mut archive = Archive::new();
    archive.bundle(&bundle)?;
    engine.upload(name, archive)
}

/// Makes and starts a container that lasts only as long as the connection to it. The engine closes the program's input
/// when the connection ends, and removes the container when the program ends.
pub fn run_attached(
    engine: &Engine,
    home: &Home,
    name: &str,
    mode: &[&str],
    mut body: Value,
    action: &'static str,
) -> Result<Streams> {
    for field in ["AttachStdin", "OpenStdin", "StdinOnce"] {
        body[field] = true.into();
    }
    body["HostConfig"]["AutoRemove"] = true.into();
    // The output is for the connection alone.
    body["HostConfig"]["LogConfig"] = json!({ "Type": "none" });
    create(engine, home, name, mode, body)?;
    let attach = EngineRequest::new(action, "POST", &format!("/containers/{name}/attach"));
    let attach = ["stream", "stdin", "stdout", "stderr"].iter().fold(attach, |request, part| request.query(part, 1));
    let streams = engine.take_streams(attach)?;
    engine.call(EngineRequest::new(action, "POST", &format!("/containers/{name}/start")))?;
    Ok(streams)
}
