//! Two worktrees of one web app, with a real browser and a real database, and a change of branch.

use crate::support::servers::free_port;
use crate::support::worktrees::{Way, Worktrees};
use crate::support::{eventually, has};

tests! {
    needs ["engine", "git", "curl"];
    on_direct "chromium" "postgres",
    on_stream "chromium" "postgres",
    on_a_desktop_engine "chromium" "postgres" "root" "bindfs",
    a_server_outlives_changes_of_branch,
}

fn on_direct() {
    two_worktrees(Way::Direct);
}

fn on_stream() {
    two_worktrees(Way::Stream);
}

fn on_a_desktop_engine() {
    two_worktrees(Way::Desktop);
}

fn two_worktrees(way: Way) {
    let (s, [port, api, database]) =
        (Worktrees::new(way, "image = 'IMAGE'\nhost_ports = 'auto'"), [(); 3].map(|()| free_port()));
    let _apps = ["shop", "fix"].map(|name| {
        let app = s.spawn(&format!("cd {name}; exec node app.js {port} {api}"));
        eventually("the app", || s.curl(".", &format!("{name}.localhost:{api}")) == format!("api-of-{name}"));
        app
    });
    let seen =
        s.ok(&format!("dual host node shop/browse.js $(cd shop; dual url {port}) shop $(cd fix; dual url {port}) fix"));
    let expected = [
        "shop logged-in v1 api-of-shop",
        "fix logged-in v1 api-of-fix",
        "shop logged-in v2 api-of-shop true",
        "fix logged-in v3 api-of-fix",
        "api-of-shop api-of-fix api-of-shop api-of-fix",
    ];
    assert_eq!(seen.lines().collect::<Vec<_>>(), expected);

    // psql, with its libraries, is put where the container sees it.
    let bin = s.ok("ls -d /usr/lib/postgresql/*/bin | tail -1");
    s.ok(&format!(
        "{bin}/initdb -N -A trust -U app ../data; mkdir ~/pg; cp {bin}/psql ~/pg; ldd {bin}/psql | grep -o '/[^ ]*' | xargs cp -L -t ~/pg"
    ));
    let _postgres = s.spawn(&format!("exec {bin}/postgres -D ../data -p {database} -h 127.0.0.1 -k ''"));
    eventually("Postgres", || s.sh(&format!("{bin}/pg_isready -h 127.0.0.1 -p {database}")).code == 0);
    let query = format!(
        "~/pg/ld-linux* --library-path ~/pg ~/pg/psql -h localhost -p {database} -U app postgres -Atc 'select 6 * 7'"
    );
    assert_eq!(s.ok(&format!("cd fix; dual run {query}")), "42");
    s.ok(&format!("{bin}/pg_ctl -D ../data stop"));
}

fn a_server_outlives_changes_of_branch() {
    let (s, port) = (Worktrees::new(Way::Direct, "image = 'IMAGE'"), free_port());
    s.ok("git config --global user.name t; git config --global user.email t@t; cd shop; git branch -m main
        branch() { git switch -qc $1 main; eval \"$2\"; git commit -qam $1; }
        branch code 'echo v2 > version'
        branch env 'printf \"\\n[env]\\nMODE = \\\"new\\\"\" >> .dual.toml'
        branch volume 'printf \"\\nanonymous_volumes = [\\\"cache\\\"]\" >> .dual.toml'
        branch before 'rm .dual.toml'
        git switch -q main");
    let _server = s.serve("shop", port);
    let on = |branch: &str, then: &str| format!("cd shop; git switch -q {branch}; {then}");
    let mode = "node -p process.env.MODE";

    assert_eq!(s.ok(&on("code", "dual run cat version 2>&1")), "v2");
    has(s.fails(125, &on("env", mode)), &["has changed", "dual trust"]);
    assert_eq!(s.ok(&on("env", &format!("dual trust; {mode}"))), "new");
    // Each version of the file needs `dual trust` only once.
    assert_eq!(s.ok(&on("main", &format!("{mode} 2>&1; git switch -q env; {mode} 2>&1"))), "undefined\nnew");
    has(s.fails(125, &on("volume", &format!("dual trust; {mode}"))), &["out of date", "dual up --rebuild"]);
    assert_eq!(s.ok(&on("env", &format!("{mode} 2>&1"))), "new");
    // This branch has no file, so the workspace goes on with the version that was last in force.
    assert_eq!(s.ok(&on("before", mode)), "new");
    assert_eq!(s.ok(&on("main", &format!("{mode} 2>&1"))), "undefined");
    assert_eq!(s.curl(".", &format!("shop.localhost:{port}")), "shop");
}
