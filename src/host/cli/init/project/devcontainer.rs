//! Finds a project's dev containers, and what each needs before it can start.

use serde_json::Value;

use crate::common::model::dev_container::{DevContainer, Hook};
use crate::common::model::invocation::Invocation;
use crate::common::model::mount;
use crate::common::model::report::Result;
use crate::common::model::settings::{Settings, Source};
use crate::host::cli::init::dockerfile;
use crate::host::cli::init::requirements::Requirement;
use crate::host::cli::init::services::{self, Stack};
use crate::host::cli::init::tree::{Tree, regex};
use crate::host::config::devcontainer::{self, Place};
use crate::host::state::text;

/// The commands with which a dev container usually starts the app's server itself.
const STARTS_SERVER: &str = concat!(
    r"\b((npm|pnpm|yarn|bun)( run)? (dev|start|serve)|runserver|flask( \S+)* run|fastapi dev|uvicorn \S+:|gunicorn \S+:",
    r"|rails s(erver)?|bin/dev|foreman start|artisan serve|phx\.server|next dev)(\b|$)",
);

#[derive(Debug, Default)]
pub struct Devcontainer {
    pub path: String,
    /// Why dual refuses the file.
    pub fault: Option<String>,
    pub requirements: Vec<Requirement>,
    /// Its services, if the dev container is one of a compose project's. The compose files then decide what is mounted.
    pub stack: Option<Stack>,
    /// The `mounts` key, as JSON text.
    pub mounts: String,
    pub starts_server: bool,
}

/// The likeliest choice comes first.
pub fn find(tree: &Tree, invocation: &Invocation) -> Vec<Devcontainer> {
    let mut named = tree.matching(r"\.devcontainer/[^/]+/devcontainer\.json");
    let (usual, special) = (regex("(?i)/(default|dev|base|main|local|cpu)/"), regex("(?i)gpu|cuda|rocm|codespaces"));
    named.sort_by_key(|path| (!usual.is_match(path), special.is_match(path)));
    let paths = [tree.matching(r"\.devcontainer/devcontainer\.json"), tree.matching(r"\.devcontainer\.json"), named];
    let read = |path: &str| {
        let found = read(tree, path, invocation);
        let found = found.unwrap_or_else(|fault| Devcontainer { fault: Some(fault.message), ..Default::default() });
        Devcontainer { path: path.into(), ..found }
    };
    paths.concat().into_iter().map(read).collect()
}

fn read(tree: &Tree, path: &str, invocation: &Invocation) -> Result<Devcontainer> {
    let (file, mut settings) = (tree.root().join(path), Settings::default());
    let place = Place { file: &file, root: tree.root(), id: "new", invocation };
    devcontainer::apply(&text::read(&file)?, &place, &mut settings)?;
    let dev = settings.dev_container.take().unwrap_or_default();

    let mut found = Devcontainer { mounts: tree.data(path)["mounts"].to_string(), ..Devcontainer::default() };
    let commands = dev.stages.iter().flat_map(|stage| &stage.commands).map(|(_, words)| words.join(" "));
    let mut commands: Vec<String> = commands.collect();
    match &settings.source {
        Source::Build(build) => {
            let target = build.options.iter().find_map(|option| option.strip_prefix("--target="));
            found.requirements = dockerfile::requirements(tree, &build.dockerfile, &build.context, target);
        }
        Source::Compose(compose) => {
            let stack = services::of_devcontainer(tree, compose);
            found.requirements.clone_from(&stack.requirements);
            commands.extend((!compose.overrides_command).then(|| stack.command.clone()));
            found.stack = Some(stack);
        }
        _ => {}
    }
    found.starts_server = commands.iter().any(|command| regex(STARTS_SERVER).is_match(command));
    found.requirements.extend(of_container(tree, &settings, &dev));
    let prepares = dev.stages(&[Hook::Initialize]).next().is_some();
    found.requirements.retain(|requirement| match requirement {
        // `initializeCommand` is there to make such things.
        Requirement::Variable(name) => !prepares && invocation.variable(name).is_none(),
        Requirement::File(_) | Requirement::Mount(_) | Requirement::External(..) => !prepares,
        _ => true,
    });
    Ok(found)
}

/// What `features`, `mounts` and `runArgs` need.
fn of_container(tree: &Tree, settings: &Settings, dev: &DevContainer) -> Vec<Requirement> {
    let mut all: Vec<Requirement> = dev.env_files.iter().filter_map(|it| Requirement::file(it, tree.root())).collect();
    if !dev.features.is_empty() {
        all.extend([Requirement::DevcontainerCli, Requirement::DockerCli]);
    }
    for request in &settings.mounts {
        let options = dev.mount_options.get(&request.target).and_then(|options| options.get("BindOptions"));
        if let mount::Source::Host(source) = &request.source
            && !options.is_some_and(|bind| bind["CreateMountpoint"] == true)
        {
            all.push(Requirement::Mount(source.clone()));
        }
    }
    let config = Value::from(dev.host_config.clone());
    let devices = config["Devices"].as_array().into_iter().flatten().filter_map(|it| it["PathOnHost"].as_str());
    all.extend(devices.filter(|path| path.starts_with('/')).map(|path| Requirement::Mount(path.into())));
    all.extend(config.get("DeviceRequests").map(|_| Requirement::Gpu));
    let network = config["NetworkMode"].as_str().filter(|name| *name != "default");
    all.extend(network.map(|name| Requirement::External("network", name.into())));
    let bindings = config["PortBindings"].as_object().into_iter().flatten().filter(|(port, _)| port.ends_with("/tcp"));
    all.extend(bindings.filter_map(|(_, all)| all[0]["HostPort"].as_str()?.parse().ok()).map(Requirement::Port));
    all
}
