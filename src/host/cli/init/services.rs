//! Finds the compose services that an app needs beside it, such as its database, as opposed to the app's own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::tree::{Tree, regex, split};
use super::uses_docker::COMPOSE_FILES;
use crate::common::model::invocation::Invocation;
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
    /// Each service's name, and what shows its kind.
    pub services: Vec<(String, String)>,
    /// What was left out, and why.
    pub remarks: Vec<String>,
}

/// Those in the files that `docker compose` finds at the project's top.
pub fn at_top(tree: &Tree) -> Backing {
    let project = Project::find(&Line::default(), &invocation(tree));
    if project.files.first().is_some_and(|file| file.starts_with(tree.root())) {
        return in_files(tree, &project.files, None);
    }
    let is_for_development = |file: &&str| !regex("(?i)prod|deploy|example|sample|ci|test|e2e").is_match(file);
    let mut others = tree.matching(COMPOSE_FILES).into_iter().filter(is_for_development);
    let other = others.find(|file| !in_files(tree, &[tree.root().join(file)], None).services.is_empty());
    let remark = |file| format!("not writing `services`: compose finds {file} only with COMPOSE_FILE={file} in .env");
    Backing { remarks: other.map(remark).into_iter().collect(), ..Backing::default() }
}

/// Those in a dev container's compose files. `keys` are those of the devcontainer.json at `path`.
pub fn of_devcontainer(tree: &Tree, path: &str, keys: &Value) -> Backing {
    let folder = tree.root().join(split(path).0);
    let files: Vec<PathBuf> = strings(&keys["dockerComposeFile"]).map(|file| resolve(&folder, file)).collect();
    if files.is_empty() {
        return Backing::default();
    }
    let mut backing = in_files(tree, &files, keys["service"].as_str());
    let wanted: Vec<&str> = strings(&keys["runServices"]).collect();
    backing.services.retain(|(name, _)| wanted.is_empty() || wanted.contains(&name.as_str()));
    backing
}

/// The file is for everyone who clones the project, so this caller's variables do not count.
fn invocation(tree: &Tree) -> Invocation {
    Invocation { directory: Some(tree.root().into()), ..Invocation::default() }
}

/// `own` is the service in which commands run.
fn in_files(tree: &Tree, files: &[PathBuf], own: Option<&str>) -> Backing {
    let model = match sources::read(files, &invocation(tree), &mut Vec::new()) {
        Ok(model) => model,
        Err(fault) => return tree.fault(&files[0], fault.message),
    };
    let (base, mut backing) = (files[0].parent().unwrap_or(tree.root()), Backing::default());
    let is_the_app = |name: &str, service: Service<'_>| own == Some(name) || is_app(service, &model, base, tree.root());
    let text: Vec<String> = files.iter().map(|file| tree.code(&file.to_string_lossy())).collect();
    let documents: Vec<Value> = files.iter().map(|file| tree.data(&file.to_string_lossy())).collect();
    for (name, service) in model.services() {
        let Some(kind) = kind(name, service, &model) else { continue };
        let needed = needed_by(name, &model);
        let is_off =
            |service: Service<'_>| strings(service.get("profiles")).next().is_some() || !service.has_containers();
        if needed
            .iter()
            .any(|(name, service)| is_off(*service) || kind_of_image(*service).is_none() && is_the_app(name, *service))
        {
            continue;
        }
        let obstacle =
            unset_variable(&text.join("\n"), &tree.code(&base.join(".env").to_string_lossy())).or_else(|| {
                needed
                    .iter()
                    .find_map(|(_, service)| missing_file(*service, tree.root()).or(external(*service, &documents)))
            });
        match obstacle {
            Some(obstacle) => backing.remarks.push(format!("add \"{name}\" to `services` once {obstacle}")),
            None => backing.services.push((name.into(), format!("{name} is {kind}"))),
        }
        if kind == DATABASE && !service.mounts().any(|mount| mount.source.starts_with(char::is_alphanumeric)) {
            backing.remarks.push(format!("give {name} a named volume, or a new worktree gets no copy of its data"));
        }
    }
    backing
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

/// Compose refuses the whole project for a `${NAME:?}` that has no value.
fn unset_variable(files: &str, dotenv: &str) -> Option<String> {
    let is_set = |name: &str| regex(&format!(r"(?m)^(export\s+)?{name}\s*[=:] *[^\s]")).is_match(dotenv);
    let required = regex(r"(?:^|[^$])\$\{(\w+):?\?");
    let mut names = required.captures_iter(files).map(|found| found[1].to_string());
    names.find(|name| !is_set(name)).map(|name| format!(".env sets {name}"))
}

fn missing_file(service: Service<'_>, root: &Path) -> Option<String> {
    let required = service.get("env_file").as_array().into_iter().flatten().filter(|entry| entry["required"] == true);
    let missing = required.filter_map(|entry| entry["path"].as_str()).map(Path::new).find(|path| !path.exists())?;
    Some(format!("{} exists", missing.strip_prefix(root).unwrap_or(missing).display()))
}

fn external(service: Service<'_>, documents: &[Value]) -> Option<String> {
    let listed = strings(service.get("networks")).chain(service.networks().into_iter().map(|(key, _)| key));
    let volumes = service.mounts().map(|mount| ("volume", mount.source));
    let is_external = |(kind, key): &(&str, &str)| {
        let flag = |document: &Value| document[format!("{kind}s")][key]["external"].clone();
        documents.iter().map(flag).any(|flag| flag == true || flag.is_object())
    };
    let (kind, key) = listed.map(|key| ("network", key)).chain(volumes).find(is_external)?;
    Some(format!("the external {kind} {key} exists"))
}
