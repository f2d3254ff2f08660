//! `[servers]`, with `dual up`, `dual logs` and `dual restart`.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::remote::{Far, Remote};
use crate::support::rig::Rig;
use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, docker, eventually, has, images, try_docker};

tests! {
    needs ["engine"];
    they_start_once_restart_and_end_with_down,
    they_live_the_same_life_in_a_dev_container,
    they_live_the_same_life_in_an_attached_container,
    they_live_the_same_life_on_a_desktop_engine "root" "bindfs" "tini" "ip",
    they_live_in_a_pod_and_get_its_edits "root" "cluster" "git" "procps",
    one_that_exits_early_is_an_error_with_its_last_lines,
    the_wait_for_a_port_begins_after_a_long_install,
    one_gets_what_a_routed_command_gets_on_direct,
    one_gets_what_a_routed_command_gets_on_stream,
    they_follow_the_file_and_outlive_an_upgrade,
    a_restart_ends_the_whole_tree_and_an_exit_is_only_shown,
    a_flood_waits_for_no_reader_and_stays_within_its_limit,
    a_killed_keeper_and_a_lack_of_memory_are_shown,
    they_end_with_a_removed_worktree "git",
    they_keep_a_missing_worktree_from_being_pruned "git",
    they_are_refused_where_no_supervisor_runs,
}

/// Answers with an id of this run and the file `page`, and prints that id. Like vite, it quits at the end of its input.
const SERVER: &str = r"
const fs = require('fs'), id = require('crypto').randomUUID();
process.stdin.on('end', () => process.exit(9)).resume();
require('http').createServer((request, response) => {
  console.error('\x1b[32masked\x1b[0m');
  if (fs.existsSync('delete-me')) fs.unlinkSync('delete-me');
  response.end(id + (fs.existsSync('page') ? fs.readFileSync('page') : ''));
}).listen(process.argv[2], '127.0.0.1', () => console.log('run ' + id));";

/// Returns the table for a server named `web`.
fn web(s: &Sandbox, port: u16) -> String {
    s.write("server.js", SERVER);
    format!("[servers]\nweb = 'node server.js {port}'\n")
}

#[track_caller]
fn answer(port: u16) -> String {
    get(port.into()).expect("the server answers")
}

fn url(port: u16) -> String {
    format!("http://work.localhost:{port}")
}

fn servers(s: &Sandbox) -> Value {
    s.json("dual status --json")["servers"].take()
}

fn web_is(state: &str, exit_code: Option<u8>) -> Value {
    json!([{ "name": "web", "state": state, "exit_code": exit_code }])
}

/// A flag in the ELF header, which nothing reads, makes another build.
fn upgrade(s: &Sandbox) {
    s.ok(
        r"cp ../dist/dual ../dist/dual-new; printf '\1' | dd of=../dist/dual-new bs=1 seek=48 conv=notrunc status=none",
    );
    s.ok("../dist/dual-new setup --no-modify-path");
}

/// From the first `dual up` to a restart, which every kind of container must show alike. Returns each run's id.
fn start_and_restart(s: &Sandbox, port: u16) -> [String; 2] {
    assert_eq!(servers(s), web_is("stopped", None));
    // The pipe ends only if no server holds it.
    let both = s.ok("mkdir sub; cd sub; { dual up & dual up; wait $!; } 2>&1 | grep -E 'web|http' | sort");
    assert_eq!(both, format!("dual: started web\n{0}\n{0}", url(port)));
    let first = answer(port);
    assert_eq!(s.ok("dual up 2>&1"), url(port));
    assert_eq!(servers(s), web_is("running", None));
    eventually("the request in the log", || s.ok("dual logs web") == format!("run {first}\nasked"));

    let following = s.spawn("exec dual logs -f");
    eventually("the first run's output", || following.stdout().contains(&first));
    assert_eq!(s.ok("dual restart 2>&1"), format!("dual: restarted web\n{}", url(port)));
    let second = answer(port);
    assert_ne!(first, second);
    eventually("the second run's output", || following.stdout().contains(&format!("web | run {second}\n")));
    [first, second]
}

