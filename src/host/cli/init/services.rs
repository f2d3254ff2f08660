//! Finds the compose services that an app needs beside it, such as its database, as opposed to the app's own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::dockerfile;
use super::requirements::Requirement;
use super::tree::{Tree, regex, split};
use super::uses_docker::COMPOSE_FILES;
use crate::common::model::dev_container::Compose;
use crate::common::model::invocation::Invocation;
use crate::host::compose::env_file::{self, Variables};
use crate::host::compose::interpolation::expand;
use crate::host::compose::{Model, Project, Service, sources, strings};
use crate::host::policy::docker::line::Line;
use crate::host::state::paths::resolve;

const DATABASE: &str = "a database";
/// Each row has a kind of service, a pattern for the end of its images' names, and one for the other names that such a
/// service often has.
const KINDS: [(&str, &str, &str); 6] = [
    (
        DATABASE,
        "postgres(ql)?|postgis|pgvector|pgvecto-rs|timescaledb(-ha)?|paradedb|pgautoupgrade|citus|cockroach|mysql(-server)?\
         |mariadb|percona(-server)?|mongo(db)?(-community-server|-atlas-local)?|mssql/server|azure-sql-edge|oracle-(xe|free)\
         |clickhouse(-server)?|cassandra|scylla|couchdb|neo4j|influxdb|dynamodb-local|surrealdb|qdrant|weaviate|pgbouncer",
        "db|database|pg|pgsql|psql|mssql",
    ),
    ("a cache", "redis(-stack(-server)?)?|valkey|keydb|dragonfly|memcached", "cache"),
    (
        "a queue",
        "rabbitmq|nats|(cp-)?kafka|redpanda|activemq(-classic|-artemis)?|(eclipse-)?mosquitto|elasticmq(-native)?|beanstalkd",
        "queue|broker|mq",
    ),
    ("a mail server", "mailpit|mailhog|maildev|mailcatcher|smtp4dev|inbucket|greenmail/standalone", "mail|smtp"),
    ("a search engine", "elasticsearch(-oss)?|opensearch|meilisearch|typesense|solr", "search"),
    ("a file store", "minio|localstack|azurite|s3mock|fake-gcs-server|seaweedfs", "s3"),
];
/// A service with one of these words in its name does a job for a server, or shows one.
const HELPERS: &str = "init|setup|migrat(e|ions?)|seed(er)?|backups?|restore|dump|cli|client|shell|admin|ui|gui|exporter\
                       |express|commander|insight|worker|consumer|api|app";

#[derive(Debug, Default)]
pub struct Backing {
    pub services: Vec<BackingService>,
    pub remarks: Vec<String>,
}

#[derive(Debug)]
pub struct BackingService {
    pub name: String,
    pub kind: &'static str,
    /// What it and the services that it depends on need.
    pub requirements: Vec<Requirement>,
}

/// The services that a dev container starts.
#[derive(Debug, Default)]
pub struct Stack {
    pub backing: Backing,
    pub requirements: Vec<Requirement>,
    /// The ports that the other services publish. They are reserved in the dev container.
    pub ports: Vec<u16>,
    /// What the dev container's own service runs.
    pub command: String,
}

/// A compose project, as far as its files show it.
struct Files<'a> {
    tree: &'a Tree,
    model: Model,
    /// The folder to which the files' paths are relative.
    base: PathBuf,
    documents: Vec<Value>,
    /// What compose needs for any service.
    requirements: Vec<Requirement>,
    dotenv: Variables,
}

/// Those in the files that `docker compose` finds at the project's top.
pub fn at_top(tree: &Tree) -> Backing {
    let project = Project::find(&Line::default(), &invocation(tree));
    if project.files.first().is_some_and(|file| file.starts_with(tree.root())) {
        return Files::read(tree, &project.files).backing(None);
    }
    let is_for_development = |file: &&str| !regex("(?i)prod|deploy|example|sample|ci|test|e2e").is_match(file);
    let mut others = tree.matching(COMPOSE_FILES).into_iter().filter(is_for_development);
    let other = others.find(|file| !Files::read(tree, &[tree.root().join(file)]).backing(None).services.is_empty());
    let remark = |file| format!("not writing `services`: compose finds {file} only with COMPOSE_FILE={file} in .env");
    Backing { remarks: other.map(remark).into_iter().collect(), ..Backing::default() }
}

