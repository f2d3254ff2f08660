//! Pulls and builds images.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use bollard::errors::Error;
use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions, RemoveImageOptions};
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};

use super::client::WORK_TIMEOUT;
use super::{Engine, cli, login, platform};
use crate::common::model::dev_container::METADATA_LABEL;
use crate::common::model::record::ContainerSpec;
use crate::common::model::report;
use crate::common::model::settings::Build;
use crate::host::target::{Result, Subject, TargetError};

const BUILT_FROM: &str = "dual.built-from";

/// What the engine says of an image.
#[derive(Default)]
pub struct Found {
    pub id: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    /// Where it declares volumes.
    pub volumes: Vec<PathBuf>,
    pub labels: HashMap<String, String>,
    platform: String,
    /// The name may stand for several platforms, as in containerd's store, and this is only the engine's own.
    has_others: bool,
}

impl Found {
    fn is_for(&self, wanted: Option<&str>) -> bool {
        wanted.is_none_or(|wanted| platform::matches(wanted, &self.platform))
    }
}

/// `None` if it is not there.
pub fn inspect(engine: &Engine, image: &str) -> Result<Option<Found>> {
    Ok(engine.call_if_there("inspect the image", engine.docker.inspect_image(image))?.map(|found| {
        let config = found.config.unwrap_or_default();
        let parts: Vec<String> = [found.os, found.architecture, found.variant].into_iter().flatten().collect();
        let kind = found.descriptor.and_then(|descriptor| descriptor.media_type).unwrap_or_default();
        Found {
            id: found.id.unwrap_or_default(),
            entrypoint: config.entrypoint.unwrap_or_default(),
            command: config.cmd.unwrap_or_default(),
            volumes: config.volumes.into_iter().flatten().map(Into::into).collect(),
            labels: config.labels.unwrap_or_default(),
            platform: parts.join("/").trim_end_matches('/').into(),
            has_others: kind.contains("index") || kind.contains("list"),
        }
    }))
}

impl Engine {
    /// The image's `devcontainer.metadata` label, if the image is there and the engine answers soon.
    pub fn image_metadata(&self, image: &str) -> Option<String> {
        let docker = self.docker.clone().with_timeout(std::time::Duration::from_secs(3));
        let config = self.run(docker.inspect_image(image)).ok()?.config.unwrap_or_default();
        Some(config.labels.and_then(|mut labels| labels.remove(METADATA_LABEL)).unwrap_or_default())
    }
}

/// Pulls the image unless it is there for that platform.
pub fn fetch(engine: &Engine, image: &str, wanted: Option<&str>) -> Result<Found> {
    match inspect(engine, image)? {
        Some(found) if found.is_for(wanted) => return Ok(found),
        Some(found) => pull(engine, image, wanted).map_err(|error| match error {
            TargetError::Pull { cause, .. } => {
                wrong_platform(image, &found, wanted, format!("; pulling it failed: {cause}"))
            }
            other => other,
        })?,
        None => pull(engine, image, wanted)?,
    }
    checked(engine, image, wanted)
}

/// An engine may answer a pull or a build with the only platform that there is.
pub fn checked(engine: &Engine, image: &str, wanted: Option<&str>) -> Result<Found> {
    match inspect(engine, image)? {
        Some(found) if !found.is_for(wanted) && !found.has_others => {
            Err(wrong_platform(image, &found, wanted, String::new()))
        }
        found => Ok(found.unwrap_or_default()),
    }
}

fn wrong_platform(image: &str, found: &Found, wanted: Option<&str>, more: String) -> TargetError {
    let (found, wanted) = (found.platform.clone(), wanted.unwrap_or_default().into());
    TargetError::WrongPlatform { image: image.into(), found, wanted, more }
}

fn pull(engine: &Engine, image: &str, platform: Option<&str>) -> Result<()> {
    // With no tag the engine would pull every tag.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let options = CreateImageOptions {
        from_image: Some(image.into()),
        tag: (!has_tag).then(|| "latest".into()),
        platform: platform.unwrap_or_default().into(),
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
    let platform = platform::wanted(workspace);
    let is_current = |found: Found| {
        found.is_for(platform.as_deref())
            && found.labels.get(BUILT_FROM).is_some_and(|from| from == workspace.fingerprint)
    };
    if !rebuilds && inspect(engine, &name)?.is_some_and(is_current) {
        return Ok(name);
    }
    let mut command = cli::command(engine, workspace.invocation)?;
    command.args([
        "build",
        "--force-rm",
        "--tag",
        &name,
        "--label",
        &format!("{BUILT_FROM}={}", workspace.fingerprint),
        "--file",
    ]);
    command.arg(&build.dockerfile).args(platform.map(|platform| format!("--platform={platform}")));
    command.args(needs_load(engine, workspace, build).then_some("--load")).args(&build.options).arg(&build.context);
    cli::show_output(&mut command)?;
    report::note(format!("building the image from {}", build.dockerfile.display()));
    match command.status().map_err(TargetError::io("run the build"))?.success() {
        true => Ok(name),
        false => Err(TargetError::Build(build.dockerfile.clone())),
    }
}

/// buildx leaves the result in its cache if the builder is a container. The classic builder has no such flag.
fn needs_load(engine: &Engine, workspace: Subject<'_>, build: &Build) -> bool {
    let help =
        cli::command(engine, workspace.invocation).ok().and_then(|mut cli| cli.args(["build", "--help"]).output().ok());
    let has_output = |option: &String| ["--load", "--output", "-o"].iter().any(|flag| option.starts_with(flag));
    help.is_some_and(|help| String::from_utf8_lossy(&help.stdout).contains("--load"))
        && !build.options.iter().any(has_output)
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