fn they_start_once_restart_and_end_with_down() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    s.configure(&format!("image = 'IMAGE'\n{}", web(&s, port)));
    has(s.ok("dual trust 2>&1"), &[&format!("web: node server.js {port}")]);
    let [first, second] = start_and_restart(&s, port);
    has(s.ok("dual status"), &["server     web, running"]);

    docker(&["restart", "-t0", &s.container_id()]);
    assert_eq!(servers(&s), web_is("stopped", None));
    assert_eq!(s.ok("dual up 2>&1"), format!("dual: started web\n{}", url(port)));
    s.ok("dual down");
    assert_eq!(get(port.into()), None);
    has(s.ok("dual logs WEB"), &[&first, "dual: web was ended", &second]);
}

fn they_live_the_same_life_in_a_dev_container() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    s.write(".devcontainer/devcontainer.json", &json!({ "image": images::node() }).to_string());
    s.configure(&format!("devcontainer = '.devcontainer'\n{}", web(&s, port)));
    start_and_restart(&s, port);
}

fn they_live_the_same_life_in_an_attached_container() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    let mount = format!("{}:/srv/app", s.work.display());
    let id = docker(&["run", "-d", "--label", &s.label(), "-v", &mount, &images::node(), "sleep", "600"]);
    s.configure(&format!("container = '{id}'\n{}", web(&s, port)));
    let [_, second] = start_and_restart(&s, port);

    // Nothing has brought the new build's supervisor or broker yet.
    upgrade(&s);
    assert_eq!(servers(&s), web_is("running", None));
    has(s.ok("dual logs"), &[&second]);
    // The settings cannot leave the container while servers that nothing could find again run there.
    s.configure(&format!("image = 'IMAGE'\n{}", web(&s, port)));
    has(s.fails(125, "dual up"), &["may still run", "`dual down`"]);
    s.configure(&format!("container = '{id}'\n{}", web(&s, port)));
    has(docker(&["top", &id]), &["server.js"]);
    has(s.ok("dual down 2>&1"), &["ended web"]);
    assert!(!docker(&["top", &id]).contains("server.js"));
}

fn they_live_the_same_life_on_a_desktop_engine() {
    let (mut s, port) = (Sandbox::workspace(""), free_port());
    let _rig = Rig::start(&mut s);
    s.configure(&format!("image = 'IMAGE'\n{}", web(&s, port)));
    start_and_restart(&s, port);
    assert_eq!(s.json("dual status --json")["transport"], "stream");
    s.ok("dual down");
}

fn they_live_in_a_pod_and_get_its_edits() {
    let (s, port) = (Remote::new(Far::Pod, ""), free_port());
    s.configure(&web(&s, port));
    let [_, id] = start_and_restart(&s, port);
    let shows = |page: &str| {
        s.write("page", page);
        eventually("the edit", || get(port.into()) == Some(format!("{id}{page}")));
    };
    shows("edited");
    s.ok(&format!("kill -9 {}", s.broker()));
    shows("edited again");
    // A deletion is undone unless something that counts as a command runs.
    s.write("delete-me", "");
    eventually("the server's deletion", || get(port.into()).is_some() && !s.work.join("delete-me").exists());
    upgrade(&s);
    assert_eq!(servers(&s), web_is("running", None));
    has(s.ok("dual logs; dual up 2>&1"), &[&id, &url(port)]);
    shows("edited after the upgrade");
    s.ok("dual down");
    assert_eq!(s.admin("kubectl get pods -o name"), "");
}

fn one_that_exits_early_is_an_error_with_its_last_lines() {
    let s = Sandbox::workspace(
        "image = 'IMAGE'\n[servers]\nbad = 'seq 100; printf \"no \\033[2Jdatabase\" >&2; exit 3'\nbrief = 'sleep 600 &'",
    );
    let said = s.fails(125, "dual up");
    has(&said, &["bad | 100\nbad | no database\ndual: the server bad exited with code 3", "`dual logs bad`"]);
    has(&said, &["brief exited with code 0", "foreground"]);
    assert!(!said.contains("bad | 50"), "{said}");
    assert_eq!(s.json("dual status --json")["commands"], json!([]));
    has(s.ok("dual status --all"), &["SERVERS", "bad (exited 3), brief (exited 0)"]);
    has(s.ok("dual logs"), &["bad   | 50\n", "brief | dual: brief exited with code 0"]);
    for line in ["dual logs brif", "dual restart brif"] {
        has(s.fails(125, line), &["did you mean `brief`?"]);
    }
}

