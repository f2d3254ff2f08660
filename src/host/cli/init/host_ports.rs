//! Finds the facts that decide `host_ports`: which servers the project expects on localhost and does not run in its own
//! containers, and whether it needs sudo.

use std::collections::BTreeSet;

use super::servers::{self, Server};
use super::services;
use super::tree::{Tree, regex};
use super::uses_docker::{COMPOSE_FILES, NOT_THE_PROJECTS, SCRIPTS};

/// Each row has a server's usual port, and patterns for its name in a URL, a variable or an image, for its clients among
/// a project's dependencies, and for its program.
const KINDS: [(u16, &str, &str, &str); 8] = [
    (5432, r"postg\w*|pg", r"pg|postgres(ql)?|psycopg\w*|asyncpg|pgx|lib/pq|postgrex", "pg_ctl|initdb"),
    (3306, r"mysql\w*|mariadb", r"mysql2?|mysqlclient|pymysql|mariadb|trilogy|myxql", "mysqld|mariadbd"),
    (6379, "rediss?|valkey", r"(io|p)?redis|sidekiq|bullmq", "(redis|valkey)-server"),
    (27017, "mongo(db)?", "mongodb|mongoose|pymongo|mongoid|mongo-driver", r"mongod\b"),
    (5672, "amqps?|rabbitmq", "amqplib|pika|bunny|lapin|amqp091-go", "rabbitmq-server"),
    (9200, "elastic(search)?|opensearch", "elasticsearch", "bin/elasticsearch"),
    (11211, "memcached?", "memjs|pymemcache|dalli", "memcached -"),
    (11434, "ollama", "ollama", "ollama serve"),
];
const SETTINGS: &str = concat!(
    r"(.*/)?(\.env(\.(local|dev|development|test|example|sample|template|dist|defaults))*|\.envrc|\.flaskenv",
    r"|database\.yml|alembic\.ini|package\.json|(vite|next|nuxt|vue|webpack)\.config\.[cm]?[jt]s|proxy\.conf\.json)",
);
const DEPENDENCIES: &str = concat!(
    r"(.*/)?(package\.json|pyproject\.toml|pipfile|[\w-]*requirements[\w./-]*\.txt|gemfile|go\.mod|cargo\.toml",
    r"|composer\.json|mix\.exs|pom\.xml|build\.gradle(\.kts)?|schema\.prisma)",
);
const LOCALHOST: &str = r"(?:localhost|127\.0\.0\.1|\[::1\])";

/// A server that the project expects on the host's localhost.
#[derive(Debug, Clone, PartialEq)]
pub struct HostServer {
    pub port: u16,
    pub reason: String,
    /// The project's settings give the server's address, and not only its dependencies a client.
    pub is_named: bool,
    /// No command of the project's would listen on the port, so a list can reserve it.
    pub can_be_listed: bool,
}

/// The files that mention sudo, among those whose commands may run in a container.
pub fn files_with_sudo(tree: &Tree) -> Vec<String> {
    let files = tree.matching(r"package\.json|makefile|justfile|(.*/)?[^/]*(docker|container)file[^/]*");
    let sudo = regex(r"(?m)^(?:[^#\n]*[^\w#\n])?sudo\b");
    files.into_iter().filter(|file| sudo.is_match(&tree.code(file))).map(String::from).collect()
}

