//! `dual init`.

mod dockerfile;
mod guess;
mod host_ports;
mod languages;
mod machine;
mod managers;
mod monorepo;
mod needs;
mod project;
mod source;
mod tree;
mod uses_docker;
mod versions;

use std::path::Path;

use super::trust;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::config::{FILE_NAME, Workspace, is_engine_name};
use crate::host::state::programs;
use crate::host::state::{Home, files};
use crate::host::target::docker::Engine;

const DEVCONTAINERS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];
const DOCKERFILES: [&str; 4] = ["Dockerfile.dev", "dev.Dockerfile", "Dockerfile", "Containerfile"];

pub fn run(invocation: &Invocation, image: Option<String>) -> Result<()> {
    let (home, root) = (Home::locate(invocation)?, invocation.working_directory()?);
    let file = root.join(FILE_NAME);
    if file.symlink_metadata().is_ok() {
        return Err(Failure::new(format!("{} is there already", file.display()))
            .hint("edit it and run `dual trust`, or remove it first"));
    }
    if let Some(image) = image.as_ref().filter(|image| !is_engine_name(image, "/:@")) {
        return Err(Failure::new(format!("`{image}` is not an image's name")).hint("give one such as node:22, or host"));
    }

    // The first that can be read wins: a devcontainer.json may be for compose, say.
    for (key, value) in image.map_or_else(|| sources(root, invocation), |image| vec![("image", image)]) {
        let mut text = format!("{key} = \"{value}\"\n");
        if key == "devcontainer" {
            text.push_str("home = \"private\"  # a dev container's commands expect a HOME of their own\n");
        }
        let lacks_python = key == "image" && value.starts_with("node:");
        if guess::is_python_project(root) && !lacks_python {
            let is_there = |name: &&str| value != "host" || programs::real(name.as_ref(), invocation).next().is_some();
            let names: Vec<&str> = ["python", "python3", "pip", "pip3"].into_iter().filter(is_there).collect();
            text.push_str(&format!("extra_commands = {names:?}\n"));
        }
        text.push_str(&match guess::uses_sudo(root) {
            false => {
                "host_ports = \"auto\"  # the host's servers, such as a database, are on localhost inside too\n".into()
            }
            true => format!(
                "host_ports = {:?}  # the host's ports that are on localhost inside too; \"auto\" would stop sudo\n",
                guess::service_ports(root)
            ),
        });
        if let Some(reason) = uses_docker::reason(&tree::Tree::list(root)) {
            text.push_str(&format!("docker = \"own\"  # {}\n", report::printable(&reason)));
        }
        files::write(&file, text.as_bytes(), 0o644)?;
        let workspace = Workspace::read(&home, root.into(), invocation);
        match workspace.fault() {
            None => return trust::accept(&workspace, &home, invocation),
            Some(fault) => report::note(format!("not using {value}: {}", fault.message)),
        }
    }
    files::remove(&file)?;
    Err(Failure::new("found no image for this project").hint("name one with `dual init --image`"))
}

fn sources(root: &Path, invocation: &Invocation) -> Vec<(&'static str, String)> {
    let present = |key: &'static str, names: &[&str]| {
        names.iter().find(|name| root.join(name).is_file()).map(|name| (key, name.to_string()))
    };
    let image = guess::pinned_image(root).unwrap_or_else(|| {
        let (tool, image) = if guess::is_python_project(root) && !root.join("package.json").exists() {
            ("python3", "python:3")
        } else {
            ("node", "node:lts")
        };
        // An engine that is not running yet is most likely a local one.
        let is_local = Engine::find(invocation)
            .and_then(|engine| Ok(engine.facts()?.is_local))
            .unwrap_or(cfg!(target_os = "linux"));
        let lacks_tool = (tool == "python3" || root.join("package.json").exists())
            && programs::real(tool.as_ref(), invocation).next().is_none();
        if is_local && !lacks_tool { "host" } else { image }.into()
    });
    [present("devcontainer", &DEVCONTAINERS), present("dockerfile", &DOCKERFILES), Some(("image", image))]
        .into_iter()
        .flatten()
        .collect()
}