fn the_wait_for_a_port_begins_after_a_long_install() {
    let (s, port) = (Sandbox::workspace("image = 'IMAGE'"), free_port());
    let table = web(&s, port).replace("'node", "'until [ -e installed ]; do sleep 0.1; done && exec node");
    s.configure(&format!("image = 'IMAGE'\n{table}"));
    let up = s.spawn("exec dual up 2>&1");
    eventually("the ten seconds are over", || up.stdout().contains("waiting for the steps before web's `exec`"));
    s.write("installed", "");
    assert!(up.finish().stdout.ends_with(&format!("dual: started web\n{}\n", url(port))));
}

fn one_gets_what_a_routed_command_gets_on_direct() {
    one_gets_what_a_routed_command_gets("direct");
}

fn one_gets_what_a_routed_command_gets_on_stream() {
    one_gets_what_a_routed_command_gets("stream");
}

fn one_gets_what_a_routed_command_gets(transport: &str) {
    let (mut s, port, on_host) = (Sandbox::workspace(""), free_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    s.env.insert("DUAL_TRANSPORT", transport.into());
    let host_port = on_host.local_addr().unwrap().port();
    std::thread::spawn(move || on_host.incoming().flatten().for_each(|mut client| drop(client.write_all(b"socket"))));
    s.program("../bin/host-tool", "#!/bin/sh\necho tool\n");
    s.write("server.js", SERVER);
    s.write(
        "look.sh",
        "id; pwd; umask; ulimit -n; grep SigIgn /proc/self/status; env | grep -Ev '^(DUAL_CALLER|SHLVL|_|OLDPWD)=' | sort",
    );
    s.write(
        "later.sh",
        &format!(
            "until [ -e go ]; do sleep .1; done; host-tool; node -e 'net.connect({host_port}).pipe(process.stdout)'
            echo; test -t 1 && test ! -t 0 && echo buffers no line; ls /proc/self/fd | xargs"
        ),
    );
    s.configure(&format!(
        "image = 'IMAGE'\nhost_ports = 'auto'\nhost_commands = ['host-tool']\npath = ['tools']\n[env]\nOF_FILE = 'yes'\n\
         [servers]\nweb = 'sh look.sh > seen; sh later.sh & node server.js {port}'"
    ));
    let caller = "umask 027; ulimit -Sn 777; export OF_CALLER=yes";
    // The caller's whole process group is killed afterwards, as a coding agent's task is.
    assert_eq!(s.sh(&format!("{caller}; TERM=xterm DUAL_ALLOW=stop dual up 7>&1; kill -9 0")).code, -9);
    // A server ignores no signal, even if the tests were started in the background and so ignore SIGINT.
    let routed = s.ok(&format!("{caller}; env --default-signal TERM=dumb PAGER=cat GIT_PAGER=cat dual run sh look.sh"));
    has(&routed, &["OF_FILE=yes", "OF_CALLER=yes", "777"]);
    assert_eq!(s.read("seen").trim(), routed);

    let id = answer(port);
    s.kill_processes();
    assert_eq!(s.ok("dual up 2>&1; touch go"), url(port));
    assert_eq!(answer(port), id);
    let own_lines = || s.ok("dual logs web").lines().filter(|line| *line != "asked").collect::<Vec<&str>>().join("\n");
    eventually("the calls to the host", || own_lines().lines().count() >= 5);
    assert_eq!(own_lines(), format!("run {id}\ntool\nsocket\nbuffers no line\n0 1 2 3"));
}

fn they_follow_the_file_and_outlive_an_upgrade() {
    let (s, port, other) = (Sandbox::workspace(""), free_port(), free_port());
    let (web, image) = (web(&s, port), "image = 'IMAGE'");
    s.configure(&format!("{image}\n{web}api = 'node server.js {other}'"));
    assert_eq!(s.ok("dual up"), format!("{}\n{}", url(port), url(other)));
    let id = answer(port);

    s.configure(&format!("{image}\n{web}api = 'exec node server.js {}'", other + 1));
    has(s.ok("dual up 2>&1"), &["restarted api, because its command", &url(other + 1)]);
    assert_eq!((get(other.into()), answer(port)), (None, id.clone()));
    s.configure(&format!("{image}\n{web}"));
    assert_eq!(servers(&s)[1]["name"], "api");
    assert_eq!(s.ok("dual up 2>&1"), format!("dual: ended api, which is no longer in [servers]\n{}", url(port)));
    assert_eq!(get((other + 1).into()), None);
    has(s.fails(125, "dual logs api"), &["the servers are web"]);

    upgrade(&s);
    assert_eq!(servers(&s), web_is("running", None));
    assert_eq!(s.ok("dual up 2>&1"), url(port));
    assert_eq!(answer(port), id);
    has(s.ok("dual restart web 2>&1; dual logs web"), &["restarted web", &id]);

    let id = answer(port);
    s.configure(&format!("{image}\nsetup = 'true'\n{web}"));
    has(s.fails(125, "dual up"), &["out of date", "--rebuild"]);
    assert_eq!((answer(port), servers(&s)), (id.clone(), web_is("running", None)));
    has(s.ok("dual up --rebuild 2>&1"), &["started web", &url(port)]);
    assert_ne!(answer(port), id);
    s.configure(&format!("{image}\nsetup = 'true'"));
    assert_eq!(s.ok("dual up 2>&1; dual up 2>&1"), "dual: ended web, which is no longer in [servers]");
    has(s.fails(125, "dual restart"), &["no servers"]);
}

fn a_restart_ends_the_whole_tree_and_an_exit_is_only_shown() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    s.write(
        "tree.sh",
        "(setsid sh -c 'trap \"\" TERM; exec sleep 601' &); trap 'echo polite; exit' TERM; sleep 602 & wait",
    );
    s.configure(&format!("image = 'IMAGE'\n{}worker = 'sh tree.sh'", web(&s, port)));
    let pids = |pattern: &str| s.ok(&format!("dual run pgrep -f '^{pattern}' || true"));
    has(s.ok("dual up 2>&1"), &["started worker; it listens on no port"]);
    let (first, id) = (pids("sleep 60[12]"), answer(port));
    assert_eq!(first.lines().count(), 2);

    // The restart need not be waited out, because the worker goes on without its caller.
    let restart = s.spawn("exec dual restart worker");
    eventually("the second run", || s.ok("dual logs worker").contains("started again"));
    drop(restart);
    eventually("the second run's processes", || pids("sleep 60[12]").lines().count() == 2);
    assert!(pids("sleep 60[12]").lines().all(|pid| !first.lines().any(|old| old == pid)));
    has(s.ok("dual logs worker"), &["polite\ndual: worker was ended"]);
    assert_eq!(answer(port), id);

    s.ok(&format!("dual kill {port}"));
    eventually("the exit", || servers(&s)[0] == web_is("exited", Some(143))[0]);
    has(s.ok("dual run true; dual status"), &["web, exited with code 143"]);
    assert_eq!(s.ok("dual restart web 2>&1"), format!("dual: started web\n{}", url(port)));
}

