//! What `dual trust` shows of a workspace's files.

use indicatif::HumanBytes;

use super::{Row, dev_container};
use crate::common::model::grants::{Docker, GitCredentials, Grants};
use crate::common::model::invocation::Invocation;
use crate::common::model::localhost::HostPorts;
use crate::common::model::mount;
use crate::common::model::report::command_line;
use crate::common::model::settings::{Processes, Source};
use crate::host::config::Workspace;
use crate::host::policy::{Action, Class, Route, Treatment, secrets};
use crate::host::state::Home;
use crate::host::target::site_for;

/// The rows for the `[kubernetes]` table.
pub fn kubernetes(workspace: &Workspace, home: &Home, invocation: &Invocation) -> Vec<Row> {
    let settings = workspace.settings();
    let (Some(table), Some(notes)) = (&settings.kubernetes, site_for(settings).notes()) else { return Vec::new() };
    let place = notes.describe(home, &workspace.root, settings, invocation);
    let place = place.unwrap_or_else(|error| format!("in a cluster that is not known yet ({error})"));
    let amounts = [("cpu", table.cpu.clone()), ("memory", table.memory.clone())];
    let logins = "they can also use your ssh agent, and read the files outside HOME that your variables name";
    let mut rows = vec![
        ("pod", place),
        (
            "pod",
            "whoever may exec in that namespace can read and change the workspace, and see commands' variables".into(),
        ),
    ];
    rows.extend(table.access.credentials.then(|| ("pod", logins.into())));
    rows.extend(amounts.into_iter().filter_map(|(key, amount)| Some((key, amount?))));
    rows
}

