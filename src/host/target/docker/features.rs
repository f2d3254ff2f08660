//! An image with devcontainer.json's `features`, which the devcontainer CLI builds.

use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::{fs, io};

use serde_json::Value;

use super::{Engine, cli, image, platform};
use crate::common::model::dev_container::DevContainer;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::report;
use crate::common::model::settings::Source;
use crate::host::engine::EngineError;
use crate::host::state::{files, git, programs};
use crate::host::target::{Result, Subject, TargetError};

/// Returns the image's name.
pub fn build(engine: &Engine, subject: Subject<'_>, dev: &DevContainer, rebuilds: bool) -> Result<String> {
    // A file says what the image was built from, because the CLI puts no label of dual's on a compose service's image.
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

    // The CLI gets no shims, because its node must not be routed, and the guard would block its calls of docker.
    let path = cli::host_path(subject.home, subject.root, subject.invocation);
    let on_host = Invocation { environment: vec![("PATH".into(), path.clone())], ..subject.invocation.clone() };
    let find = |tool: &str| programs::real(tool.as_ref(), &on_host).next();
    let mut docker =
        find("docker").or_else(|| find("podman")).ok_or_else(|| EngineError::NoCli("building the image".into()))?;
    let mut compose = find("docker-compose");
    // The CLI would otherwise build on the main checkout's images, and replace their tags.
    let is_in_worktree = !git::is_in_main_checkout(subject.root).unwrap_or(false);
    if subject.settings.grants.docker == Docker::Own && is_in_worktree && docker.ends_with("docker") {
        docker = cli::script_with_own_names(subject, "docker")?;
        compose = compose.map(|_| cli::script_with_own_names(subject, "docker-compose")).transpose()?;
    }
    let mut command = cli::aimed_at(engine, &find("devcontainer").ok_or(TargetError::NoDevcontainerCli)?);
    command.env("DUAL_HOME", &subject.home.root);
    command.env("PATH", path).env("COMPOSE_PROJECT_NAME", &name).stderr(Stdio::inherit());
    command.arg("build").arg("--workspace-folder").arg(subject.root).arg("--config").arg(&dev.file);
    command.args(["--image-name", &name]).arg("--docker-path").arg(docker);
    if let Some(compose) = compose {
        command.arg("--docker-compose-path").arg(compose);
    }
    if let Some(platform) = &platform {
        if matches!(subject.settings.source, Source::Compose(_)) {
            // The CLI refuses the flag together with compose, and compose reads this variable.
            command.env("DOCKER_DEFAULT_PLATFORM", platform);
        } else {
            command.args(["--platform", platform]);
        }
    }
    report::note(format!("building the image with the features of {}", dev.file.display()));
    let output =
        run_beside_lock_file(command, &dev.lock_file()).map_err(TargetError::io("run the devcontainer CLI"))?;
    let answer =
        String::from_utf8_lossy(&output.stdout).lines().rev().find_map(|line| serde_json::from_str::<Value>(line).ok());
    let answer = answer.unwrap_or_default();
    if !output.status.success() || answer["outcome"] != "success" {
        return Err(TargetError::Features(answer["message"].as_str().map_or(output.status.to_string(), Into::into)));
    }
    let built = built()?.ok_or_else(|| TargetError::Features("it left no image in the engine".into()))?;
    files::write_json(&built_file, &built)?;
    Ok(name)
}

/// Leaves the checkout as it was. The CLI would write a lock file where there is none, and update one that is there.
fn run_beside_lock_file(mut command: Command, lock_file: &Path) -> io::Result<Output> {
    if !files::is_absent(lock_file) {
        let (trusted, output) = (fs::read(lock_file)?, command.output());
        if fs::read(lock_file)? != trusted {
            fs::write(lock_file, trusted)?;
        }
        return output;
    }
    let mut older = Command::new(command.get_program());
    older.args(command.get_args()).envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    for (name, _) in command.get_envs().filter(|(_, value)| value.is_none()) {
        older.env_remove(name);
    }
    let output = command.arg("--no-lockfile").output()?;
    // Before version 0.87 the CLI writes no lock file, and refuses the flag before it has an answer to print.
    if output.status.code() == Some(1) && output.stdout.is_empty() {
        report::note("trying again without --no-lockfile, which an older devcontainer CLI does not know");
        return older.stderr(Stdio::inherit()).output();
    }
    Ok(output)
}

/// Takes the last entry off the image's metadata, unless it has an id and so is a feature's. The CLI puts the keys of
/// devcontainer.json there, and dual reads those from the file itself.
pub fn without_own_entry(label: &str) -> String {
    let mut entries = match serde_json::from_str(label) {
        Ok(Value::Array(entries)) => entries,
        _ => return label.into(),
    };
    entries.pop_if(|last| last.get("id").is_none());
    Value::from(entries).to_string()
}
