//! Everything that `dual init` reads from a project, as plain data.

mod caches;

use super::dockerfile::{self, Dockerfile};
use super::needs::{self, Need};
use super::servers::{self, Server};
use super::services::{self, Backing};
use super::tree::{Tree, join, regex};
use super::{host_ports, uses_docker};
use crate::common::model::report::Result;

pub struct Project {
    pub needs: Vec<Need>,
    /// The project's devcontainer.json files, with the likeliest choice first.
    pub devcontainers: Vec<Devcontainer>,
    pub dockerfiles: Vec<Dockerfile>,
    /// Dockerfiles that build releases. They are read only for the versions that they build on.
    pub release_dockerfiles: Vec<Dockerfile>,
    /// The evidence that the project uses docker, if there is any.
    pub docker: Option<String>,
    /// The download caches that the project's containers mount.
    pub caches: Vec<String>,
    /// The backing services in the compose files at the top.
    pub backing: Backing,
    pub servers: Vec<Server>,
    pub files_with_sudo: Vec<String>,
    pub service_ports: Vec<u16>,
    /// The virtualenvs that exist already, which the host's Python must have made.
    pub virtualenvs: Vec<String>,
    /// The project is a git checkout, and no `.gitignore` mentions a virtualenv.
    pub would_commit_virtualenv: bool,
    /// The other files that could not be read, each with the cause.
    pub unread: Vec<String>,
}

#[derive(Debug)]
pub struct Devcontainer {
    pub path: String,
    /// The dev container is a compose service, so its compose file decides what is mounted.
    pub uses_compose: bool,
    /// The `mounts` key, as JSON text.
    pub mounts: String,
    /// The backing services in its compose files.
    pub backing: Backing,
}

impl Project {
    /// Fails if a manifest, a list of dependencies or a version file cannot be read, because the image depends on those.
    pub fn read(tree: &Tree) -> Result<Self> {
        let needs = needs::find(tree);
        tree.check()?;
        let folders = needs.iter().flat_map(|need| &need.folders);
        let virtualenvs = folders.flat_map(|folder| [".venv", "venv"].map(|name| join(folder, name)));
        let ignore_files = [tree.matching(r"(.*/)?\.gitignore"), vec![".git/info/exclude"]].concat();
        Ok(Self {
            virtualenvs: virtualenvs.filter(|path| tree.has(&join(path, "pyvenv.cfg"))).collect(),
            would_commit_virtualenv: tree.has(".git")
                && !ignore_files.iter().any(|file| tree.code(file).contains("venv")),
            backing: services::at_top(tree),
            servers: servers::find(tree, &needs),
            needs,
            devcontainers: devcontainers(tree),
            dockerfiles: dockerfile::find(tree),
            release_dockerfiles: dockerfile::find_for_release(tree),
            docker: uses_docker::reason(tree),
            caches: caches::find(tree),
            files_with_sudo: host_ports::files_with_sudo(tree),
            service_ports: host_ports::of_services(tree),
            unread: tree.faults(),
        })
    }
}

fn devcontainers(tree: &Tree) -> Vec<Devcontainer> {
    let mut named = tree.matching(r"\.devcontainer/[^/]+/devcontainer\.json");
    let (usual, special) = (regex("(?i)/(default|dev|base|main|local|cpu)/"), regex("(?i)gpu|cuda|rocm|codespaces"));
    named.sort_by_key(|path| (!usual.is_match(path), special.is_match(path)));
    let paths = [tree.matching(r"\.devcontainer/devcontainer\.json"), tree.matching(r"\.devcontainer\.json"), named];
    let read = |path: &str| {
        let data = tree.data(path);
        let uses_compose = !data["dockerComposeFile"].is_null();
        let backing = services::of_devcontainer(tree, path, &data);
        Devcontainer { path: path.into(), uses_compose, mounts: data["mounts"].to_string(), backing }
    };
    paths.concat().into_iter().map(read).collect()
}
