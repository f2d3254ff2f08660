//! Compares commands and the file sync in a pod with `kubectl exec`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::{GIBIBYTE, broker_of, command, faster, median, megabytes, memory, race, shim, slower, time, workspace};

/// The current directory is a trusted workspace, and the argument names its pod.
pub fn measure(pod: &str) {
    let warm = |directory: &str| time(shim("true", "stream").current_dir(directory).stderr(Stdio::null()));
    let exec = |words: &[&str]| time(command("kubectl", &["exec", pod, "-c", "workspace", "--"]).args(words));
    warm(".");

    // In the pod, HOME is on the same disk as the workspace.
    fill("../files", 10_000);
    let home = std::env::var("HOME").unwrap();
    let pipe = format!("tar -c -C .. files | kubectl exec -i {pod} -c workspace -- tar -x -C {home}");
    let moved = |from: &str, to: &str| {
        let started = Instant::now();
        fs::rename(from, to).unwrap();
        warm(".");
        started.elapsed().as_secs_f64() * 1e3
    };
    let synced = || [moved("../files", "files"), moved("files", "../files")][0];
    let piped = || [time(&mut command("sh", &["-c", &pipe])), exec(&["rm", "-r", &format!("{home}/files")])][0];
    slower("The first sync of 10,000 files", "`tar` into `kubectl exec`", race((7, 1), [&synced, &piped]), 2.0);

    moved("../files", "files");
    let times = race((9, 11), [&|| warm("."), &|| exec(&["true"])]);
    faster("`true` in a pod, with 10,000 files", "`kubectl exec`", times, 5.0);
    println!("| An edit's way there and back while a command runs | {:.0} ms | | | under 2000 ms |", round_trip());

    let broker = broker_of("../work");
    let before = megabytes(&broker, "VmHWM");
    fs::File::create("big").unwrap().set_len(GIBIBYTE as u64).unwrap();
    time(command("dual", &["run", "sh", "-c", "mv big back"]).stderr(Stdio::null()));
    assert_eq!(fs::metadata("back").unwrap().len(), GIBIBYTE as u64);
    memory("What a file of 1 GiB each way adds to the broker's peak", megabytes(&broker, "VmHWM") - before, 16.0);
    fs::remove_file("back").unwrap();

    fill("../large", 100_000);
    workspace("../large", &fs::read_to_string(".dual.toml").unwrap());
    let times = race((21, 11), [&|| warm("../large"), &|| warm(".")]);
    slower("`true` in a pod, with 100,000 files", "10,000 files", times, 2.0);
    memory("The broker's peak with 100,000 files", megabytes(&broker_of("../large"), "VmHWM"), 100.0);
}

/// Makes files of 0 to 8 KiB, twenty to a directory.
fn fill(top: &str, count: usize) {
    for number in 0..count {
        let directory = Path::new(top).join(format!("package-{}/module-{}", number / 500, number / 20));
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("source-{number}.js")), format!("{number:07}\n").repeat(number * 37 % 1024))
            .unwrap();
    }
}

/// A watcher in the pod answers each edit with an edit of its own. The times are in milliseconds.
fn round_trip() -> f64 {
    let script = "fs.watch('.', (_, name) => name == 'ping' && fs.copyFileSync('ping', 'pong')); process.stdin.on('data', () => process.exit())";
    let mut watcher = shim("node", "stream").args(["-e", script]).stdin(Stdio::piped()).spawn().unwrap();
    let turn = |number: usize| {
        std::thread::sleep(Duration::from_millis(500));
        let started = Instant::now();
        fs::write("ping", number.to_string()).unwrap();
        while fs::read_to_string("pong").ok() != Some(number.to_string()) {
            assert!(started.elapsed() < Duration::from_secs(30));
            std::thread::sleep(Duration::from_millis(1));
        }
        started.elapsed().as_secs_f64() * 1e3
    };
    std::thread::sleep(Duration::from_secs(2));
    let times: Vec<f64> = (0..11).map(turn).collect();
    watcher.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(watcher.wait().unwrap().success());
    median(&times)
}