pub fn of_devcontainer(tree: &Tree, compose: &Compose) -> Stack {
    let files = Files::read(tree, &compose.files);
    let is_wanted = |(name, service): &(&str, Service<'_>)| match compose.run_services.is_empty() {
        true => !is_off(*service),
        false => compose.run_services.iter().any(|wanted| wanted == name),
    };
    let wanted = files.model.services().filter(is_wanted).map(|(name, _)| name).chain([compose.service.as_str()]);
    let started: BTreeMap<&str, Service<'_>> = wanted.flat_map(|name| needed_by(name, &files.model)).collect();

    let mut stack = Stack { backing: files.backing(Some(&compose.service)), ..Stack::default() };
    stack.backing.services.retain(|service| started.contains_key(service.name.as_str()));
    // They are the dev container's requirements, so they are met if it is chosen.
    stack.backing.services.iter_mut().for_each(|service| service.requirements.clear());
    stack.requirements.clone_from(&files.requirements);
    let Some(&own) = started.get(compose.service.as_str()) else { return stack };
    let network = own.text("network_mode").and_then(|mode| mode.strip_prefix("service:"));
    for (&name, &service) in &started {
        stack.requirements.extend(files.requirements_of(service));
        if name != compose.service && Some(name) != network {
            stack.ports.extend(published(&files.dotenv, service.get("ports")));
        }
    }
    stack.command = [own.list("entrypoint"), own.list("command")].concat().join(" ");
    if let (true, Some((file, _, target))) = (stack.command.is_empty(), files.build(own)) {
        stack.command = dockerfile::command(tree, &file, target);
    }
    stack
}

/// The ports that the services in one file publish.
pub fn ports_in(tree: &Tree, file: &str) -> Vec<u16> {
    let (data, dotenv) = (tree.data(file), dotenv(tree, &tree.root().join(split(file).0)));
    let services = data["services"].as_object().into_iter().flat_map(|services| services.values());
    services.flat_map(|service| published(&dotenv, &service["ports"])).collect()
}

/// The file is for everyone who clones the project, so this caller's variables do not count.
fn invocation(tree: &Tree) -> Invocation {
    Invocation { directory: Some(tree.root().into()), ..Invocation::default() }
}

fn dotenv(tree: &Tree, folder: &Path) -> Variables {
    let (file, mut variables) = (folder.join(".env"), Variables::new());
    if let Err(cause) = env_file::parse(&tree.text(&file.to_string_lossy()), &|_| None, &mut variables) {
        return tree.fault(file, cause);
    }
    variables
}

/// The host's TCP ports in a service's `ports`, in the short or the long syntax.
fn published(dotenv: &Variables, ports: &Value) -> Vec<u16> {
    let port = |entry: &Value| {
        let written = match &entry["published"] {
            Value::Number(port) => format!("{port}:1"),
            Value::String(port) => format!("{port}:1"),
            _ => entry.as_str()?.into(),
        };
        let written = expand(&written, &|name| dotenv.get(name).cloned())?;
        let port = regex(r"^(?:127\.0\.0\.1:|0\.0\.0\.0:)?(\d+):\d+(/tcp)?$").captures(&written)?[1].parse().ok();
        port.filter(|&port| port != 0 && entry["protocol"] != "udp")
    };
    ports.as_array().into_iter().flatten().filter_map(port).collect()
}

fn is_off(service: Service<'_>) -> bool {
    strings(service.get("profiles")).next().is_some() || !service.has_containers()
}

