//! Compares a server behind dual's ports with the same server behind `docker run -p`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::support::servers::{free_port, raise_descriptor_limit};
use super::support::{docker, eventually};
use super::{GIBIBYTE, attach, command, median, megabytes, memory, race, slower, time, workspace};

/// This program is also the server, and the client inside.
pub fn play_role(arguments: &[String]) -> bool {
    match arguments {
        [role, port] if role == "--serve" => serve(TcpListener::bind(("0.0.0.0", port.parse().unwrap())).unwrap()),
        [role, port] if role == "--connect" => {
            println!(
                "{}",
                median(&(0..200).map(|_| fetch(port.parse().unwrap(), "localhost", "/")).collect::<Vec<f64>>())
            )
        }
        _ => return false,
    }
    true
}

fn serve(listener: TcpListener) {
    rustix::net::listen(&listener, 4096).unwrap();
    let mut held: Vec<TcpStream> = Vec::new();
    for mut client in listener.incoming().map(Result::unwrap) {
        let mut lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let (first, _) = (lines.next().unwrap_or_default(), lines.count());
        let length = if first.contains("/bulk") { GIBIBYTE } else { 0 };
        let _ = client.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n").as_bytes());
        if length > 0 {
            let chunk = vec![7; 1 << 17];
            let _ = (0..length / chunk.len()).try_for_each(|_| client.write_all(&chunk));
        }
        held.extend(first.contains("/hold").then_some(client));
    }
}

fn send(port: u16, host: &str, path: &str) -> std::io::Result<TcpStream> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut status = [0; 12];
    server.read_exact(&mut status)?;
    if &status == b"HTTP/1.1 200" { Ok(server) } else { Err(std::io::ErrorKind::NotFound.into()) }
}

/// Times a new connection, a request and the whole response, in milliseconds.
fn fetch(port: u16, host: &str, path: &str) -> f64 {
    let started = Instant::now();
    let server = send(port, host, path).unwrap();
    let mut reader = BufReader::with_capacity(1 << 17, server);
    let count = std::iter::from_fn(|| {
        let count = reader.fill_buf().unwrap().len();
        reader.consume(count);
        (count > 0).then_some(count)
    });
    assert_eq!(count.sum::<usize>() > GIBIBYTE, path == "/bulk");
    started.elapsed().as_secs_f64() * 1e3
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn copy_self(directory: &str) {
    let copy = Path::new(directory).join("ratios");
    assert!(copy.exists() || std::fs::copy(std::env::current_exe().unwrap(), copy).is_ok());
}

fn start(directory: &str, port: u16) -> Running {
    copy_self(directory);
    let server = command("dual", &["run", "./ratios", "--serve", &port.to_string()])
        .current_dir(directory)
        .stderr(Stdio::null())
        .spawn();
    let server = Running(server.unwrap());
    eventually("the server", || send(port, &format!("{}.localhost", &directory[3..]), "/").is_ok());
    server
}

pub fn measure(image: &str) {
    raise_descriptor_limit().unwrap();
    let [alone, shared, streamed, published, own, on_host] = [(); 6].map(|()| free_port());
    let settings = format!("image = '{image}'");
    let origin = "git init -q ../$0; git -C ../$0 remote add origin /shop";
    for name in ["shop", "fix"] {
        time(&mut command("sh", &["-ec", origin, name]));
        workspace(&format!("../{name}"), &settings);
    }
    attach("../remote", image);
    let _servers =
        [start("../image", alone), start("../shop", shared), start("../fix", shared), start("../remote", streamed)];
    let program = Path::new("../image/ratios").canonicalize().unwrap();
    let label = format!("dual-test={}", program.ancestors().nth(2).unwrap().display());
    let (mount, mapping) = (format!("{}:/ratios", program.display()), format!("127.0.0.1:{published}:80"));
    docker(&["run", "-d", "--label", &label, "-v", &mount, "-p", &mapping, image, "/ratios", "--serve", "80"]);
    eventually("the published port", || send(published, "localhost", "/").is_ok());

    let here = std::env::current_dir().unwrap();
    std::env::set_current_dir("../fix").unwrap();
    for (what, port, host, is_limited) in [
        ("on `direct`", alone, "localhost", true),
        ("to a shared port, by name", shared, "fix.localhost", false),
        ("to a shared port, by directory", shared, "localhost", false),
        ("on `stream`, over an exec", streamed, "localhost", false),
    ] {
        for (work, path, turns, most) in [("A new connection", "/", (41, 50), 1.0), ("1 GiB", "/bulk", (5, 1), 1.2)] {
            let times = race(turns, [&|| fetch(port, host, path), &|| fetch(published, host, path)]);
            slower(&format!("{work} {what}"), "`docker run -p`", times, is_limited.then_some(most));
        }
    }
    std::env::set_current_dir(here).unwrap();

    let router =
        String::from_utf8(command("lsof", &["-t", "-sTCP:LISTEN", &format!("-iTCP:{alone}")]).output().unwrap().stdout)
            .unwrap();
    let held: Vec<TcpStream> = (0..3000).map(|_| send(alone, "localhost", "/hold").unwrap()).collect();
    memory(&format!("The router with {} connections", held.len()), megabytes(router.trim(), "VmRSS"), 40.0);

    workspace("../auto", &format!("{settings}\nhost_ports = 'auto'"));
    workspace("../listed", &format!("{settings}\nhost_ports = [{on_host}]"));
    let _own = [start("../auto", own), start("../listed", own)];
    let listener = TcpListener::bind(("127.0.0.1", on_host)).unwrap();
    std::thread::spawn(|| serve(listener));
    for (what, port) in [("its own server", own), ("the host's", on_host)] {
        let inside = |directory: &str| {
            let said = command("dual", &["run", "./ratios", "--connect", &port.to_string()])
                .current_dir(directory)
                .output()
                .unwrap();
            String::from_utf8(said.stdout).unwrap().trim().parse().unwrap()
        };
        let times = race((9, 1), [&|| inside("../auto"), &|| inside("../listed")]);
        slower(&format!("A connection from inside to {what}, under `\"auto\"`"), "a list", times, None);
    }
}

/// Measures the brokers, the router and the supervisors of all workspaces that are up.
pub fn idle_cost() {
    let listed =
        command("pgrep", &["-x", "-U", &rustix::process::geteuid().as_raw().to_string(), "dual"]).output().unwrap();
    let pids = String::from_utf8(listed.stdout).unwrap();
    let used = |pid: &str| {
        std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    std::thread::sleep(Duration::from_secs(2));
    let before: Vec<(&str, f64)> = pids.lines().filter_map(|pid| Some((pid, used(pid)?))).collect();
    assert!(before.len() > 45);
    std::thread::sleep(Duration::from_secs(10));
    let percent: f64 = before.iter().filter_map(|(pid, before)| Some((used(pid)? - before) / 1e8)).sum();
    println!(
        "| 15 idle workspaces' share of a core | {percent:.2}% | | | under 1%{} |",
        if percent < 1.0 { "" } else { ": MISSED" }
    );
}
