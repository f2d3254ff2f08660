//! Chooses the settings that go with an image's source, each with its reason. No I/O happens here.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::host_ports::HostServer;
use super::languages::{Constraint, Wanted};
use super::languages::{DENO, Language, PYTHON};
use super::machine::Machine;
use super::needs::Need;
use super::project::{Devcontainer, Project};
use super::requirements::Requirement;
use super::servers::{OTHER_PROGRAMS, Runtime, choice};
use super::services::BackingService;
use super::source::{self, Candidate, Source};
use super::tree::{join, regex, split};
use crate::common::model::report::quote;
use crate::common::model::settings::MAX_PORTS;

/// Each volume is a mount, so a large monorepo gets volumes only for its shallowest packages.
const MAX_VOLUMES: usize = 32;

#[derive(Debug, Default)]
pub struct Plan {
    /// The settings, in the order that the file will have them.
    pub choices: Vec<Choice>,
    /// The sources that were rejected, and anything that the user must do.
    pub remarks: Vec<String>,
}

#[derive(Debug)]
pub struct Choice {
    pub key: &'static str,
    pub value: Value,
    pub reason: String,
}

/// The items of one key's value, and the reasons for them, both without duplicates.
#[derive(Default)]
struct Items {
    items: Vec<String>,
    reasons: Vec<String>,
}

#[derive(Default)]
struct Tools {
    commands: Items,
    root_setup: Items,
    setup: Items,
    path: Items,
    /// Each item is `NAME=value`.
    env: Items,
    volumes: Items,
    remarks: Vec<String>,
}

/// How a language gets into the container.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Supply {
    /// The container uses the host's own installation.
    Host,
    /// The image has the language, though perhaps not its package manager.
    Image,
    /// `root_setup` installs the language.
    Install,
    /// dual does not know the image, and assumes that it has everything.
    Assumed,
    Lacking,
}