fn a_flood_waits_for_no_reader_and_stays_within_its_limit() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    let flood = "until [ -e go ]; do sleep .1; done; seq -w 700000; touch done";
    s.write("server.js", SERVER);
    s.configure(&format!("image = 'IMAGE'\n[servers]\nweb = '({flood}) & node server.js {port}'"));
    s.ok("dual up");
    // The reader leaves while the server is silent.
    assert!(s.ok("dual logs -f web 2>&1 | head -1").starts_with("run "));
    let following = s.spawn("exec dual logs -f web");
    eventually("the first line", || following.stdout().starts_with("run "));
    s.ok(&format!("kill -STOP {}; touch go", following.child.id()));
    eventually("the flood's end", || s.work.join("done").exists() && s.ok("dual logs web | tail -1") == "700000");
    s.ok(&format!("kill -CONT {}", following.child.id()));
    eventually("the last line", || following.stdout().ends_with("\n700000\n"));

    let numbers: Vec<u32> = s.ok("dual logs web").lines().map(|line| line.parse().unwrap()).collect();
    assert!((1 << 20..2 << 20).contains(&(numbers.len() * 7)), "{}", numbers.len());
    assert!(numbers.windows(2).all(|pair| pair[1] == pair[0] + 1));
    assert_eq!(s.ok("dual logs web 2>&1 | head -1"), numbers[0].to_string());
}

