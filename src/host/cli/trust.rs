//! `dual trust`.

mod dev_container;

use std::io::Write;

use crate::common::model::grants::{Docker, GitCredentials, Grants};
use crate::common::model::invocation::Invocation;
use crate::common::model::record;
use crate::common::model::report::{self, Failure, Result, command_line, printable};
use crate::common::model::settings::{HostPorts, Source};
use crate::host::calls::credentials;
use crate::host::config::{Config, FILE_NAME, Workspace, lookup};
use crate::host::policy::{Action, CommandRule, Layer, Route, Treatment, secrets};
use crate::host::state::shims::{self, Kind};
use crate::host::state::{Home, audit, names};
use crate::host::target::kube;

pub fn run(invocation: &Invocation, revokes: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let absent = || match &config.missing {
        Some(missing) => missing.failure(),
        None => {
            Failure::new(format!("there is no {FILE_NAME} at or above this directory")).hint("`dual init` writes one")
        }
    };
    let workspace = config.workspace.as_ref().ok_or_else(absent)?;
    if !revokes {
        return accept(workspace, &config.home, invocation);
    }
    workspace.revoke()?;
    audit::record_command(&config.home, "revoke", invocation, workspace.file.display().to_string());
    report::note(format!("{} is no longer trusted", workspace.file.display()));
    Ok(())
}

pub fn accept(workspace: &Workspace, home: &Home, invocation: &Invocation) -> Result<()> {
    let workspace = &workspace.whole(home, invocation);
    let git = if !workspace.settings().has_credentials() {
        GitCredentials::default()
    } else {
        credentials::current(&workspace.root, invocation)
    };
    workspace.trust(git.clone())?;
    // So that the checkout that was trusted first has the plain name. Its first command would do it too.
    let _ = names::claim(home, &workspace.root, workspace.settings().localhost.name.as_deref());
    audit::record_command(home, "trust", invocation, workspace.file.display().to_string());
    report::note(format!("trusted {}, which asks for:", workspace.file.display()));
    let (of_image, image_warnings) = dev_container::image_metadata(workspace, home, invocation)?;
    let pod = pod(workspace, home, invocation);
    for (label, request) in pod.into_iter().chain(requests(workspace)).chain(of_image).chain(git_credentials(&git)) {
        let _ = writeln!(std::io::stderr(), "  {label:<10} {}", printable(&request));
    }
    let warnings =
        workspace.warnings().into_iter().chain(image_warnings).chain(replaced_rules(workspace, home, invocation));
    warnings.for_each(|warning| report::note(format!("warning: {warning}")));
    if !home.binary().exists() {
        report::note("no command is routed until `dual setup` has installed the shims");
        return Ok(());
    }
    let needs_shim = workspace.written_layer().commands.iter().filter(|rule| !rule.passes());
    for name in needs_shim.filter_map(CommandRule::shim) {
        if shims::add(home, name, Kind::ByRule)? {
            report::note(format!("made a shim for {name}; a shell that has run it before needs `hash -r`"));
        }
    }
    Ok(())
}

/// The routes and blocks of an enclosing workspace that a nested file does not repeat.
fn replaced_rules(workspace: &Workspace, home: &Home, invocation: &Invocation) -> Vec<String> {
    let Some(parent) = workspace.root.parent() else { return Vec::new() };
    let own = workspace.written_layer();
    let mut lifted: Vec<String> = Vec::new();
    for layer in lookup::above(parent, home, invocation).layers.into_iter().map(Layer::without_passes) {
        let is_kept =
            |rule: &CommandRule| own.commands.iter().any(|own| (&own.words, own.action) == (&rule.words, rule.action));
        let commands = layer.commands.iter().filter(|rule| !is_kept(rule));
        lifted.extend(commands.map(|rule| format!("the rule \"{}\" ({})", rule.words.join(" "), rule.origin)));
        let classes = layer.guard.iter().filter(|(class, treatment, _)| {
            *treatment != Treatment::Allow && !own.guard.iter().any(|own| (&own.0, &own.1) == (class, treatment))
        });
        lifted.extend(classes.map(|(class, _, origin)| format!("the guard on \"{}\" ({origin})", class.name())));
    }
    let root = workspace.root.display();
    lifted
        .iter()
        .map(|what| format!("{what} does not hold in {root}, a workspace of its own; repeat it there to keep it"))
        .collect()
}

type Row = (&'static str, String);

fn pod(workspace: &Workspace, home: &Home, invocation: &Invocation) -> Vec<Row> {
    let Some(table) = &workspace.settings().kubernetes else { return Vec::new() };
    let place = kube::locate(home, &workspace.root, table, invocation);
    let place =
        place.map_or_else(|error| format!("in a cluster that is not known yet ({error})"), |pod| pod.to_string());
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

fn requests(workspace: &Workspace) -> Vec<Row> {
    let (settings, layer) = (&workspace.settings().for_commands(), workspace.written_layer());
    let mut rows = vec![match &settings.source {
        Source::Host => ("image", "host".into()),
        Source::Image(image) => ("image", image.clone()),
        Source::Attached(name) => ("container", name.clone()),
        Source::Compose(compose) => ("compose", format!("commands run in the service {}", compose.service)),
        Source::Build(build) => {
            let options = secrets::mask(&build.options);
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
    rows.extend(settings.setup.iter().map(|argv| ("setup", command_line(argv))));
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
    rows.extend(settings.shares_network.then(|| ("network", "host".into())));
    let processes = "host: commands can see the host's processes, and end any of yours, in other workspaces too";
    rows.extend(settings.shares_processes.then(|| ("processes", processes.into())));
    rows.extend(settings.private_home.then(|| ("home", "private".into())));
    rows.extend(settings.mounts.iter().map(|mount| {
        let source = match &mount.source {
            record::Source::Host(path) if *path == mount.target => String::new(),
            record::Source::Host(path) | record::Source::Engine(path) => format!("{} at ", path.display()),
            record::Source::Volume(name) => format!("volume {name} at "),
            record::Source::Synced => String::new(),
            record::Source::Memory => "tmpfs at ".into(),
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
    rows
}

fn grants(grants: &Grants) -> Vec<(&'static str, String)> {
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
fn git_credentials(git: &GitCredentials) -> Vec<(&'static str, String)> {
    let name = |helper: &str| match helper.trim_start_matches('!').split_whitespace().next() {
        Some(program) if !helper.contains(['(', '{', '=']) || !helper.starts_with('!') => program.to_string(),
        _ => "a shell command".into(),
    };
    let mut helpers: Vec<String> = git.helpers().map(name).collect();
    helpers.dedup();
    let row =
        |host: &String| ("git", format!("commands can get your credentials for {host}, from {}", helpers.join(", ")));
    git.hosts.iter().filter(|_| !helpers.is_empty()).map(row).collect()
}