pub fn decide(project: &Project, machine: &Machine, candidate: &Candidate<'_>) -> Plan {
    let source = &candidate.source;
    let platform = if let Source::Dockerfile(file) = source { file.platform() } else { None };
    let needs = if let Source::Official(_) = source { source::with_npm(&project.needs) } else { project.needs.clone() };
    let (mut tools, mut has_any_virtualenv) = (Tools::default(), false);
    for need in &needs {
        let supply = supply(source, need.language);
        if supply == Supply::Lacking {
            let name = need.language.name;
            tools
                .remarks
                .push(format!("the image lacks {name}, which {} calls for; `root_setup` can add it", need.file));
            continue;
        }
        tools.install(need, supply, source, &source::tag(project, need));
        if supply == Supply::Host {
            let lacking = need.managers.iter().filter(|used| used.install.is_some() && !machine.has(used.manager.name));
            tools.remarks.extend(
                lacking.map(|used| format!("the host lacks {}, which {} calls for", used.manager.name, used.file)),
            );
        }
        let has_virtualenv = *need.language == PYTHON && tools.add_virtualenvs(need, supply, source, project, machine);
        has_any_virtualenv |= has_virtualenv;
        tools.route(need, |name| {
            // A virtualenv is sure to have pip only if no other manager makes it.
            let comes_with_it = name.starts_with("python") || name.starts_with("pip") && need.managers.is_empty();
            let is_in_virtualenv = has_virtualenv && (comes_with_it || need.commands.contains(&name));
            supply != Supply::Host || is_in_virtualenv || machine.has(name)
        });
        if let Some(mismatch) = machine.platform.mismatch(platform) {
            tools.separate_binaries(need, source, mismatch);
        }
    }

    let unread = project.unread.iter().map(|fault| format!("{fault}; so the choices lack what that file says"));
    let remarks = unread.chain(candidate.passed_over.clone()).chain(std::mem::take(&mut tools.remarks)).collect();
    let mut plan = Plan { choices: Vec::new(), remarks };
    let (key, value) = match source {
        Source::Devcontainer(file) => ("devcontainer", file.path.as_str()),
        Source::Dockerfile(file) => ("dockerfile", file.path.as_str()),
        Source::Host => ("image", "host"),
        Source::Official(image) => ("image", image.as_str()),
        Source::Named(image) => ("image", *image),
    };
    plan.set(key, value, &candidate.reason);
    if let Some(platform) = platform {
        plan.set("platform", platform, &format!("{value} builds only for this platform"));
    }
    if let Source::Devcontainer(_) = source {
        plan.set("home", "private", "a dev container's commands expect a HOME of their own");
    }
    let (present, lacking): (Vec<_>, Vec<_>) =
        project.other_programs.iter().copied().partition(|(name, _)| has_program(source, machine, name));
    for (name, file) in present {
        tools.commands.add([name], &format!("{file} calls for its language's tools"));
    }
    if let Some((name, file)) = lacking.first() {
        plan.remarks
            .push(format!("the container lacks {name}, which {file} calls for; `--image` can name one that has it"));
    }
    plan.set_all("extra_commands", tools.commands, Value::from);
    plan.set_host_ports(project, source);
    if let Some(reason) = &project.docker {
        plan.set("docker", "own", reason);
        if !project.caches.is_empty() {
            let reason = "its containers mount these caches, which several checkouts can safely fill at once";
            plan.set("shared", project.caches.clone(), reason);
        }
    }
    let copied = if project.docker.is_some() { "`.env` files and volumes" } else { "`.env` files" };
    plan.set("data", "copy", &format!("a new worktree then starts with a copy of the main checkout's {copied}"));
    let reserved = plan.set_services(project, machine, source);
    let line = |steps: Vec<String>| Value::from(steps.join(" && "));
    plan.set_all("root_setup", tools.root_setup, line);
    plan.set_all("setup", tools.setup, line);
    plan.set_all("path", tools.path, Value::from);
    plan.set_all("anonymous_volumes", tools.volumes, Value::from);
    if let Source::Official(_) = source {
        let pins: Table = needs.iter().filter_map(pin).collect();
        if !pins.is_empty() {
            plan.set("version_files", pins, "commands fail once one of these asks for a version that the image lacks");
        }
    }
    plan.set_all("env", tools.env, |variables| {
        let pairs = variables.iter().filter_map(|variable| variable.split_once('='));
        Value::Table(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    });
    let has = |runtime: Runtime| match runtime {
        Runtime::Language(language) => {
            needs.iter().any(|need| need.language == language) && supply(source, language) != Supply::Lacking
        }
        Runtime::Program(name) => has_program(source, machine, name),
    };
    // A dev container's own commands install its packages, and so does a Python image for which dual makes no virtualenv.
    let may_install = |runtime: Runtime| {
        !matches!(source, Source::Devcontainer(_)) && (runtime != Runtime::Language(&PYTHON) || has_any_virtualenv)
    };
    if matches!(source, Source::Devcontainer(file) if file.starts_server) && !project.servers.is_empty() {
        plan.remarks.push("not writing [servers]: the dev container starts the app's server itself".into());
        return plan;
    }
    let servers = choice::choose(&project.servers, &reserved, has, may_install);
    plan.remarks.extend(servers.remarks);
    if !servers.lines.is_empty() {
        plan.set("servers", servers.lines, &servers.reasons.join("; "));
    }
    plan
}

/// Whether the container has one of `OTHER_PROGRAMS`.
fn has_program(source: &Source<'_>, machine: &Machine, name: &str) -> bool {
    let images = OTHER_PROGRAMS.iter().find(|(known, ..)| *known == name).map_or(name, |(.., images)| images);
    match source {
        Source::Host => machine.has(name),
        Source::Devcontainer(_) => true,
        Source::Dockerfile(file) => file.shows(images),
        Source::Official(_) => false,
        Source::Named(image) => regex(images).is_match(image),
    }
}

fn supply(source: &Source<'_>, language: &Language) -> Supply {
    match source {
        Source::Host => Supply::Host,
        Source::Devcontainer(_) => Supply::Assumed,
        Source::Dockerfile(file) => match file.has(language) {
            Some(true) => Supply::Image,
            Some(false) => Supply::Lacking,
            None => Supply::Assumed,
        },
        Source::Official(image) if Language::of_image(image) == Some(language) => Supply::Image,
        Source::Official(_) => Supply::Install,
        Source::Named(image) => match Language::of_image(image) {
            Some(own) if own == language => Supply::Image,
            Some(_) => Supply::Lacking,
            None => Supply::Assumed,
        },
    }
}

/// What needs sudo. A Dockerfile counts only if it is the chosen source.
fn use_of_sudo(project: &Project, source: &Source<'_>) -> Option<String> {
    if let Source::Devcontainer(_) = source {
        return Some("a dev container's user needs sudo".into());
    }
    let counts = |path: &&String| {
        !path.to_lowercase().contains("erfile") || matches!(source, Source::Dockerfile(file) if file.path == **path)
    };
    project.files_with_sudo.iter().find(counts).map(|file| format!("{file} calls sudo"))
}

impl Tools {
    fn install(&mut self, need: &Need, supply: Supply, source: &Source<'_>, tag: &str) {
        let language = need.language;
        if supply == Supply::Install {
            let reason = format!("{} calls for {}", need.file, language.name);
            self.root_setup.add([language.install.replace("{tag}", tag)], &reason);
            let variables = language.install_env.iter().map(|(name, value)| format!("{name}={value}"));
            self.env.add(variables, &format!("`root_setup` puts {} there", language.name));
            if *language == PYTHON
                && !need.uses("uv")
                && let Some(wanted) = &need.wanted
            {
                self.remarks
                    .push(format!("{}, but gets the one that the image's Debian has", wanted.describe(language)));
            }
        }
        if *language == DENO && supply == Supply::Image && !matches!(source, Source::Dockerfile(_)) {
            self.root_setup.add(["chmod 1777 /deno-dir"], "the image's cache for Deno belongs to another user");
        }
        if matches!(source, Source::Official(_)) && !need.libraries.is_empty() {
            let line =
                format!("apt-get update && apt-get install -y --no-install-recommends {}", need.libraries.join(" "));
            self.root_setup
                .add([line], &format!("its {} dependencies need {}", language.name, need.libraries.join(", ")));
        }
        for used in &need.managers {
            let (name, Some(install)) = (used.manager.name, &used.install) else { continue };
            let reason = format!("{} calls for {name}", used.file);
            match (supply, source) {
                (_, Source::Dockerfile(file)) if file.mentions(&format!(r"\b({name}|corepack)\b")) => {}
                (Supply::Image | Supply::Install, _) => self.root_setup.add([install], &reason),
                (Supply::Assumed, Source::Named(_) | Source::Dockerfile(_)) => {
                    self.remarks.push(format!("{reason}; if the image lacks it, `root_setup` can add it"));
                }
                _ => {}
            }
        }
    }

    /// Sets up a virtualenv in the project, because pip would otherwise install into HOME, among the host's own
    /// packages. Returns whether the container will have one.
    fn add_virtualenvs(
        &mut self,
        need: &Need,
        supply: Supply,
        source: &Source<'_>,
        project: &Project,
        machine: &Machine,
    ) -> bool {
        let can_set_up = match source {
            Source::Dockerfile(file) => {
                file.is_from_official_image(&PYTHON)
                    && !file.mentions(r"\b(pip3?|poetry|pdm|pipenv|uv) +(install|sync)")
            }
            Source::Host => machine.can_make_virtualenv || !need.managers.is_empty(),
            _ => supply != Supply::Assumed,
        };
        if !can_set_up {
            return false;
        }
        let maker = need.managers.iter().find(|used| !used.manager.lock_files.is_empty());
        for (name, value) in need.managers.iter().filter_map(|used| used.manager.env) {
            self.env.add([format!("{name}={value}")], "keeps the virtualenv in the project, where `path` finds it");
        }
        // PATH can lead to only one virtualenv, so use the shallowest package's.
        let folder = need.folders.first().map_or("", String::as_str);
        let existing = project.virtualenvs.iter().find(|path| split(path).0 == folder);
        let reusable = if supply == Supply::Host && maker.is_none() { existing } else { None };
        let virtualenv = reusable.cloned().unwrap_or(join(folder, ".venv"));
        if maker.is_none() {
            let [python, path] =
                [join(&virtualenv, "bin/python"), virtualenv.clone()].map(|path| match path.starts_with('-') {
                    true => quote(&format!("./{path}")),
                    false => quote(&path),
                });
            let line = format!("test -e {python} || python3 -m venv {path}");
            self.setup.add([line], "pip needs a virtualenv, or it would install into your HOME");
            if existing.is_none() && project.would_commit_virtualenv {
                self.remarks.push(format!("add {virtualenv} to .gitignore, because the first routed command makes it"));
            }
        }
        self.path.add([join(&virtualenv, "bin")], "python and the project's tools come from its virtualenv");
        if supply != Supply::Host && project.virtualenvs.contains(&virtualenv) {
            let reason = format!("{virtualenv} is the host's, and does not work with the image's Python");
            self.volumes.add([virtualenv], &reason);
        }
        true
    }

    fn route(&mut self, need: &Need, is_there: impl Fn(&str) -> bool) {
        let mut add = |names: &[&str], reason: String| {
            self.commands.add(names.iter().filter(|name| is_there(name)), &reason);
        };
        add(need.language.commands, format!("{} calls for {}", need.file, need.language.name));
        for used in &need.managers {
            add(used.manager.commands, format!("{} calls for {}", used.file, used.manager.name));
        }
        add(&need.commands, format!("the project depends on {}", need.commands.join(", ")));
    }

    fn separate_binaries(&mut self, need: &Need, source: &Source<'_>, mismatch: &str) {
        let Some(built) = need.language.built else { return };
        // Only the outermost folder needs a volume, because in nested packages pnpm keeps only links, and Cargo and
        // Python's managers keep nothing.
        let is_only_in_outermost = built != "node_modules" || need.uses("pnpm") || *need.language == DENO;
        let is_outermost = |folder: &&String| {
            let holds = |outer: &String| outer != *folder && folder.starts_with(&join(outer, ""));
            !is_only_in_outermost || !need.folders.iter().any(holds)
        };
        let with_own_lock_file = need.managers.iter().map(|used| split(&used.file).0);
        let folders = need.folders.iter().filter(is_outermost).map(String::as_str).chain(with_own_lock_file);
        let plug_and_play = need.managers.iter().filter(|used| used.is_plug_and_play);
        let unplugged = plug_and_play.map(|used| join(split(&used.file).0, ".yarn/unplugged"));
        let paths = unplugged.chain(folders.map(|folder| join(folder, built))).filter(|path| match source {
            Source::Devcontainer(file) => file.stack.is_none() && !file.mounts.contains(&format!("/{path}")),
            _ => true,
        });
        // A path that starts with `~/` would mean HOME.
        let paths = paths.filter(|path| !path.starts_with("~/")).take(MAX_VOLUMES);
        self.volumes.add(paths, &format!("{mismatch}, so each side needs binaries of its own"));
    }
}

/// The file that pins a language's version, and the version as that file has it.
fn pin(need: &Need) -> Option<(String, Value)> {
    match need.wanted.as_ref()? {
        Wanted { file, version: Constraint::Pinned(tag) } if tag != "latest" => {
            Some((file.clone(), tag.as_str().into()))
        }
        _ => None,
    }
}

impl Items {
    fn add(&mut self, items: impl IntoIterator<Item = impl ToString>, reason: &str) {
        for item in items.into_iter().map(|item| item.to_string()) {
            if self.items.contains(&item) {
                continue;
            }
            self.items.push(item);
            if !self.reasons.iter().any(|known| known == reason) {
                self.reasons.push(reason.into());
            }
        }
    }
}

impl Plan {
    fn set(&mut self, key: &'static str, value: impl Into<Value>, reason: &str) {
        self.choices.push(Choice { key, value: value.into(), reason: reason.into() });
    }

    /// A list is the second choice, because it reserves its ports and must follow the project's settings.
    fn set_host_ports(&mut self, project: &Project, source: &Source<'_>) {
        let is_needed = |server: &&HostServer| match source {
            // A dev container's author has provided for what its localhost needs, unless the settings say otherwise.
            Source::Devcontainer(file) => file.stack.is_none() && server.is_named && server.can_be_listed,
            _ => true,
        };
        let needed: Vec<&HostServer> = project.host_servers.iter().filter(is_needed).collect();
        let Some(first) = needed.first() else {
            return self.set(
                "host_ports",
                Vec::<i64>::new(),
                "nothing shows that commands need a server on this machine",
            );
        };
        let Some(sudo) = use_of_sudo(project, source) else { return self.set("host_ports", "auto", &first.reason) };
        let why = format!("{sudo}, which does not work with \"auto\"");
        let (listed, others): (Vec<&HostServer>, Vec<&HostServer>) = needed.iter().partition(|it| it.can_be_listed);
        let ports: BTreeSet<i64> = listed.iter().map(|server| server.port.into()).collect();
        let reason = listed.first().map_or(why.clone(), |first| format!("{}; {why}", first.reason));
        self.set("host_ports", Vec::from_iter(ports.into_iter().take(MAX_PORTS)), &reason);
        for port in others.iter().map(|server| server.port).collect::<BTreeSet<u16>>() {
            self.remarks.push(format!("add {port} to `host_ports` if that server runs on this machine; {why}"));
        }
    }

    /// Returns the ports that the services will publish.
    fn set_services(&mut self, project: &Project, machine: &Machine, source: &Source<'_>) -> Vec<u16> {
        let (backing, mut ports) = match source {
            Source::Devcontainer(Devcontainer { stack: Some(stack), .. }) => (&stack.backing, stack.ports.clone()),
            // Without "own", the worktrees would share the services.
            _ if project.docker.is_none() => return Vec::new(),
            _ => (&project.backing, Vec::new()),
        };
        self.remarks.extend(backing.remarks.clone());
        let (mut names, mut kinds) = (Vec::new(), Vec::new());
        for BackingService { name, kind, requirements } in &backing.services {
            let published =
                requirements.iter().filter_map(|it| if let Requirement::Port(port) = it { Some(*port) } else { None });
            if let Some(lacking) = machine.lacks(requirements) {
                // That program may be the developer's own database, or another project's, so dual does not guess.
                let taken = published.clone().find(|port| machine.unmet.contains(&Requirement::Port(*port)));
                let other_way = taken.map(|port| format!("; or, to use that program, put {port} in `host_ports`"));
                self.remarks
                    .push(format!("add \"{name}\" to `services` once {lacking}{}", other_way.unwrap_or_default()));
                continue;
            }
            names.push(name.clone());
            kinds.push(format!("{name} is {kind}"));
            ports.extend(published);
        }
        if !names.is_empty() {
            self.set("services", names, &format!("in the compose file, {}", kinds.join(", ")));
        }
        ports
    }

    fn set_all(&mut self, key: &'static str, items: Items, value: impl Fn(Vec<String>) -> Value) {
        if !items.items.is_empty() {
            self.set(key, value(items.items), &items.reasons.join("; "));
        }
    }
}