fn a_killed_keeper_and_a_lack_of_memory_are_shown() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    s.write("server.js", SERVER);
    let web = format!("image = 'IMAGE'\n[servers]\nweb = 'echo $PPID > keeper; sleep 603 & node server.js {port}'");
    s.configure(&web);
    let sleepers = || s.ok("dual run pgrep -f '^sleep 603'");
    s.ok("dual up; dual run sh -c 'kill -9 $(cat keeper)'");
    eventually("the exit", || servers(&s) == web_is("exited", Some(137)));
    let orphan = sleepers();
    assert_eq!(s.ok("dual up"), url(port));
    eventually("only the new run's child", || sleepers().lines().all(|pid| pid != orphan));

    s.configure(&format!("memory = '200Mi'\n{web}\nhog = 'node -e \"Buffer.alloc(9e8).fill(1)\"'"));
    has(s.fails(125, "dual up"), &["`memory` limit", "hog exited with code 137"]);
    has(s.ok("dual status"), &["web, running", "hog, exited with code 137 for lack of memory"]);
}

/// An attached container stays, so there dual must end the servers themselves.
fn they_end_with_a_removed_worktree() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    let mount = format!("{0}:{0}", s.root.display());
    let id = docker(&["run", "-d", "--label", &s.label(), "-v", &mount, &images::node(), "sleep", "600"]);
    let web = web(&s, port);
    s.ok("git init -q; git add server.js; git -c user.name=t -c user.email=t@t commit -qm first");
    for (name, place) in [("own", "image = 'IMAGE'".to_string()), ("attached", format!("container = '{id}'"))] {
        s.configure(&format!("{place}\n{web}"));
        let printed = s.ok(&format!("git worktree add -q ../{name}; cd ../{name}; dual up"));
        assert_eq!(printed, format!("http://{name}.localhost:{port}"));
        let container = s.json(&format!("cd ../{name}; dual status --json"))["id"].as_str().unwrap().to_string();
        let runs = || try_docker(&["top", &container]).is_ok_and(|listed| listed.contains("server.js"));
        assert!(runs());
        s.ok(&format!("git worktree remove --force ../{name}"));
        eventually("the server's end", || !runs() && get(port.into()).is_none());
    }
    has(docker(&["top", &id]), &["sleep 600"]);
}

fn they_keep_a_missing_worktree_from_being_pruned() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    s.configure(&format!("image = 'IMAGE'\n{}", web(&s, port)));
    s.ok("git init -q; git add server.js; git -c user.name=t -c user.email=t@t commit -qm first");
    let container = s.json("git worktree add -q ../fix; cd ../fix; dual up >&2; dual status --json")["id"].take();
    has(s.ok("mv ../fix ../away; dual prune 2>&1"), &["/fix is gone, but a command still runs there"]);
    has(docker(&["top", container.as_str().unwrap()]), &["server.js"]);
}

fn they_are_refused_where_no_supervisor_runs() {
    let s = Sandbox::workspace("");
    let mount = format!("{}:/srv/app", s.work.display());
    let id =
        docker(&["run", "-d", "--read-only", "--label", &s.label(), "-v", &mount, &images::node(), "sleep", "600"]);
    s.configure(&format!("container = '{id}'\n[servers]\nweb = 'touch ran'"));
    has(s.fails(125, "dual up"), &["[servers] need dual's supervisor", "read-only"]);
    assert_eq!(servers(&s), web_is("stopped", None));
    s.ok("test ! -e ran; echo 'servers = {}' > .dual.local.toml; dual trust; dual up");
}
