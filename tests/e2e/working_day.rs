//! Two worktrees of one web app, with a real browser and a real database.

use crate::support::eventually;
use crate::support::servers::free_port;
use crate::support::worktrees::{Way, Worktrees};

tests! {
    needs ["engine", "git", "curl", "chromium", "pg_createcluster"];
    on_direct,
    on_stream,
    on_a_desktop_engine "root" "bindfs",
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
    let seen = s.ok(&format!("node shop/browse.js $(cd shop; dual url {port}) shop $(cd fix; dual url {port}) fix"));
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
