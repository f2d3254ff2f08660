//! `dual init`: reads the project and the machine, chooses the settings without further I/O, then writes and trusts
//! `.dual.toml`.

mod ceiling;
mod dockerfile;
mod host_ports;
mod languages;
mod machine;
mod managers;
mod monorepo;
mod needs;
mod place;
mod plan;
mod project;
mod render;
mod requirements;
mod scripts;
mod servers;
mod services;
mod source;
#[cfg(test)]
mod tests;
mod tree;
mod uses_docker;
mod versions;

use std::io::Write;
use std::path::{Path, PathBuf};

use self::machine::Machine;
use self::project::Project;
use self::tree::Tree;
use super::trust;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::config::{Config, FILE_NAME, Workspace, is_image_name};
use crate::host::state::{Home, files, text, user_home};

pub fn run(invocation: &Invocation, image: Option<String>) -> Result<()> {
    let (home, start) = (Home::locate(invocation)?, invocation.working_directory()?);
    if let Some(image) = image.as_ref().filter(|image| !is_image_name(image)) {
        return Err(Failure::new(format!("`{image}` is not an image's name")).hint("give one such as node:22, or host"));
    }
    let user_home = user_home().ok().and_then(|home| home.canonicalize().ok());
    let root = if files::is_absent(&start.join(FILE_NAME)) { root(start, user_home.as_deref())? } else { start.into() };
    let file = root.join(FILE_NAME);
    let is_there = !files::is_absent(&file);
    if is_there && Workspace::read(&home, root.clone(), invocation).is_trusted {
        return Err(already_there(&file));
    }

    place::check(&root, user_home.as_deref())?;
    let project = Project::read(&Tree::list(&root), invocation)?;
    let machine = Machine::observe(&project, &root, &home, invocation);
    let plan = plan::decide(&project, &machine, &source::choose(&project, &machine, image.as_deref())?);
    let written = render::file(&plan);
    // An untrusted file with this text was left by an interrupted run, and may be replaced. Any other is the user's.
    if is_there && !text::read(&file).is_ok_and(|text| text == written) {
        return Err(already_there(&file));
    }
    files::write(&file, written.as_bytes(), 0o644)?;
    let workspace = Workspace::read(&home, root.clone(), invocation);
    if let Some(fault) = workspace.fault() {
        files::remove(&file)?;
        return Err(fault.clone());
    }
    plan.remarks.iter().for_each(report::note);
    report::note(format!("wrote {}, with these choices:", file.display()));
    let _ = std::io::stderr().write_all(render::explanation(&plan).as_bytes());
    trust::accept(&workspace, &Config::load_at(&root, invocation)?, invocation)?;
    if let Some(fault) = machine.engine_fault {
        report::warn(Failure { message: format!("no command can be routed yet: {}", fault.message), ..fault });
    }
    Ok(())
}

/// The evidence that the project uses docker, if there is any.
pub fn uses_docker(root: &Path) -> Option<String> {
    uses_docker::reason(&Tree::list(root))
}

fn root(start: &Path, home: Option<&Path>) -> Result<PathBuf> {
    let Some((root, list)) = monorepo::root(start, home)? else { return Ok(start.into()) };
    report::note(format!("using {}, whose {list} makes it the root of this monorepo", root.display()));
    Ok(root)
}

fn already_there(file: &Path) -> Failure {
    Failure::new(format!("{} is there already", file.display()))
        .hint("edit it and run `dual trust`, or remove it first")
}
