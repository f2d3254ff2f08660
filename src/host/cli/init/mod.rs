//! `dual init`: reads the project and the machine, decides without I/O, then writes and trusts the file.

mod ceiling;
mod dockerfile;
mod host_ports;
mod languages;
mod machine;
mod managers;
mod monorepo;
mod needs;
mod plan;
mod project;
mod render;
mod scripts;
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
use crate::host::config::{FILE_NAME, Workspace, is_image_name};
use crate::host::state::{Home, files, user_home};

pub fn run(invocation: &Invocation, image: Option<String>) -> Result<()> {
    let (home, start) = (Home::locate(invocation)?, invocation.working_directory()?);
    refuse_to_overwrite(start)?;
    if let Some(image) = image.as_ref().filter(|image| !is_image_name(image)) {
        return Err(Failure::new(format!("`{image}` is not an image's name")).hint("give one such as node:22, or host"));
    }
    let root = root(start);
    refuse_to_overwrite(&root)?;

    let project = Project::read(&Tree::list(&root));
    let machine = Machine::observe(&project.needs, &root, invocation);
    let file = root.join(FILE_NAME);
    // The first that can be read wins.
    for candidate in source::candidates(&project, &machine, image.as_deref()) {
        let plan = plan::decide(&project, &machine, &candidate);
        files::write(&file, render::file(&plan).as_bytes(), 0o644)?;
        let workspace = Workspace::read(&home, root.clone(), invocation);
        if let Some(fault) = workspace.fault() {
            report::note(format!(
                "not using {}: {}",
                plan.choices[0].value.as_str().unwrap_or_default(),
                fault.message
            ));
            continue;
        }
        plan.remarks.iter().for_each(report::note);
        report::note(format!("wrote {}, with these choices:", file.display()));
        let _ = std::io::stderr().write_all(render::explanation(&plan).as_bytes());
        return trust::accept(&workspace, &home, invocation);
    }
    files::remove(&file)?;
    Err(Failure::new("found no image for this project").hint("name one with `dual init --image`"))
}

/// What shows that the project uses docker, if anything does.
pub fn uses_docker(root: &Path) -> Option<String> {
    uses_docker::reason(&Tree::list(root))
}

fn root(start: &Path) -> PathBuf {
    let home = user_home().ok().and_then(|home| home.canonicalize().ok());
    let Some((root, list)) = monorepo::root(start, home.as_deref()) else { return start.into() };
    report::note(format!("using {}, whose {list} makes it the root of this monorepo", root.display()));
    root
}

fn refuse_to_overwrite(directory: &Path) -> Result<()> {
    let file = directory.join(FILE_NAME);
    match file.symlink_metadata() {
        Ok(_) => Err(Failure::new(format!("{} is there already", file.display()))
            .hint("edit it and run `dual trust`, or remove it first")),
        Err(_) => Ok(()),
    }
}