pub fn of_files(workspace: &Workspace) -> Vec<Row> {
    let (settings, layer) = (&workspace.settings().for_commands(), workspace.written_layer());
    let mut rows = vec![match &settings.source {
        Source::Host => ("image", "host".into()),
        Source::Image(image) => ("image", image.clone()),
        Source::Attached(name) => ("container", name.clone()),
        Source::Compose(compose) => ("compose", format!("commands run in the service {}", compose.service)),
        Source::Build(build) => {
            let options = secrets::mask_named(&build.options);
            (
                "build",
                format!("{} in {} {}", build.dockerfile.display(), build.context.display(), command_line(&options))
                    .trim_end()
                    .into(),
            )
        }
    }];
    rows.extend(
        workspace
            .local_file
            .iter()
            .filter(|file| **file != workspace.file)
            .chain(&workspace.named_files)
            .map(|file| ("file", file.display().to_string())),
    );
    rows.extend(settings.platform.clone().map(|platform| ("platform", platform)));
    rows.extend(settings.root_setup.iter().map(|argv| ("root_setup", format!("as root: {}", command_line(argv)))));
    rows.extend(settings.dev_container.iter().flat_map(|dev| dev_container::rows(dev, &settings.source)));
    if settings.copies_data {
        let volumes = if settings.grants.docker == Docker::Own || matches!(settings.source, Source::Compose(_)) {
            "and a copy of its volumes, whose containers are paused meanwhile"
        } else {
            "but not its volumes, which takes `docker = \"own\"`"
        };
        rows.push((
            "data",
            format!("copy: a new worktree gets the main checkout's ignored files, such as .env, {volumes}"),
        ));
    }
    if !settings.services.is_empty() {
        let reach =
            "compose starts these as its files say at that time, and a service can mount any of the engine's files";
        rows.push(("services", format!("{}: {reach}", settings.services.join(", "))));
    }
    rows.extend(settings.setup.iter().map(|argv| ("setup", command_line(argv))));
    rows.extend(settings.servers.iter().map(|server| ("server", format!("{}: {}", server.name, server.command))));
    rows.extend(settings.ports.iter().map(|port| ("port", port.to_string())));
    rows.extend(settings.localhost.name.clone().map(|name| ("name", name)));
    rows.extend((!settings.localhost.auto_ports).then(|| ("auto_ports", "false: no other port is on the host".into())));
    rows.extend(match &settings.localhost.host_ports {
        HostPorts::Auto => {
            vec![("host_ports", "auto: commands can connect to every port on the host's localhost".into())]
        }
        HostPorts::Listed(ports) => ports
            .iter()
            .map(|port| ("host_ports", format!("commands can connect to the host's localhost:{port}")))
            .collect(),
    });
    rows.extend(grants(&settings.grants));
    let names =
        settings.shared.names.iter().map(|name| if name == "host" { "the host's network" } else { name }.into());
    let shared = names.chain(settings.shared.paths.iter().map(|path| path.display().to_string()));
    rows.extend(
        shared.map(|what| ("shared", format!("{what}: the containers of several checkouts may use it at once"))),
    );
    rows.extend(settings.limits.memory_bytes.map(|bytes| ("memory", format!("at most {}", HumanBytes(bytes)))));
    rows.extend(settings.limits.describe_cpu().map(|cores| ("cpu", cores)));
    rows.extend(settings.shares_network.then(|| ("network", "host".into())));
    let processes = "host: `pkill` and its kin can end any of your processes on the host, and in other workspaces";
    rows.extend((settings.processes == Processes::Host).then(|| ("processes", processes.into())));
    rows.extend(settings.private_home.then(|| ("home", "private".into())));
    rows.extend(settings.mounts.iter().map(|mount| {
        let source = match &mount.source {
            mount::Source::Host(path) if *path == mount.target => String::new(),
            mount::Source::Host(path) | mount::Source::Engine(path) => format!("{} at ", path.display()),
            mount::Source::Volume(name) => format!("volume {name} at "),
            mount::Source::Synced => String::new(),
            mount::Source::Memory => "tmpfs at ".into(),
        };
        let options = settings.dev_container.as_ref().and_then(|dev| dev.mount_options.get(&mount.target));
        let options = options.map(|options| format!(" {}", serde_json::json!(options))).unwrap_or_default();
        (
            "mount",
            format!("{source}{}{}{options}", mount.target.display(), if mount.read_only { " (read-only)" } else { "" }),
        )
    }));
    let implied = workspace.implied_mounts().into_iter().filter(|mount| mount.needs_trust);
    rows.extend(implied.map(|mount| ("mount", format!("{}, {}", mount.path.display(), mount.cause.describe()))));
    rows.extend(settings.volumes.iter().map(|path| ("volume", path.display().to_string())));
    rows.extend(settings.env.iter().map(|(name, value)| ("env", format!("{name}={value}"))));
    rows.extend(settings.env_templates.iter().map(|(name, value)| ("env", format!("{name}={value} (a template)"))));
    rows.extend(settings.path.iter().map(|directory| ("path", directory.display().to_string())));
    // These may have been filled in from the caller's own secrets.
    let names =
        settings.container_env.iter().map(|(name, _)| name).chain(settings.remote_env.iter().map(|(name, _)| name));
    rows.extend(names.map(|name| ("env", name.clone())));
    rows.extend(layer.commands.iter().map(|rule| {
        let action = match rule.action {
            Action::Block => "block",
            Action::Route(Route::Host) => "host",
            Action::Route(Route::Auto) => "auto",
            Action::Route(_) => "container",
        };
        ("command", format!("{}: {action}", rule.words.join(" ")))
    }));
    rows.extend(layer.guard.iter().map(|(class, treatment, _)| match treatment {
        Treatment::Redirect(target) => ("guard", format!("{}: redirect to {target}", class.name())),
        other => ("guard", format!("{}: {other:?}", class.name()).to_lowercase()),
    }));
    let classes: Vec<&str> = layer.own_classes().into_iter().map(Class::name).collect();
    if !classes.is_empty() {
        let effect = "any command may do this to the workspace's own containers, networks and builds, with no yes";
        rows.push(("guard", format!("own = \"allow\", for {}: {effect}", classes.join(", "))));
    } else if matches!(layer.own, Some((false, _))) {
        rows.push(("guard", "own = \"block\"".into()));
    }
    rows
}

fn grants(grants: &Grants) -> Vec<Row> {
    let engine =
        "commands can use the engine under the guard, and a container that they start can mount any of its files";
    let docker = match grants.docker {
        Docker::None => None,
        Docker::Shared => Some(format!("shared: {engine}")),
        Docker::Own => {
            Some(format!("own: {engine}; they can build, and stop and remove this workspace's own containers"))
        }
    };
    let commands = grants
        .host_commands
        .iter()
        .map(|name| ("host", format!("{name} runs on the host as you, and can do whatever its arguments allow")));
    docker.map(|text| ("docker", text)).into_iter().chain(commands).collect()
}

/// A helper that is a shell function may hold a secret, so only a program's name is shown.
pub fn git_credentials(git: &GitCredentials) -> Vec<Row> {
    let name = |helper: &str| match helper.trim_start_matches('!').split_whitespace().next() {
        Some(program) if !helper.contains(['(', '{', '=']) || !helper.starts_with('!') => program.to_string(),
        _ => "a shell command".into(),
    };
    let mut helpers: Vec<String> = git.helpers().map(name).collect();
    helpers.dedup();
    let row =
        |host: &String| ("git", format!("commands can get your credentials for {host}, from {}", helpers.join(", ")));
    if helpers.is_empty() { Vec::new() } else { git.hosts.iter().map(row).collect() }
}
