//! What `dual trust` shows of a dev container.

use super::Row;
use crate::common::model::dev_container::{DevContainer, Hook};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Result, command_line};
use crate::common::model::settings::Source;
use crate::host::config::Workspace;
use crate::host::state::Home;
use crate::host::target::docker::Engine;

/// Trusts and shows the metadata of the image as it is now, where that is there.
pub fn image_metadata(workspace: &Workspace, home: &Home, invocation: &Invocation) -> Result<(Vec<Row>, Vec<String>)> {
    let Some(dev) = &workspace.settings().dev_container else { return Ok(Default::default()) };
    workspace.trust_next_image()?;
    let label = match &workspace.settings().source {
        Source::Image(image) if dev.features.is_empty() => {
            Engine::find(invocation).ok().and_then(|engine| engine.image_metadata(image))
        }
        _ => None,
    };
    let trusted = Workspace::read(home, workspace.root.clone(), invocation).trusted(home).ok();
    match trusted
        .as_ref()
        .zip(label)
        .and_then(|(trusted, label)| Some((trusted, trusted.read_metadata(&label, invocation)?)))
    {
        Some((trusted, Ok(metadata))) => {
            trusted.admit(&metadata)?;
            let settings = &metadata.settings;
            let names = settings
                .container_env
                .iter()
                .map(|(name, _)| name)
                .chain(settings.remote_env.iter().map(|(name, _)| name));
            let rest = names
                .map(|name| format!("the variable {name}"))
                .chain(settings.ports.iter().map(|port| format!("port {port}")));
            let warning = |what: &String| format!("the image's metadata: dual does not apply {what}");
            let rows = metadata.summary().into_iter().chain(rest).map(|what| ("metadata", what));
            Ok((rows.collect(), metadata.unapplied.iter().map(warning).collect()))
        }
        Some((_, Err(fault))) => Ok((Vec::new(), vec![fault.message])),
        None => {
            let later =
                "the image's label may add commands, mounts and privileges; they are shown when the container is made";
            Ok((vec![("metadata", later.into())], Vec::new()))
        }
    }
}

pub fn rows(dev: &DevContainer, source: &Source) -> Vec<Row> {
    let mut rows: Vec<Row> = vec![("folder", dev.folder.display().to_string())];
    rows.extend(dev.remote_user.clone().or(dev.container_user.clone()).map(|name| ("user", name)));
    if let Source::Compose(compose) = source {
        rows.extend(compose.summary.iter().map(|(name, what)| {
            let is_left =
                !compose.run_services.is_empty() && !compose.run_services.contains(name) && *name != compose.service;
            ("service", format!("{name}: {what}{}", if is_left { " (only if another needs it)" } else { "" }))
        }));
        rows.extend(compose.ports.iter().map(|(service, port)| ("port", format!("{port} of {service}"))));
    }
    rows.extend(dev.features.iter().map(|feature| ("feature", feature.clone())));
    rows.extend(dev.run_args.iter().map(|option| ("option", option.clone())));
    for stage in &dev.stages {
        let (label, place) = match stage.hook {
            Hook::Initialize => ("host", ", on the host as you"),
            Hook::PostStart | Hook::PostAttach => ("at start", ""),
            _ => ("setup", ""),
        };
        let row = |(_, argv): &(String, Vec<String>)| {
            (label, format!("{} ({}{place})", command_line(argv), stage.hook.key()))
        };
        rows.extend(stage.commands.iter().map(row));
    }
    rows
}
