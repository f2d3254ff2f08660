//! The ways of asking a worktree who it is.

pub const PSQL: &str = "psql -h localhost -U app postgres -Atc";
pub const READ_ROW: &str = "'select * from which'";
/// The worktrees from which others are asked. Only their containers have the other worktrees' directories.
pub const SIBLINGS: [&str; 2] = ["w1", "w2"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Command,
    HttpByName,
    HttpByDirectory,
    HttpInside,
    Database,
    DatabaseInside,
    PrefixFromSibling,
    PrefixFromOutside,
    MakeFromSibling,
    MakeFromOutside,
    ComposeFileFromOutside,
    ScriptFromOutside,
    ScriptThatEntersSibling,
    HostProgramThatLeaves,
    SiblingsUrl,
    SiblingsServiceInside,
    Http2ByAuthority,
    OriginOfLocalhost,
    DatabaseByServiceName,
    ServerFromService,
}

/// The first `BASIC` of these start every lasting process that a worktree has.
pub const KINDS: [Kind; 20] = [
    Kind::Command,
    Kind::HttpByName,
    Kind::HttpByDirectory,
    Kind::HttpInside,
    Kind::Database,
    Kind::DatabaseInside,
    Kind::PrefixFromSibling,
    Kind::PrefixFromOutside,
    Kind::MakeFromSibling,
    Kind::MakeFromOutside,
    Kind::ComposeFileFromOutside,
    Kind::ScriptFromOutside,
    Kind::ScriptThatEntersSibling,
    Kind::HostProgramThatLeaves,
    Kind::SiblingsUrl,
    Kind::SiblingsServiceInside,
    Kind::Http2ByAuthority,
    Kind::OriginOfLocalhost,
    Kind::DatabaseByServiceName,
    Kind::ServerFromService,
];
pub const BASIC: usize = 6;

/// Serves the workspace's name over HTTP/1 and HTTP/2, and keeps that name in the container's own files.
const SERVER: &str = r#"
const fs = require("fs"), name = process.env.DUAL_WORKSPACE + "\n";
fs.writeFileSync("/dev/shm/new", name);
fs.renameSync("/dev/shm/new", "/dev/shm/index.html");
for (const [protocol, port] of [["http", 3000], ["http2", 3001]])
    require(protocol).createServer((request, answer) => answer.end(name)).listen(port, "127.0.0.1");
"#;

/// The files that each worktree has for these requests.
pub fn files() -> [(&'static str, String); 4] {
    let ask = format!("{PSQL} {READ_ROW}");
    [
        ("server.js", SERVER.into()),
        ("package.json", serde_json::json!({ "scripts": { "ask": ask } }).to_string()),
        ("Makefile", format!("ask:\n\t@{ask}\n")),
        ("ask.js", format!("require('child_process').execSync({ask:?}, {{ stdio: 'inherit' }})")),
    ]
}

impl Kind {
    /// The directory and the command line that ask the worktree `name`. The directory `.` is in no checkout.
    pub fn request(self, name: &str, token: u64) -> (&str, String) {
        let sibling = SIBLINGS[usize::from(name == SIBLINGS[0])];
        let ask = format!("{PSQL} {READ_ROW}");
        match self {
            Self::Command => {
                let script = format!("echo {token} $DUAL_WORKSPACE >> runs; sleep 0.1; cat /dev/shm/index.html");
                (name, format!("ash -c '{script} || exit 3'"))
            }
            Self::HttpByName => (sibling, format!("dual host curl -fsS {name}.localhost:3000")),
            Self::HttpByDirectory => (name, "dual host curl -fsS localhost:3000".into()),
            Self::HttpInside => (name, "dual run wget -qO- 127.0.0.1:3000".into()),
            Self::Database => (name, ask),
            Self::DatabaseInside => (name, format!("dual run {ask}")),
            Self::PrefixFromSibling => (sibling, format!("npm --prefix ../{name} run -s ask")),
            Self::PrefixFromOutside => (".", format!("npm run -s ask --prefix={name}")),
            Self::MakeFromSibling => (sibling, format!("make -sC../{name}")),
            Self::MakeFromOutside => (".", format!("make -s --directory {name}")),
            Self::ComposeFileFromOutside => (".", format!("docker compose -f {name}/compose.yaml exec -T db {ask}")),
            Self::ScriptFromOutside => (".", format!("node {name}/ask.js")),
            Self::ScriptThatEntersSibling => (sibling, format!("ash -c \"cd ../{name} && {ask}\"")),
            Self::HostProgramThatLeaves => (name, format!("env -C /tmp {ask}")),
            // The sibling's container has curl, and a server of its own on that port.
            Self::SiblingsUrl => (sibling, format!("curl -fsS {name}.localhost:3000")),
            Self::SiblingsServiceInside => {
                (sibling, format!("dual run wget -qO- --header 'Host: {name}.localhost' 127.0.0.1:8080"))
            }
            Self::Http2ByAuthority => {
                (sibling, format!("dual host curl -fsS --http2-prior-knowledge {name}.localhost:3001"))
            }
            Self::OriginOfLocalhost => {
                (name, "dual host curl -fsS -H 'Origin: http://localhost:3001' localhost:3000".into())
            }
            Self::DatabaseByServiceName => (name, format!("dual run {}", ask.replace("localhost", "db"))),
            Self::ServerFromService => (name, "docker compose exec -T db wget -qO- host.docker.internal:3000".into()),
        }
    }
}
