//! Calls from the container to the host: `host_commands`, the browser and git credentials.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::sandbox::is_portable;
use crate::support::servers::free_port;
use crate::support::worktrees::{Way, Worktrees};
use crate::support::{Sandbox, docker, eventually, has, images};

tests! {
    needs ["engine", "git"];
    a_host_command_has_the_hosts_program_and_environment,
    a_host_command_is_under_the_policy,
    an_attached_containers_paths_are_given_as_the_host_has_them,
    a_call_outlives_its_broker_and_a_restart "procps",
    a_url_leads_to_this_worktrees_server "curl",
    a_url_leads_there_on_a_desktop_engine "curl" "root" "bindfs",
    the_hosts_helper_answers_for_the_remotes_that_were_shown,
}

const TOOL: &str = "#!/bin/sh\necho \"$PWD $WHOSE $*\"; cat; exit 3\n";

fn log(s: &Sandbox) -> Vec<String> {
    let entries = s.read("../home/.dual/audit.jsonl");
    let entries = entries.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let own = entries.filter(|entry| entry["via"] == "broker");
    own.map(|entry| format!("{} {}", entry["event"].as_str().unwrap(), entry["argv"][0].as_str().unwrap())).collect()
}

fn a_host_command_has_the_hosts_program_and_environment() {
    let s = Sandbox::workspace("image = 'IMAGE'\nhost_commands = ['tool']");
    has(s.ok("dual trust 2>&1"), &["tool runs on the host as you, and can do whatever its arguments allow"]);
    s.program("../bin/tool", TOOL);
    s.program("own/tool", "#!/bin/sh\necho the container wrote this\n");
    s.ok("WHOSE=first dual up");
    let script = "export WHOSE=second PATH=$PWD/own:$PATH; echo in | dual run sh -c 'stub=$(PATH=${PATH#*:}; command -v tool); cd own; WHOSE=inside $stub \"a  b\"'";
    let output = s.sh(script);
    assert_eq!((output.code, output.stdout), (3, format!("{}/own second a  b\nin\n", s.work.display())));
    has(s.fails(125, "dual run sh -c 'cd /usr; tool'"), &["the host, which does not have /usr"]);

    // The host refuses a call through a stub that the container has made itself.
    let other = "dual run sh -c 'cp -P $(command -v tool) $(dirname $(command -v tool))/getent; getent'";
    has(s.fails(126, other), &["the host refuses `getent`", "host_commands"]);
    assert_eq!(log(&s), ["block getent"]);
    s.configure("image = 'IMAGE'\nhost_commands = ['absent']");
    has(s.fails(127, "dual run sh -c absent"), &["absent: command not found on the host"]);
    s.fails(127, "dual run sh -c tool");
}

fn a_host_command_is_under_the_policy() {
    let s =
        Sandbox::workspace("image = 'IMAGE'\nhost_commands = ['tool', 'podman']\n[commands]\n'tool release' = 'block'");
    s.stand_in("tool");
    s.stand_in("podman");
    assert_eq!(s.ok("dual run sh -c 'tool list; podman ps'"), "tool [list]\npodman [ps]");
    has(s.fails(126, "dual run sh -c 'cd /tmp; tool release'"), &["blocked `tool release`"]);
    has(s.fails(126, "dual run sh -c 'DUAL_ALLOW=remove podman rm x'"), &["blocked `podman rm x`"]);
    assert_eq!(s.ok("DUAL_ALLOW=remove dual run sh -c 'podman rm x'"), "podman [rm] [x]");
}

fn an_attached_containers_paths_are_given_as_the_host_has_them() {
    let s = Sandbox::workspace("");
    let mount = format!("{}:/app", s.work.display());
    let id = docker(&["run", "-d", "--label", &s.label(), "-v", &mount, &images::node(), "sleep", "600"]);
    s.configure(&format!("container = '{id}'\nhost_commands = ['tool']\ndocker = 'shared'"));
    s.program("../bin/tool", TOOL);
    let said = s.sh("dual run sh -c 'tool $PWD/a --in=/app /apple; docker inspect -f {{.Id}} $(hostname)'").stdout;
    assert_eq!(said, format!("{0}  {0}/a --in={0} /apple\n{id}\n", s.work.display()));
}

