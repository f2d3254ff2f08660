//! Pulls and builds images.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use bollard::models::{IdResponse, ImageInspect, ImageSummary};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::{Engine, cli, login, platform};
use crate::common::model::dev_container::METADATA_LABEL;
use crate::common::model::grants::Docker;
use crate::common::model::logs::OrLog;
use crate::common::model::report;
use crate::common::model::settings::Build;
use crate::common::model::spec::ContainerSpec;
use crate::host::compose::role::Mode;
use crate::host::engine::{EngineError, EngineRequest, IfFound, with_tag};
use crate::host::state::claims;
use crate::host::target::{Result, Subject, TargetError};

const BUILT_FROM: &str = "dual.built-from";

/// The engine's inspection of an image.
#[derive(Default)]
pub struct ImageDetails {
    pub id: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    /// The paths at which the image declares volumes.
    pub volumes: Vec<PathBuf>,
    pub labels: HashMap<String, String>,
    platform: String,
    /// The name stands for several platforms, as it may in containerd's store. `platform` is then only the engine's own.
    has_other_platforms: bool,
}

impl ImageDetails {
    fn is_for(&self, wanted: Option<&str>) -> bool {
        wanted.is_none_or(|wanted| platform::matches(wanted, &self.platform))
    }
}

fn inspection(image: &str) -> EngineRequest {
    EngineRequest::new("inspect the image", "GET", &format!("/images/{image}/json"))
}

/// `None` if the engine does not have the image.
pub fn inspect(engine: &Engine, image: &str) -> Result<Option<ImageDetails>> {
    details(engine, inspection(image))
}

/// Describes the image for that platform, if the name stands for several and the engine has that one.
pub fn inspect_for(engine: &Engine, image: &str, wanted: Option<&str>) -> Result<Option<ImageDetails>> {
    match (inspect(engine, image)?, wanted) {
        // An engine before API 1.49 ignores the platform, and describes its own again.
        (Some(found), Some(wanted)) if found.has_other_platforms && !found.is_for(Some(wanted)) => {
            Ok(details(engine, inspection(image).query("platform", platform::as_json(wanted)))?.or(Some(found)))
        }
        (found, _) => Ok(found),
    }
}

fn details(engine: &Engine, inspection: EngineRequest) -> Result<Option<ImageDetails>> {
    Ok(engine.json::<ImageInspect>(inspection).if_found()?.map(|found| {
        let config = found.config.unwrap_or_default();
        let parts: Vec<String> = [found.os, found.architecture, found.variant].into_iter().flatten().collect();
        let kind = found.descriptor.and_then(|descriptor| descriptor.media_type).unwrap_or_default();
        ImageDetails {
            id: found.id.unwrap_or_default(),
            entrypoint: config.entrypoint.unwrap_or_default(),
            command: config.cmd.unwrap_or_default(),
            volumes: config.volumes.into_iter().flatten().map(Into::into).collect(),
            labels: config.labels.unwrap_or_default(),
            platform: parts.join("/").trim_end_matches('/').into(),
            has_other_platforms: kind.contains("index") || kind.contains("list"),
        }
    }))
}

impl Engine {
    /// The image's `devcontainer.metadata` label, if the image is there and the engine answers soon.
    pub fn image_metadata(&self, image: &str) -> Option<String> {
        let found: ImageInspect = self.json(inspection(image).within(Duration::from_secs(3))).ok()?;
        let config = found.config.unwrap_or_default();
        Some(config.labels.and_then(|mut labels| labels.remove(METADATA_LABEL)).unwrap_or_default())
    }
}

/// The engine's name for the workspace's own build of an image, if it has one, and otherwise the name as it is.
pub fn own_name(engine: &Engine, workspace: Subject<'_>, image: &str) -> Result<String> {
    if !claims::is_tag_renamed(workspace.home, &with_tag(image))? {
        return Ok(image.into());
    }
    let mut command = cli::with_own_names(engine, workspace, Mode::Image, &[image]);
    let answer = command.output().map_err(TargetError::io("find the workspace's image"))?;
    let [name, cause] = [answer.stdout, answer.stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_string());
    if answer.status.success() {
        return Ok(name);
    }
    let cause = cause.trim_start_matches("dual: ").into();
    Err(TargetError::Refused { action: "find the workspace's image", cause })
}