impl<'a> Files<'a> {
    /// Files that cannot be read have no services, and the tree notes the cause.
    fn read(tree: &'a Tree, paths: &[PathBuf]) -> Self {
        let base = paths[0].parent().unwrap_or(tree.root()).to_path_buf();
        let documents = paths.iter().map(|file| tree.data(&file.to_string_lossy())).collect();
        let model = sources::read(paths, &invocation(tree), &mut Vec::new());
        let model = model.unwrap_or_else(|fault| tree.fault::<Value>(&paths[0], fault.message).into());
        let (dotenv, mut requirements) = (dotenv(tree, &base), vec![Requirement::Compose]);
        // Compose refuses the whole project for a `${NAME:?}` that has no value.
        for code in paths.iter().map(|file| tree.code(&file.to_string_lossy())) {
            let required = regex(r"(?:^|[^$])\$\{(\w+):?\?");
            let names = required.captures_iter(&code).map(|found| found[1].to_string());
            requirements
                .extend(names.filter(|name| dotenv.get(name).is_none_or(String::is_empty)).map(Requirement::Variable));
        }
        Self { tree, model, base, documents, requirements, dotenv }
    }

    /// `own` is the service in which commands run.
    fn backing(&self, own: Option<&str>) -> Backing {
        let is_the_app = |name: &str, service: Service<'_>| {
            kind_of_image(service).is_none()
                && (own == Some(name) || is_app(service, &self.model, &self.base, self.tree.root()))
        };
        let mut backing = Backing::default();
        for (name, service) in self.model.services() {
            let Some(kind) = kind(name, service, &self.model) else { continue };
            let needed = needed_by(name, &self.model);
            if needed.iter().any(|&(name, service)| is_off(service) || is_the_app(name, service)) {
                continue;
            }
            let requirements = needed.iter().flat_map(|(_, service)| self.requirements_of(*service));
            let requirements = requirements.chain(self.requirements.clone()).collect();
            backing.services.push(BackingService { name: name.into(), kind, requirements });
            if kind == DATABASE && !service.mounts().any(|mount| mount.source.starts_with(char::is_alphanumeric)) {
                backing.remarks.push(format!("give {name} a named volume, or a new worktree gets no copy of its data"));
            }
        }
        backing
    }

    fn requirements_of(&self, service: Service<'_>) -> Vec<Requirement> {
        let env_files = service.get("env_file").as_array().into_iter().flatten().filter(|it| it["required"] == true);
        let env_files = env_files.filter_map(|entry| entry["path"].as_str());
        let mut all: Vec<Requirement> =
            env_files.filter_map(|path| Requirement::file(path.as_ref(), self.tree.root())).collect();
        if let Some((file, context, target)) = self.build(service) {
            // Compose has a builder of its own.
            let of_build = dockerfile::requirements(self.tree, &file, &context, target).into_iter();
            all.extend(of_build.filter(|requirement| matches!(requirement, Requirement::File(_))));
        }
        all.extend(published(&self.dotenv, service.get("ports")).into_iter().map(Requirement::Port));
        let devices = strings(service.get("devices")).filter_map(|device| device.split(':').next());
        all.extend(devices.filter(|path| path.starts_with('/')).map(|path| Requirement::Mount(path.into())));

        let networks = strings(service.get("networks")).chain(service.networks().into_iter().map(|(key, _)| key));
        let volumes = service.mounts().map(|mount| ("volume", mount.source));
        for (kind, key) in networks.map(|key| ("network", key)).chain(volumes) {
            let mut definitions = self.documents.iter().map(|document| &document[format!("{kind}s")][key]);
            if let Some(found) = definitions.find(|it| it["external"] == true || it["external"].is_object()) {
                let name = found["name"].as_str().or(found["external"]["name"].as_str()).unwrap_or(key);
                all.extend(self.filled(name).map(|name| Requirement::External(kind, name)));
            }
        }
        all
    }

    /// The Dockerfile, the context and the target of a service that is built from the project's files.
    fn build<'s>(&self, service: Service<'s>) -> Option<(PathBuf, PathBuf, Option<&'s str>)> {
        let build = service.get("build");
        let context = build["context"].as_str().map_or(self.base.clone(), PathBuf::from);
        let is_remote = !context.is_absolute() || context.to_string_lossy().contains("git@");
        if !service.is_built() || is_remote || build["dockerfile_inline"].is_string() {
            return None;
        }
        let file = resolve(&context, &self.filled(build["dockerfile"].as_str().unwrap_or("Dockerfile"))?);
        Some((file, context, build["target"].as_str()))
    }

    fn filled(&self, text: &str) -> Option<String> {
        expand(text, &|name| self.dotenv.get(name).cloned())
    }
}

