//! Everything that `dual init` reads from a project, as plain data.

mod caches;
mod devcontainer;

pub use self::devcontainer::Devcontainer;
use super::dockerfile::{self, Dockerfile};
use super::host_ports::{self, HostServer};
use super::languages::{BUN, DENO, NODE};
use super::needs::{self, Need};
use super::requirements::Requirement;
use super::servers::{self, OTHER_PROGRAMS, Server};
use super::services::{self, Backing};
use super::tree::{Tree, join, regex};
use super::uses_docker;
use crate::common::model::invocation::Invocation;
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
    pub host_servers: Vec<HostServer>,
    /// Those of `OTHER_PROGRAMS` that the project uses, each with the file that shows it.
    pub other_programs: Vec<(&'static str, &'static str)>,
    /// The virtualenvs that exist already, which the host's Python must have made.
    pub virtualenvs: Vec<String>,
    /// The project is a git checkout, and no `.gitignore` has `.venv`.
    pub would_commit_virtualenv: bool,
    /// The other files that could not be read, each with the cause.
    pub unread: Vec<String>,
}

impl Project {
    /// Fails if a manifest, a list of dependencies or a version file cannot be read, because the image depends on those.
    pub fn read(tree: &Tree, invocation: &Invocation) -> Result<Self> {
        let needs = needs::find(tree);
        tree.check()?;
        let folders = needs.iter().flat_map(|need| &need.folders);
        let virtualenvs = folders.flat_map(|folder| [".venv", "venv"].map(|name| join(folder, name)));
        let ignore_files = [tree.matching(r"(.*/)?\.gitignore"), vec![".git/info/exclude"]].concat();
        let ignores_virtualenv = regex(r"(?m)(^|/)(\.venv|\.?\*v?env)|(^|/)\.\*/?$");
        let servers = servers::find(tree, &needs);
        let other_programs = OTHER_PROGRAMS.into_iter().map(|(name, file, _)| (name, file));
        let other_programs: Vec<(&str, &str)> = other_programs.filter(|(_, file)| tree.has(file)).collect();
        // A project in any other language is likely to serve the API that its front end calls.
        let is_javascript = needs.iter().all(|need| [&NODE, &BUN, &DENO].contains(&need.language));
        Ok(Self {
            host_servers: host_ports::find(tree, &servers, is_javascript && other_programs.is_empty()),
            other_programs,
            virtualenvs: virtualenvs.filter(|path| tree.has(&join(path, "pyvenv.cfg"))).collect(),
            would_commit_virtualenv: tree.has(".git")
                && !ignore_files.iter().any(|file| ignores_virtualenv.is_match(&tree.code(file))),
            backing: services::at_top(tree),
            servers,
            needs,
            devcontainers: devcontainer::find(tree, invocation),
            dockerfiles: dockerfile::find(tree),
            release_dockerfiles: dockerfile::find_for_release(tree),
            docker: uses_docker::reason(tree),
            caches: caches::find(tree),
            files_with_sudo: host_ports::files_with_sudo(tree),
            unread: tree.faults(),
        })
    }

    /// All that any of the possible choices needs.
    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        let of_devcontainers = self.devcontainers.iter().flat_map(|file| &file.requirements);
        let of_dockerfiles = self.dockerfiles.iter().flat_map(|file| &file.requirements);
        let of_services = self.backing.services.iter().flat_map(|service| &service.requirements);
        of_devcontainers.chain(of_dockerfiles).chain(of_services)
    }
}
