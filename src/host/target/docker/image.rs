//! Pulls and builds images.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use bollard::errors::Error;
use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions, RemoveImageOptions};
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};

use super::client::WORK_TIMEOUT;
use super::{Engine, login};
use crate::common::model::record::ContainerSpec;
use crate::common::model::report;
use crate::common::model::settings::Build;
use crate::host::state::programs;
use crate::host::target::{Result, Subject, TargetError};

const BUILT_FROM: &str = "dual.built-from";

pub fn pull(engine: &Engine, image: &str) -> Result<()> {
    // With no tag the engine would pull every tag.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let options = CreateImageOptions {
        from_image: Some(image.into()),
        tag: (!has_tag).then(|| "latest".into()),
        ..Default::default()
    };
    // It draws on stderr, and only when that is a terminal.
    let style = ProgressStyle::with_template("dual: pulling {msg} {wide_bar} {bytes}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(0).with_style(style).with_message(image.to_string());
    bar.tick();
    let mut layers: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    let mut progress = std::pin::pin!(engine.docker.create_image(Some(options), None, login::for_image(image)));
    // A pull may take any time, so long as it goes on.
    let pulled = engine.run_unbounded(async {
        while let Some(step) =
            tokio::time::timeout(WORK_TIMEOUT, progress.try_next()).await.map_err(|_| Error::RequestTimeoutError)??
        {
            if let (Some("Downloading"), Some(id), Some(detail)) =
                (step.status.as_deref(), step.id, step.progress_detail)
            {
                layers
                    .insert(id, (detail.current.unwrap_or(0).unsigned_abs(), detail.total.unwrap_or(0).unsigned_abs()));
                bar.set_length(layers.values().map(|(_, total)| total).sum());
                bar.set_position(layers.values().map(|(done, _)| done).sum());
            }
        }
        Ok(())
    });
    bar.finish_and_clear();
    pulled.map_err(|error: Error| match engine.failure("pull the image", &error) {
        TargetError::Refused { cause, .. } => TargetError::Pull { image: image.into(), cause },
        other => other,
    })
}

/// Where the image declares volumes; `None` if it is not there.
pub fn volumes(engine: &Engine, image: &str) -> Result<Option<Vec<PathBuf>>> {
    let found = engine.call_if_there("inspect the image", engine.docker.inspect_image(image))?;
    Ok(found
        .map(|found| found.config.and_then(|config| config.volumes).into_iter().flatten().map(Into::into).collect()))
}

/// Returns the new image's id.
pub fn commit(engine: &Engine, container: &str) -> Result<String> {
    let options = CommitContainerOptions { container: Some(container.into()), pause: false, ..Default::default() };
    Ok(engine
        .call("keep the container's files", engine.docker.commit_container(options, ContainerConfig::default()))?
        .id)
}

/// Builds with the real CLI, which has BuildKit and `.dockerignore`. Returns the image's name.
pub fn build(engine: &Engine, workspace: Subject<'_>, build: &Build, rebuilds: bool) -> Result<String> {
    let name = workspace.dir.id.clone();
    let existing = engine.call_if_there("inspect the image", engine.docker.inspect_image(&name))?;
    if !rebuilds
        && existing.and_then(|image| image.config?.labels?.remove(BUILT_FROM)).as_deref() == Some(workspace.fingerprint)
    {
        return Ok(name);
    }
    let find = |tool: &str| programs::real(tool.as_ref(), workspace.invocation).next();
    let is_podman = engine.connector.is_podman.load(std::sync::atomic::Ordering::Relaxed);
    let mut command = match (find("podman").filter(|_| is_podman), find("docker")) {
        (Some(podman), _) => {
            let mut command = Command::new(podman);
            command.args(["--url", engine.address()]);
            command
        }
        (None, Some(docker)) => Command::new(docker),
        (None, None) => return Err(TargetError::NoCli("building the image".into())),
    };
    if engine.connector.endpoint.is_guessed {
        command.env("DOCKER_HOST", engine.address());
    }
    command.args([
        "build",
        "--force-rm",
        "--tag",
        &name,
        "--label",
        &format!("{BUILT_FROM}={}", workspace.fingerprint),
        "--file",
    ]);
    command.arg(&build.dockerfile).args(&build.options).arg(&build.context);
    let stderr = std::io::stderr();
    command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(stderr.as_fd().try_clone_to_owned().map_err(TargetError::io("show the build"))?);
    if !stderr.is_terminal() {
        command.env("BUILDKIT_PROGRESS", "plain");
    }
    report::note(format!("building the image from {}", build.dockerfile.display()));
    match command.status().map_err(TargetError::io("run the build"))?.success() {
        true => Ok(name),
        false => Err(TargetError::Build(build.dockerfile.clone())),
    }
}

/// A build's layers stay, so that the next is quick. A snapshot's go with it.
pub fn remove_if_unnamed(engine: &Engine, id: &str, spec: &ContainerSpec) {
    let found = engine.run(engine.docker.inspect_image(id));
    if found.is_ok_and(|image| image.repo_tags.unwrap_or_default().is_empty()) {
        let options = RemoveImageOptions { noprune: spec.snapshot_of.is_none(), ..Default::default() };
        // It fails if a container or another image needs it.
        let _ = engine.run(engine.docker.remove_image(id, Some(options), None));
    }
}
