//! Tells the user which compose command reaches a workspace's own stack after dual is uninstalled.
//!
//! A bare `docker compose up` in a worktree would have the main checkout's project, container names and volumes. So
//! the command repeats the project and the files from the containers' labels, with dual's file of names among them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Result;
use super::compose::saved_name;
use super::owner::{Found, Owner, PROJECT, WORKING_DIRECTORY};
use crate::common::model::report::command_line;
use crate::host::state::files;

/// Returns a line of advice for each project. `containers` must have the oldest container first.
pub fn without_dual(owner: &Owner, containers: &[Found]) -> Result<Vec<String>> {
    let of_compose = containers.iter().filter(|found| found.labels[WORKING_DIRECTORY].is_string());
    let newest: BTreeMap<&str, &Found> =
        of_compose.filter_map(|found| Some((found.labels[PROJECT].as_str()?, found))).collect();
    let root = owner.root.display();
    let advise = |(project, container): (&str, &Found)| {
        Ok(match command(owner, project, container)? {
            Some(command) => format!(
                "to use the stack of {root} without dual, run `{command} up --force-recreate` there, which gives it its ports back; keep those flags, which tell it from other checkouts' stacks"
            ),
            None => format!(
                "the file with the names of the compose project `{project}` of {root} is lost, so compose could take another checkout's volumes there; `docker start` starts its containers safely"
            ),
        })
    };
    newest.into_iter().map(advise).collect()
}

/// `None` if one of the files that dual made is lost or damaged.
fn command(owner: &Owner, project: &str, container: &Found) -> Result<Option<String>> {
    let label = |name: &str| container.labels[name].as_str().unwrap_or_default();
    let list = |name: &str| label(&format!("{PROJECT}.{name}")).split(',').filter(|file| !file.is_empty());
    let directory = Path::new(label(WORKING_DIRECTORY));
    let mut words: Vec<PathBuf> = ["docker", "compose", "-p", project, "--project-directory"].map(Into::into).into();
    words.push(directory.into());
    for file in list("environment_file") {
        words.extend(["--env-file".into(), directory.join(file)]);
    }
    for mut file in list("config_files").map(|file| directory.join(file)) {
        if file.starts_with(owner.home.run()) {
            // That file makes a service the workspace's container, which needs dual.
            if file.extension().is_some_and(|ending| ending == "json") {
                continue;
            }
            let Some(bytes) = std::fs::read(&file).ok().filter(|bytes| file.ends_with(saved_name(bytes))) else {
                return Ok(None);
            };
            // Uninstalling removes `run`.
            file = owner.home.stacks().join(saved_name(&bytes));
            files::write(&file, &bytes, 0o600)?;
        }
        words.extend(["-f".into(), file]);
    }
    Ok(Some(command_line(&words)))
}
