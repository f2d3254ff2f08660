//! Pulls and builds images.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use bollard::auth::DockerCredentials;
use bollard::query_parameters::{CreateImageOptions, RemoveImageOptions};
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};

use super::Engine;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Failure, Hint, Result};
use crate::common::model::settings::Build;
use crate::host::config::TrustedWorkspace;
use crate::host::state::programs;

/// The name under which the docker CLI keeps a login to its default registry.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";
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
        .context("draw progress")?;
    let bar = ProgressBar::new(0).with_style(style).with_message(image.to_string());
    bar.tick();
    let mut layers: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    let progress = engine.docker.create_image(Some(options), None, login(image)).try_for_each(|step| {
        if let (Some("Downloading"), Some(id), Some(detail)) = (step.status.as_deref(), step.id, step.progress_detail) {
            layers.insert(id, (detail.current.unwrap_or(0).unsigned_abs(), detail.total.unwrap_or(0).unsigned_abs()));
            bar.set_length(layers.values().map(|(_, total)| total).sum());
            bar.set_position(layers.values().map(|(done, _)| done).sum());
        }
        async { Ok(()) }
    });
    let pulled = engine.call(&format!("pull the image {image}"), progress);
    bar.finish_and_clear();
    pulled.hint("check `image` in .dual.toml, the network, and `docker login` if the image is private")
}

fn login(image: &str) -> Option<DockerCredentials> {
    let host =
        image.split_once('/').map(|(host, _)| host).filter(|host| host.contains(['.', ':']) || *host == "localhost");
    let registry = host.filter(|host| !DEFAULT_REGISTRY.contains(&format!("{host}/"))).unwrap_or(DEFAULT_REGISTRY);
    // A helper that calls `node` or `curl` from in the workspace would wait for this very pull.
    let directory = std::env::current_dir().and_then(|directory| std::env::set_current_dir("/").map(|()| directory));
    let found =
        docker_credential::get_credential(registry).or_else(|_| docker_credential::get_podman_credential(registry));
    let _ = directory.and_then(std::env::set_current_dir);
    let login = DockerCredentials { serveraddress: Some(registry.into()), ..Default::default() };
    Some(match found.ok()? {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..login },
        DockerCredential::UsernamePassword(name, password) => {
            DockerCredentials { username: Some(name), password: Some(password), ..login }
        }
    })
}

/// Builds with the real CLI, which has BuildKit and `.dockerignore`. Returns the image's name.
pub fn build(
    engine: &Engine,
    workspace: &TrustedWorkspace,
    build: &Build,
    invocation: &Invocation,
    rebuilds: bool,
) -> Result<String> {
    let name = workspace.dir.id.clone();
    let existing = engine.call_if_there("inspect the image", engine.docker.inspect_image(&name))?;
    if !rebuilds
        && existing.and_then(|image| image.config?.labels?.remove(BUILT_FROM)).as_ref() == Some(&workspace.fingerprint)
    {
        return Ok(name);
    }
    let find = |tool: &str| programs::real(tool.as_ref(), invocation).next();
    let is_podman = engine.connector.is_podman.load(std::sync::atomic::Ordering::Relaxed);
    let mut command = match (find("podman").filter(|_| is_podman), find("docker")) {
        (Some(podman), _) => {
            let mut command = Command::new(podman);
            command.args(["--url", engine.address()]);
            command
        }
        (None, Some(docker)) => Command::new(docker),
        (None, None) => {
            return Err(
                Failure::new("building the image needs the docker CLI, which is not on PATH").hint("install it")
            );
        }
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
        .stdout(stderr.as_fd().try_clone_to_owned().context("show the build")?);
    if !stderr.is_terminal() {
        command.env("BUILDKIT_PROGRESS", "plain");
    }
    report::note(format!("building the image from {}", build.dockerfile.display()));
    match command.status().context("run the build")?.success() {
        true => Ok(name),
        false => Err(Failure::new(format!("building {} failed", build.dockerfile.display()))
            .hint("fix it, then run `dual trust`; the next command builds again")),
    }
}

/// Drops an image that a new build has left without a name, but not its layers, so the next build is quick.
pub fn remove_if_unnamed(engine: &Engine, id: &str) {
    let found = engine.run(engine.docker.inspect_image(id));
    if found.is_ok_and(|image| image.repo_tags.unwrap_or_default().is_empty()) {
        let options = RemoveImageOptions { noprune: true, ..Default::default() };
        // It fails if another container uses it.
        let _ = engine.run(engine.docker.remove_image(id, Some(options), None));
    }
}