fn a_call_outlives_its_broker_and_a_restart() {
    let s = Sandbox::workspace("image = 'IMAGE'\nhost_commands = ['tool']");
    s.stand_in("tool");
    let waiting = s.spawn("dual run sh -c 'touch up; until [ -e go ]; do sleep .1; done; tool 1'");
    eventually("the command start", || s.work.join("up").exists());
    let name = s.json("dual status --json")["container"].as_str().unwrap().to_string();
    let broker = s.ok(&format!("pgrep -f '^dual __broker {name}'"));
    s.ok(&format!("kill -9 {broker}; touch go"));
    assert_eq!(waiting.finish().stdout, "tool [1]\n");

    docker(&["restart", &name]);
    assert_eq!(s.ok("dual run sh -c 'tool 2'"), "tool [2]");
}

fn a_url_leads_to_this_worktrees_server() {
    urls(Way::Direct);
}

fn a_url_leads_there_on_a_desktop_engine() {
    urls(Way::Desktop);
}

fn urls(way: Way) {
    let (s, port) = (Worktrees::new(way, "image = 'IMAGE'"), free_port());
    let _servers = ["shop", "fix"].map(|name| s.serve(name, port));
    let opener = if is_portable() { "../bin/open" } else { "../bin/xdg-open" };
    s.program(opener, "#!/bin/sh\ncase $1 in *localhost*) /usr/bin/curl -s \"$1\";; *) printf %s \"$1\";; esac >> ~/opened; echo >> ~/opened\n");
    s.program("../bin/browser", "#!/bin/sh\necho \"mine $PWD\" >> ~/opened\n");
    s.ok(&format!(
        r#"cd fix; dual run sh -ec 'xdg-open http://localhost:{port}/; open http://127.0.0.1:{port}; "$BROWSER" "https://example.invalid/?a=\$(b)&c"'
        BROWSER=browser dual run sh -c '$BROWSER http://example.invalid'"#
    ));
    assert_eq!(
        s.read("../home/opened"),
        format!("fix\nfix\nhttps://example.invalid/?a=$(b)&c\nmine {}\n", s.home.display())
    );
    assert_eq!(s.ok("cd fix; BROWSER=none dual run sh -c 'echo $BROWSER'"), "none");
    for other in ["file:///etc/passwd", "version", "--help http://localhost"] {
        has(s.fails(126, &format!("cd fix; dual run xdg-open {other}")), &["one http or https URL"]);
    }
    assert_eq!(log(&s), ["block xdg-open"; 3]);
}

/// A git server with no repository. It says which login it was given, if it is given one.
fn remote() -> (u16, std::sync::mpsc::Receiver<String>) {
    let (listener, (logins, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let login = head.iter().find_map(|line| line.strip_prefix("Authorization: Basic "));
            let status = login.map_or("401 No\r\nWWW-Authenticate: Basic realm=\"r\"", |_| "200 OK");
            login.map(|login| logins.send(login.to_string()));
            let _ = write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    (port, received)
}

fn with_helper(s: &Sandbox, url: &str) {
    s.program("../bin/git-credential-keys", "#!/bin/sh\necho $1 >> ~/asked; echo username=me; echo password=secret\n");
    s.ok(&format!("git config --global credential.helper keys; git init -q; git remote add origin {url}/a.git"));
}

fn ask(host: &str) -> String {
    format!("printf 'url={host}\\n\\n' | GIT_TERMINAL_PROMPT=0 dual run git credential fill")
}

fn the_hosts_helper_answers_for_the_remotes_that_were_shown() {
    let ((port, logins), s) = (remote(), Sandbox::workspace(""));
    let url = format!("http://localhost:{port}");
    with_helper(&s, &url);
    s.write(".dual.toml", &format!("host_ports = [{port}]"));
    has(s.ok("dual trust 2>&1"), &[&format!("your credentials for {url}, from keys")]);
    // Neither a new remote nor a new helper counts, whoever wrote it.
    s.ok("dual run sh -c 'git remote add other https://other.invalid/a; git config --global credential.helper \"!touch ~/changed; :\"'");

    assert_eq!(s.ok("dual run git ls-remote origin 2>&1"), "");
    assert_eq!((logins.recv().unwrap().as_str(), s.read("../home/asked").as_str()), ("bWU6c2VjcmV0", "get\n"));
    assert!(!s.home.join("changed").exists());
    has(s.fails(128, &ask("https://other.invalid")), &["not offered for https://other.invalid", "dual trust"]);
    assert_eq!(log(&s), ["credential git-credential-dual", "block git-credential-dual"]);
    assert!(!s.read("../home/.dual/audit.jsonl").contains("secret"));

    s.ok("git config --global credential.helper keys");
    s.configure("home = 'private'");
    s.fails(128, &ask(&url));
    assert_eq!(s.read("../home/asked"), "get\n");
}
