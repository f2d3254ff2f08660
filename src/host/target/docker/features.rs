//! An image with devcontainer.json's `features`, which the devcontainer CLI builds.

use std::ffi::OsString;
use std::process::Stdio;

use serde_json::Value;

use super::{Engine, cli, image, platform};
use crate::common::model::dev_container::DevContainer;
use crate::common::model::invocation::Invocation;
use crate::common::model::report;
use crate::common::model::settings::Source;
use crate::host::engine::EngineError;
use crate::host::state::{files, programs};
use crate::host::target::{Result, Subject, TargetError};

/// Returns the image's name.
pub fn build(engine: &Engine, subject: Subject<'_>, dev: &DevContainer, rebuilds: bool) -> Result<String> {
    // The CLI puts no label of ours on a compose service's image.
    let (name, built_file) = (subject.dir.id.clone(), subject.dir.directory.join("features.json"));
    let platform = platform::wanted(subject);
    let built = || -> Result<Option<[String; 3]>> {
        let id = image::inspect(engine, &name)?.map(|found| found.id);
        Ok(id.map(|id| [id, subject.fingerprint.into(), platform.clone().unwrap_or_default()]))
    };
    if !rebuilds
        && built()?.is_some_and(|built| files::read_json(&built_file).is_ok_and(|last: [String; 3]| last == built))
    {
        return Ok(name);
    }

    // It is a script for node, which must not be routed, and it calls docker in ways that the guard blocks.
    let path = cli::host_path(subject.home, subject.root, subject.invocation);
    let on_host = Invocation { environment: vec![("PATH".into(), path.clone())], ..subject.invocation.clone() };
    let find = |tool: &str| programs::real(tool.as_ref(), &on_host).next();
    let docker =
        find("docker").or_else(|| find("podman")).ok_or_else(|| EngineError::NoCli("building the image".into()))?;
    let mut command = cli::aimed_at(engine, &find("devcontainer").ok_or(TargetError::NoDevcontainerCli)?);
    command.env("PATH", path).env("COMPOSE_PROJECT_NAME", &name).stderr(Stdio::inherit());
    command.arg("build").arg("--workspace-folder").arg(subject.root).arg("--config").arg(&dev.file);
    command.args(["--image-name", &name]).arg("--docker-path").arg(docker);
    command.args(
        find("docker-compose").into_iter().flat_map(|path| [OsString::from("--docker-compose-path"), path.into()]),
    );
    // It refuses this flag with compose, which heeds the variable.
    match (&platform, &subject.settings.source) {
        (Some(platform), Source::Compose(_)) => drop(command.env("DOCKER_DEFAULT_PLATFORM", platform)),
        (Some(platform), _) => drop(command.args(["--platform", platform])),
        (None, _) => {}
    }
    report::note(format!("building the image with the features of {}", dev.file.display()));
    let output = command.output().map_err(TargetError::io("run the devcontainer CLI"))?;
    let answer =
        String::from_utf8_lossy(&output.stdout).lines().rev().find_map(|line| serde_json::from_str::<Value>(line).ok());
    let answer = answer.unwrap_or_default();
    match built()?.filter(|_| output.status.success() && answer["outcome"] == "success") {
        Some(built) => files::write_json(&built_file, &built).map(|()| name).map_err(Into::into),
        None if answer["outcome"] == "success" => Err(TargetError::Features("it left no image in the engine".into())),
        None => Err(TargetError::Features(answer["message"].as_str().map_or(output.status.to_string(), Into::into))),
    }
}

/// The CLI ends the label with devcontainer.json's own keys, which dual takes from the file. A feature's entry has an id.
pub fn without_own_entry(label: &str) -> String {
    let mut entries = match serde_json::from_str(label) {
        Ok(Value::Array(entries)) => entries,
        _ => return label.into(),
    };
    entries.pop_if(|last| last.get("id").is_none());
    Value::from(entries).to_string()
}