/// Pulls the image unless it is there for that platform.
pub fn fetch(engine: &Engine, image: &str, wanted: Option<&str>) -> Result<ImageDetails> {
    match inspect_for(engine, image, wanted)? {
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

/// Fails if the image is for another platform. An engine may answer a pull or a build with the only platform there is.
pub fn checked(engine: &Engine, image: &str, wanted: Option<&str>) -> Result<ImageDetails> {
    match inspect_for(engine, image, wanted)? {
        Some(found) if !found.is_for(wanted) && !found.has_other_platforms => {
            Err(wrong_platform(image, &found, wanted, String::new()))
        }
        found => Ok(found.unwrap_or_default()),
    }
}

fn wrong_platform(image: &str, found: &ImageDetails, wanted: Option<&str>, more: String) -> TargetError {
    let (found, wanted) = (found.platform.clone(), wanted.unwrap_or_default().into());
    TargetError::WrongPlatform { image: image.into(), found, wanted, more }
}

fn pull(engine: &Engine, image: &str, platform: Option<&str>) -> Result<()> {
    let mut request = EngineRequest::new("pull the image", "POST", "/images/create").query("fromImage", image);
    // With no tag the engine would pull every tag.
    if !image.rsplit('/').next().is_some_and(|name| name.contains([':', '@'])) {
        request = request.query("tag", "latest");
    }
    if let Some(platform) = platform {
        request = request.query("platform", platform);
    }
    // The bar is drawn on stderr, and only if stderr is a terminal.
    let style = ProgressStyle::with_template("dual: pulling {msg} {wide_bar} {bytes}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(0).with_style(style).with_message(image.to_string());
    bar.tick();
    if let Some(login) = login::header_for(image) {
        request = request.header("X-Registry-Auth", login);
    }
    // The bytes that each layer has so far, and in all.
    let mut layers: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    let show = |step: &Value| {
        if step["status"] == "Downloading" {
            let bytes = ["current", "total"].map(|field| step["progressDetail"][field].as_u64().unwrap_or(0));
            layers.insert(step["id"].to_string(), bytes);
            bar.set_length(layers.values().map(|[_, total]| total).sum());
            bar.set_position(layers.values().map(|[done, _]| done).sum());
        }
    };
    let pulled = engine.wait_for(engine.client.progress(&request, show));
    bar.finish_and_clear();
    pulled.map_err(|error| match error {
        EngineError::Refused { cause, .. } => TargetError::Pull { image: image.into(), cause },
        other => other.into(),
    })
}

/// Makes an image of the container's files, and returns its id.
pub fn commit(engine: &Engine, container: &str) -> Result<String> {
    let request = EngineRequest::new("keep the container's files", "POST", "/commit");
    Ok(engine.json::<IdResponse>(request.query("container", container).query("pause", false).json(&json!({})))?.id)
}

/// Gives the image one more name.
pub fn tag(engine: &Engine, image: &str, name: &str) -> Result<()> {
    let (repository, tag) = name.rsplit_once(':').unwrap_or((name, "latest"));
    let request = EngineRequest::new("name the image", "POST", &format!("/images/{image}/tag"));
    Ok(engine.call(request.query("repo", repository).query("tag", tag))?)
}

/// The names of the images that have the label, with those of the newest image first.
pub fn names_with_label(engine: &Engine, label: String) -> Result<Vec<String>> {
    let request = EngineRequest::new("list the images", "GET", "/images/json").filter("label", &[label]);
    let mut images: Vec<ImageSummary> = engine.json(request)?;
    images.sort_by_key(|image| -image.created);
    Ok(images.into_iter().flat_map(|image| image.repo_tags).filter(|tag| !tag.starts_with("<none>")).collect())
}

/// Builds with the real CLI, which has BuildKit and `.dockerignore`. Returns the image's name.
pub fn build(engine: &Engine, workspace: Subject<'_>, build: &Build, rebuilds: bool) -> Result<String> {
    let name = workspace.dir.id.clone();
    let platform = platform::wanted(workspace);
    let is_current = |found: ImageDetails| {
        found.is_for(platform.as_deref())
            && found.labels.get(BUILT_FROM).is_some_and(|from| from == workspace.fingerprint)
    };
    if !rebuilds && inspect_for(engine, &name, platform.as_deref())?.is_some_and(is_current) {
        return Ok(name);
    }
    let mut command = cli::command(engine, workspace.invocation)?;
    if workspace.settings.grants.docker == Docker::Own && !engine.client.is_podman() {
        // The Dockerfile's `FROM` must mean this workspace's image, as in a typed build.
        command = cli::with_own_names(engine, workspace, Mode::Run, &["docker"]);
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
    command.arg(&build.dockerfile).args(platform.map(|platform| format!("--platform={platform}")));
    command.args(needs_load(engine, workspace, build).then_some("--load")).args(&build.options).arg(&build.context);
    cli::show_output(&mut command)?;
    report::note(format!("building the image from {}", build.dockerfile.display()));
    let status = command.status().map_err(TargetError::io("run the build"))?;
    if status.success() { Ok(name) } else { Err(TargetError::Build(build.dockerfile.clone())) }
}

/// Without `--load`, buildx leaves the image in its cache if the builder is a container. The classic builder does not
/// have that flag.
fn needs_load(engine: &Engine, workspace: Subject<'_>, build: &Build) -> bool {
    let help =
        cli::command(engine, workspace.invocation).ok().and_then(|mut cli| cli.args(["build", "--help"]).output().ok());
    let has_output = |option: &String| ["--load", "--output", "-o"].iter().any(|flag| option.starts_with(flag));
    help.is_some_and(|help| String::from_utf8_lossy(&help.stdout).contains("--load"))
        && !build.options.iter().any(has_output)
}

/// A built image's layers stay, so that the next build is quick. A snapshot's layers are removed with it.
pub fn remove_if_unnamed(engine: &Engine, id: &str, spec: &ContainerSpec) {
    if engine.json::<ImageInspect>(inspection(id)).is_ok_and(|image| image.repo_tags.unwrap_or_default().is_empty()) {
        let request = EngineRequest::new("remove the image", "DELETE", &format!("/images/{id}"));
        // The engine refuses if a container or another image needs this one.
        engine.call(request.query("noprune", spec.snapshot_of.is_none())).or_log("clean up after a container");
    }
}
