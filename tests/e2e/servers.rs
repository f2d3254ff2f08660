//! `[servers]`, with `dual up`, `dual logs` and `dual restart`.

use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, docker, eventually, has};

tests! {
    needs ["engine"];
    they_start_once_restart_and_end_with_down,
    one_that_exits_early_is_an_error_with_its_last_lines,
}

/// Answers with an id of this run, which it also prints. Like vite, it quits at the end of its input.
const SERVER: &str = r"
const id = require('crypto').randomUUID();
process.stdin.on('end', () => process.exit(9)).resume();
require('http').createServer((request, response) => {
  console.error('\x1b[32masked\x1b[0m');
  response.end(id);
}).listen(process.argv[2], '127.0.0.1', () => console.log('run ' + id));";

fn serving(s: &Sandbox, port: u16) -> String {
    s.write("server.js", SERVER);
    format!("[servers]\nweb = 'node server.js {port}'\n")
}

fn answer(port: u16) -> String {
    get(port.into()).expect("the server answers")
}

fn they_start_once_restart_and_end_with_down() {
    let (s, port) = (Sandbox::workspace("image = 'IMAGE'"), free_port());
    s.configure(&format!("image = 'IMAGE'\n{}", serving(&s, port)));
    let url = format!("http://work.localhost:{port}");
    // The pipe ends only if no server holds it.
    let both = s.ok("mkdir sub; cd sub; { dual up & dual up; wait $!; } 2>&1 | sort");
    assert_eq!(both, format!("dual: started web\n{url}\n{url}"));
    let first = answer(port);
    assert_eq!(s.ok("dual up 2>&1"), url);
    eventually("the request in the log", || s.ok("dual logs web") == format!("run {first}\nasked"));

    let following = s.spawn("exec dual logs -f");
    assert_eq!(s.ok("dual restart 2>&1"), format!("dual: restarted web\n{url}"));
    let second = answer(port);
    assert_ne!(first, second);
    eventually("the second run's output", || following.stdout().contains(&format!("web | run {second}\n")));

    docker(&["restart", "-t0", &s.container_id()]);
    assert_eq!(s.ok("dual up 2>&1"), format!("dual: started web\n{url}"));
    s.ok("dual down");
    assert_eq!(get(port.into()), None);
    has(s.ok("dual logs WEB"), &[&first, "dual: web was ended", &second]);
}

fn one_that_exits_early_is_an_error_with_its_last_lines() {
    let s = Sandbox::workspace(
        "image = 'IMAGE'\n[servers]\nbad = 'seq 100; printf \"no \\033[2Jdatabase\" >&2; exit 3'\nbrief = 'sleep 600 &'",
    );
    let said = s.fails(125, "dual up");
    has(&said, &["bad | 100\nbad | no database\ndual: the server bad exited with code 3", "`dual logs bad`"]);
    has(&said, &["brief exited with code 0", "foreground"]);
    assert!(!said.contains("bad | 50"), "{said}");
    assert_eq!(s.json("dual status --json")["commands"], serde_json::json!([]));
    for line in ["dual logs brif", "dual restart brif"] {
        has(s.fails(125, line), &["did you mean `brief`?"]);
    }
}