/// `may_call_api` says that an API on localhost is another project's, unless it is on one of this project's ports.
pub fn find(tree: &Tree, own: &[Server], may_call_api: bool) -> Vec<HostServer> {
    // A container that only a deployment starts is of no use to a developer's command.
    let is_ignored =
        regex(&format!(r"{NOT_THE_PROJECTS}|(^|[/._-])(prod|production|staging|deploy)[/._-]|\.(example|sample)\.y"));
    let read = |pattern: &str| -> Vec<(&str, String)> {
        let files = tree.matching(pattern).into_iter().filter(|file| !is_ignored.is_match(file));
        files.map(|file| (file, tree.code(file))).collect()
    };
    let joined = |pattern: &str| read(pattern).into_iter().map(|(_, code)| code).collect::<Vec<String>>().join("\n");
    let (settings, dependencies, scripts) = (read(SETTINGS), read(DEPENDENCIES), joined(SCRIPTS));
    let (containers, of_images) = (joined(COMPOSE_FILES), joined(r"\.devcontainer(\.json|/.*)|[^/]*dockerfile[^/]*"));

    // The stack's ports are on localhost in any case, and the app's own must stay free.
    let mut own_ports: BTreeSet<u16> = own.iter().filter_map(|server| server.port).collect();
    own_ports.extend(read(COMPOSE_FILES).iter().flat_map(|(file, _)| services::ports_in(tree, file)));
    let published = regex(r"\s(?:-p|--publish)[ =](?:[\d.]+:)?(\d+):\d");
    own_ports.extend(published.captures_iter(&scripts).filter_map(|found| found[1].parse::<u16>().ok()));

    let mut found = Vec::new();
    let mut add = |port: u16, reason: String, is_named: bool, can_be_listed: bool| {
        if port != 0 && !own_ports.contains(&port) {
            found.push(HostServer { port, reason, is_named, can_be_listed });
        }
    };
    for (usual, names, clients, programs) in KINDS {
        let has = |text: &str, pattern: &str| regex(&format!(r"(?im)(^|[^a-z0-9])({pattern})")).is_match(text);
        let can_be_listed = !has(&scripts, programs) && !has(&of_images, &format!(r"({names})([^a-z-]|-\d|-s|$)"));
        let mut is_named = false;
        for (file, code) in &settings {
            for port in local_ports(code, names, usual) {
                add(port, format!("{file} names a server at localhost:{port}"), true, can_be_listed);
            }
            is_named |= has(code, &format!(r"({names})(\+\w+)?://"));
        }
        let is_contained = has(&containers, &format!(r"image:.*({names})\b"))
            || has(&scripts, &format!(r"docker run(.*\\\n)*.*\b({names})\b"))
            || dependencies.iter().any(|(_, code)| code.contains("testcontainers"));
        let client = regex(&format!(r#"(?im)(^|["'/:>])({clients})($|["'\s,/<>=~:\[]|-binary)"#));
        let has_client = |code: &str| code.lines().any(|line| !line.ends_with("indirect") && client.is_match(line));
        if !is_named
            && !is_contained
            && let Some((file, _)) = dependencies.iter().find(|(_, code)| has_client(code))
        {
            let reason =
                format!("{file} has a client for a server on port {usual}, which no container of its own runs");
            add(usual, reason, false, can_be_listed);
        }
    }
    let api = regex(&format!(r"(?i)(?:api|backend|proxy|target|destination)\w*\W+(?:http|ws)s?://{LOCALHOST}:(\d+)"));
    // A database's client is given its port in the same ways, so these count only here.
    let given: Vec<u16> =
        settings.iter().map(|(_, code)| code).chain([&scripts]).flat_map(|it| servers::ports(it)).collect();
    for (file, code) in settings.iter().filter(|_| may_call_api) {
        let ports = api.captures_iter(code).filter_map(|found| found[1].parse().ok());
        for port in ports.filter(|port| !given.contains(port)) {
            add(
                port,
                format!("{file} names an API at localhost:{port}, which the project does not serve"),
                true,
                false,
            );
        }
    }
    found
}

/// The ports at which a file of settings expects one kind of server on localhost.
fn local_ports(code: &str, names: &str, usual: u16) -> Vec<u16> {
    let port = |found: Option<regex_lite::Match<'_>>| found.and_then(|it| it.as_str().parse().ok()).unwrap_or(usual);
    // As in `redis://localhost` and `OLLAMA_URL=http://localhost:11434`.
    let url = regex(&format!(
        r#"(?im)(?:^|[^a-z])(?:{names})(?:\+\w+|_\w+\s*[=:]\W*https?)?://(?:[^\s/]*@)?{LOCALHOST}(?::(\d+))?"#
    ));
    let mut ports: Vec<u16> = url.captures_iter(code).map(|found| port(found.get(1))).collect();
    // As in `PGHOST=localhost`. `DB_HOST` and Rails' `host` mean the kind of database that the file names.
    let is_the_database = regex(&format!(r"(?im)(connection|adapter|client|dialect|engine|type)\W+({names}|pgsql)\b"))
        .is_match(code)
        && [5432, 3306, 27017].contains(&usual);
    let prefix = if is_the_database { format!("{names}|db|database|") } else { names.into() };
    let variable = |end: &str| regex(&format!(r"(?im)^(?:export )?(?:{prefix})_?{end}")).captures(code);
    if variable(&format!(r"host\s*[=:].*{LOCALHOST}")).is_some() {
        ports.push(port(variable(r"port\s*[=:]\D*(\d+)").and_then(|found| found.iter().last()?)));
    }
    ports
}

#[cfg(test)]
mod tests {
    use crate::host::state::files;

    #[test]
    fn a_server_is_the_hosts_if_the_project_expects_it_and_does_not_run_it() {
        let (url, client) = (".env=DATABASE_URL=postgres://me:x@localhost:5433/shop", r#"package.json={"pg": "8"}"#);
        let compose = |ports: &str| format!("compose.yaml=services: {{db: {{image: postgres, ports: [{ports}]}}}}");
        for (layout, expected) in [
            (url, "5433"),
            (&format!("{url};Makefile=shell:\n\tpsql -p 5433"), "5433"),
            ("api/.env.example=CACHE=redis://127.0.0.1/0", "6379"),
            ("alembic.ini=url = mysql+pymysql://root@localhost/shop", "3306"),
            (".env=PGHOST=localhost\nPGPORT=6543", "6543"),
            (".env=DB_CONNECTION=mysql\nDB_HOST=127.0.0.1\nDB_PORT=3307", "3307"),
            ("config/database.yml=dev:\n  adapter: postgresql\n  host: localhost", "5432"),
            (".env=OLLAMA_BASE_URL=http://localhost:11434", "11434"),
            (client, "5432"),
            ("requirements.txt=psycopg2-binary==2.9\nredis", "5432 6379"),
            ("go.mod=require github.com/jackc/pgx/v5 v5.7.0", "5432"),
            // A list must not reserve these, because a command of the project's may listen there.
            (".env=VITE_API_URL=http://localhost:4000", "(4000)"),
            ("vite.config.ts=proxy: {\n'/api': {\ntarget: 'http://127.0.0.1:8080'", "(8080)"),
            ("requirements.txt=redis;Makefile=test:\n\tredis-server &", "(6379)"),
            (&format!("{url};.devcontainer/Dockerfile=RUN apt-get install postgresql"), "(5433)"),
            (&format!("{url};.devcontainer/Dockerfile=RUN apt-get install postgresql-client"), "5433"),
            // The project's own containers have these.
            (&format!("{url};{}", compose("'5433:5432'")), ""),
            (&format!("{url}\nDB=5433;{}", compose("'${DB:-1}:5432'")), ""),
            (&format!("{url};Makefile=db:\n\tdocker run -p 5433:5432 postgres"), ""),
            (&format!("{client};{}", compose("")), ""),
            (&format!("{url};{}", compose("")), "5433"),
            (&format!("{url};{}", compose("'5433:5432'").replace(".yaml", ".prod.yaml")), "5433"),
            // These are the app's own, on another machine, or no part of the project.
            (".env=PORT=4000\nAPI_URL=http://localhost:4000\nAPP_URL=http://localhost:3000", ""),
            (&format!("{client};.env=DATABASE_URL=postgres://db.example/shop"), ""),
            (".env=# DATABASE_URL=postgres://localhost/shop\nDB_CONNECTION=sqlite", ""),
            ("go.mod=require github.com/lib/pq v1.10.0 // indirect", ""),
            (&format!("examples/{url}"), ""),
        ] {
            let root = tempfile::tempdir().unwrap();
            for (path, text) in layout.split(';').filter_map(|file| file.split_once('=')) {
                files::write(&root.path().join(path), text.as_bytes(), 0o644).unwrap();
            }
            let shown =
                |it: super::HostServer| if it.can_be_listed { it.port.to_string() } else { format!("({})", it.port) };
            let found: Vec<String> =
                super::find(&super::Tree::list(root.path()), &[], true).into_iter().map(shown).collect();
            assert_eq!(found.join(" "), expected, "{layout}");
        }
    }
}