fn kind(name: &str, service: Service<'_>, model: &Model) -> Option<&'static str> {
    let has_word = |words: &str| regex(&format!(r"(?i)(^|[._-])({words})\d*($|[._-])")).is_match(name);
    // A server's image often has its client too, and a job then runs that against the server.
    let is_like = |(other, _): &(&str, bool)| {
        model
            .service(other)
            .is_some_and(|other| kind_of_image(other).is_some() && kind_of_image(other) == kind_of_image(service))
    };
    let is_job = (service.has("command") || service.has("entrypoint")) && service.needs().iter().any(is_like);
    match kind_of_image(service) {
        _ if is_job => None,
        Some(kind) => Some(kind),
        None if has_word(HELPERS) => None,
        None => KINDS.iter().find(|(_, images, names)| has_word(images) || has_word(names)).map(|row| row.0),
    }
}

fn kind_of_image(service: Service<'_>) -> Option<&'static str> {
    // A variable counts as its default value.
    let image = regex(r"\$\{\w+:?-([^}]*)\}").replace_all(service.text("image")?, "$1");
    KINDS
        .iter()
        .find(|(_, images, _)| regex(&format!(r"(^|/)({images})([:@][^/]*)?$")).is_match(&image))
        .map(|row| row.0)
}

/// Whether it runs the project's own code: it mounts the project, or has an image from the project's Dockerfile.
fn is_app(service: Service<'_>, model: &Model, base: &Path, root: &Path) -> bool {
    let builds_app = |service: Service<'_>| {
        let build = service.get("build");
        let place = format!(
            "{}/{}",
            build["context"].as_str().unwrap_or_default(),
            build["dockerfile"].as_str().unwrap_or_default()
        );
        let place = place.strip_prefix(&*root.to_string_lossy()).unwrap_or(&place);
        let names = |words: &str| regex(&format!(r"(?i)(^|[/._-])({words})($|[/._-])")).is_match(place);
        service.is_built() && !KINDS.iter().any(|(_, images, others)| names(images) || names(others))
    };
    let has_its_image = |other: Service<'_>| service.has("image") && other.get("image") == service.get("image");
    let sources = service.get("volumes").as_array().into_iter().flatten();
    let mut sources =
        sources.filter_map(|entry| entry.as_str().and_then(|it| it.split(':').next()).or(entry["source"].as_str()));
    builds_app(service)
        || model.services().any(|(_, other)| has_its_image(other) && builds_app(other))
        || sources.any(|source| source.starts_with('.') && root.starts_with(resolve(base, source)))
}

/// The service, and all that compose would start for it.
fn needed_by<'a>(name: &'a str, model: &'a Model) -> Vec<(&'a str, Service<'a>)> {
    let (mut seen, mut pending, mut needed) = (BTreeSet::new(), vec![name], Vec::new());
    while let Some(name) = pending.pop() {
        if let Some(service) = model.service(name).filter(|_| seen.insert(name)) {
            pending.extend(service.needs().into_iter().filter(|(_, is_required)| *is_required).map(|(other, _)| other));
            needed.push((name, service));
        }
    }
    needed
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_published_port_counts() {
        let compose = "services:
  a: {ports: ['1:10', 2:20, '127.0.0.1:3:30/tcp', '${P:-4}:40', '5:${Q:-50}', 60, '70', '${R}:80', '8:80/udp']}
  b:
    ports: [{target: 90, published: 6}, {target: 90, published: '7'}, {target: 90}]
    command:
      - 8:00";
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("compose.yaml"), compose).unwrap();
        assert_eq!(super::ports_in(&super::Tree::list(root.path()), "compose.yaml"), [1, 2, 3, 4, 5, 6, 7]);
    }
}
