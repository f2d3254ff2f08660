//! Compares dual with the native command and with docker, in ratios from one run: `cargo bench`.
//!
//! It measures the binary that `install.sh` builds, or the one that `DUAL_TEST_BINARY` names. The
//! two sides of a ratio take turns, and the ratio is the median over the turns. An argument picks sections.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

mod copy;
mod engine;
mod hook;
mod pod;
mod ports;
mod up;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::remote::{Far, Remote};
use support::rig::Rig;
use support::{Sandbox, docker, images, real};

const GIBIBYTE: usize = 1 << 30;
/// The arguments with which this program runs itself, inside a sandbox.
const INSIDE: &str = "--inside";
const IN_CLUSTER: &str = "--in-cluster";
const COPYING: &str = "--copying";
const IDLE_UP: &str = "--idle-up";
const CLONING: &str = "--cloning";

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if ports::play_role(&arguments) {
        return;
    }
    match &arguments[..] {
        [flag, image, sections @ ..] if flag == INSIDE => return measure(image, sections),
        [flag, name] if flag == IN_CLUSTER => return pod::measure(name),
        [flag, image] if flag == COPYING => return copy::measure(image),
        [flag, image] if flag == CLONING => return copy::measure_reflinks(image),
        [flag, image] if flag == IDLE_UP => return up::measure(image),
        _ => {}
    }
    support::engine_socket().expect("the benchmark needs an engine");
    let _images = images::Cleanup::new();
    let scratch = tempfile::tempdir().unwrap();
    let binary = std::env::var_os("DUAL_TEST_BINARY").map_or_else(|| build(scratch.path()), PathBuf::from);
    println!("| Measure | dual | Beside | Ratio | Limit |\n| --- | --- | --- | --- | --- |");
    let wants = |section: &str| arguments.is_empty() || arguments.iter().any(|wanted| wanted == section);
    if arguments.is_empty() || arguments.iter().any(|section| !["up", "copy", "reflinks", "pod"].contains(&&**section))
    {
        let sandbox = Sandbox::around(&binary).with_engine();
        sandbox.ok("../dist/dual setup --no-modify-path");
        sandbox.write(".dual.toml", "image = 'host'\nhost_ports = 'auto'\ndata = 'copy'");
        sandbox.ok("dual trust; dual shim add true cat");
        assert!(run_in(&sandbox, &[&[INSIDE.into(), images::node()], &arguments[..]].concat()));
    }
    let with_compose = || {
        let sandbox = Sandbox::around(&binary).with_engine();
        sandbox.ok("../dist/dual setup --no-modify-path");
        sandbox.add_compose("compose-5");
        sandbox
    };
    if wants("up") {
        assert!(run_in(&with_compose(), &[IDLE_UP.into(), images::node()]));
    }
    if wants("copy") {
        assert!(run_in(&with_compose(), &[COPYING.into(), images::databases()]));
    }
    if wants("reflinks") && !support::is_root() {
        eprintln!("nothing was measured with reflinks: it takes root");
    } else if wants("reflinks") {
        let mut sandbox = with_compose();
        let mut rig = Rig::of(&sandbox);
        rig.up_for(&mut sandbox, &[("REFLINKS", "8G".as_ref())]);
        rig.load(&images::databases());
        assert!(run_in(&sandbox, &[CLONING.into(), images::databases()]));
    }
    // This section is last, because an idle cluster still takes its share of the machine.
    if wants("pod") {
        if let Err(why) = support::remote::cluster() {
            return eprintln!("nothing was measured in a pod: {why}");
        }
        let remote = Remote::around(Sandbox::around(&binary), Far::Pod, "extra_commands = ['true']");
        let has_passed = run_in(&remote, &[IN_CLUSTER.into(), remote.container()]);
        drop(remote);
        support::remote::stop_cluster();
        assert!(has_passed);
    }
}

/// Runs as the sandbox's user, so that no wrapper's start-up is in the figures.
fn run_in(sandbox: &Sandbox, arguments: &[String]) -> bool {
    let copy = sandbox.root.join("dist/ratios");
    std::fs::copy(std::env::current_exe().unwrap(), &copy).unwrap();
    sandbox.command(copy.to_str().unwrap()).args(arguments).status().unwrap().success()
}

fn build(home: &Path) -> PathBuf {
    let installer = Path::new(env!("CARGO_MANIFEST_DIR")).join("install.sh");
    assert!(Command::new(installer).arg("--no-modify-path").env("DUAL_HOME", home).status().unwrap().success());
    home.join("bin/dual")
}

fn measure(image: &str, sections: &[String]) {
    let wants = |section: &str| sections.is_empty() || sections.iter().any(|wanted| wanted == section);
    // One copy of node serves both sides. The attached container is reached over an exec, as on a Mac.
    let node = real("node").canonicalize().unwrap().display().to_string();
    workspace(
        "../image",
        &format!(
            "image = '{image}'\nmounts = ['{node}:ro']\n[env]\nPATH = '{}:/bin'",
            Path::new(&node).parent().unwrap().display()
        ),
    );
    let attached = attach("../attached", image);
    let exec = |program: &str| command(real("docker"), &["exec", "-i", &attached, program]);
    let routed = |name: &str, transport: &str, directory: &str| {
        let mut command = shim(name, transport);
        command.current_dir(directory);
        command
    };
    let ways = [
        ("`direct`", "direct", "../image"),
        ("`direct`, in the `host` image", "direct", "."),
        ("`stream`, over an exec", "stream", "../attached"),
        ("`stream`, over the supervisor's socket", "stream", "../image"),
    ];
    if wants("pass") {
        let outside = |mut command: Command| time(command.current_dir(".."));
        let times = race((100, 20), [&|| outside(shim("true", "direct")), &|| outside(command("/bin/true", &[]))]);
        slower("`true`, passed through", "`/bin/true`", times, 2.0);
    }
    if wants("hook") {
        hook::measure();
    }
    if wants("start") {
        for (name, transport, directory) in ways {
            let times =
                race((9, 11), [&|| time(&mut routed("true", transport, directory)), &|| time(&mut exec("true"))]);
            faster(
                &format!("`true` on {name}"),
                "`docker exec`",
                times,
                if transport == "direct" { 25.0 } else { 10.0 },
            );
        }
        // The attached container lacks the host's node.
        for (name, transport, directory) in [&ways[0], &ways[1], &ways[3]] {
            let empty = |mut command: Command| time(command.args(["-e", "0"]));
            let times =
                race((201, 1), [&|| empty(routed("node", transport, directory)), &|| empty(command(&node, &[]))]);
            slower(&format!("`node -e 0` on {name}"), "native", times, (*transport == "direct").then_some(1.15));
        }
    }
    if wants("throughput") {
        // Both sides run the host's `cat`.
        let times = race((15, 1), [&|| pump(shim("cat", "direct")).0, &|| pump(command("/bin/cat", &[])).0]);
        slower("1 GiB through `cat` on `direct`", "native", times, 1.1);
        for (name, transport, directory) in &ways[2..] {
            let times = race((9, 1), [&|| pump(routed("cat", transport, directory)).0, &|| pump(exec("cat")).0]);
            slower(&format!("1 GiB through `cat` on {name}"), "`docker exec`", times, 1.25);
        }
        memory("The shim's peak meanwhile, on `direct`", pump(shim("cat", "direct")).1, 15.0);
        memory("The shim's peak meanwhile, on `stream`", pump(routed("cat", "stream", "../attached")).1, 15.0);
        let processes = docker(&["top", &container_of("."), "-eo", "pid"]);
        let resident = processes.lines().skip(1).map(|pid| megabytes(pid.trim(), "VmRSS"));
        memory("The idle supervisor, all its processes", resident.sum(), 10.0);
    }
    if wants("broker") {
        let commands = |count: usize| (0..count).for_each(|_| _ = time(&mut routed("true", "stream", "../attached")));
        commands(100);
        let broker = broker_of("../attached");
        let size = |what: &str| memory(what, megabytes(&broker, "VmRSS"), 12.0);
        size("The broker after 100 commands");
        commands(10_000);
        size("The broker after 10,000 more");
        for total in [1, 2] {
            pump(routed("cat", "stream", "../attached"));
            size(&format!("The broker after {total} GiB each way"));
        }
        let switches = || std::fs::read_to_string(format!("/proc/{broker}/schedstat")).unwrap();
        std::thread::sleep(Duration::from_secs(1));
        let before = switches();
        std::thread::sleep(Duration::from_secs(10));
        println!(
            "| The idle broker's CPU in 10 s | {} | | | none |",
            if switches() == before { "none" } else { "some: MISSED" }
        );
    }
    if wants("ports") {
        ports::measure(image);
    }
    if wants("engine") {
        engine::measure(image);
    }
    if wants("cold") {
        for (name, chosen) in [("an image", image), ("the `host` image", "host")] {
            workspace("../cold", &format!("image = '{chosen}'"));
            let cold = || {
                time(command("dual", &["down"]).current_dir("../cold").stderr(Stdio::null()));
                time(shim("true", "direct").current_dir("../cold"))
            };
            let run = || time(&mut command(real("docker"), &["run", "--rm", image, "true"]));
            slower(&format!("Cold start in {name}"), "`docker run --rm`", race((9, 1), [&cold, &run]), 2.0);
        }
    }
    if wants("many") {
        // Each state is compared with `/bin/true`, because the two states cannot take turns.
        let relative = |transport: &str| {
            let [routed, native] =
                race((50, 20), [&|| time(&mut shim("true", transport)), &|| time(&mut command("/bin/true", &[]))]);
            (median(&routed), ratio(&routed, &native))
        };
        let transports = ["direct", "stream"];
        time(command("dual", &["down", "--all"]).stderr(Stdio::null()));
        let alone = transports.map(relative);
        (1..15).for_each(|number| workspace(&format!("../other-{number}"), ""));
        ports::idle_cost();
        for (transport, alone) in transports.into_iter().zip(alone) {
            let (what, among) = (format!("`true` on `{transport}`, 15 workspaces up"), relative(transport));
            let ratio = among.1 / alone.1;
            row(&what, among.0, "1 workspace", alone.0, format!("{ratio:.2}"), "at most 1.1", ratio <= 1.1);
        }
    }
}

fn workspace(directory: &str, settings: &str) {
    std::fs::create_dir_all(directory).unwrap();
    std::fs::write(Path::new(directory).join(".dual.toml"), settings).unwrap();
    time(command("dual", &["trust"]).current_dir(directory).stderr(Stdio::null()));
    container_of(directory);
}

/// Starts a container that is not dual's, and makes the directory its workspace.
fn attach(directory: &str, image: &str) -> String {
    std::fs::create_dir_all(directory).unwrap();
    let root = Path::new(directory).canonicalize().unwrap();
    let (label, mount) =
        (format!("dual-test={}", root.parent().unwrap().display()), format!("{0}:{0}", root.display()));
    let id = docker(&["run", "-d", "--label", &label, "-v", &mount, image, "sleep", "3600"]);
    workspace(directory, &format!("container = '{id}'"));
    id
}

fn broker_of(directory: &str) -> String {
    let pattern = format!("__broker dual-{}-", Path::new(directory).file_name().unwrap().display());
    let found = command("pgrep", &["-nf", "-U", &rustix::process::geteuid().as_raw().to_string(), &pattern]).output();
    String::from_utf8(found.unwrap().stdout).unwrap().trim().into()
}

fn container_of(directory: &str) -> String {
    time(command("dual", &["up"]).current_dir(directory));
    let status = command("dual", &["status", "--json"]).current_dir(directory).output().unwrap().stdout;
    serde_json::from_slice::<serde_json::Value>(&status).unwrap()["id"].as_str().unwrap().into()
}

fn command(program: impl Into<PathBuf>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.into());
    command.args(arguments).stdin(Stdio::null());
    command
}

fn shim(name: &str, transport: &str) -> Command {
    let mut shim = command(Path::new(&std::env::var("HOME").unwrap()).join(".dual/bin").join(name), &[]);
    shim.env("DUAL_TRANSPORT", transport);
    shim
}

/// Returns the time in milliseconds.
fn time(command: &mut Command) -> f64 {
    let started = Instant::now();
    assert!(command.status().unwrap().success(), "{command:?}");
    started.elapsed().as_secs_f64() * 1e3
}

/// Each runner's median in each turn. A turn of several runs starts with one that does not count:
/// the engine is still tidying up for a while after a docker command has ended.
fn race<const N: usize>((turns, runs): (usize, usize), runners: [&dyn Fn() -> f64; N]) -> [Vec<f64>; N] {
    let mut times: [Vec<f64>; N] = std::array::from_fn(|_| Vec::new());
    for _ in 0..turns {
        for (runner, times) in runners.iter().zip(&mut times) {
            let spare = usize::from(runs > 1);
            times.push(median(&(0..runs + spare).map(|_| runner()).collect::<Vec<f64>>()[spare..]));
        }
    }
    times
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Compares turn by turn, because a shared machine's speed drifts over a run.
fn ratio(these: &[f64], those: &[f64]) -> f64 {
    median(&these.iter().zip(those).map(|(this, that)| this / that).collect::<Vec<f64>>())
}

/// Sends 1 GiB through the command. Returns the time, and the process's peak memory.
fn pump(mut command: Command) -> (f64, f64) {
    let started = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let writer = std::thread::spawn(move || {
        let chunk = vec![7; 1 << 17];
        (0..GIBIBYTE / chunk.len()).for_each(|_| input.write_all(&chunk).unwrap());
        input
    });
    let (mut chunk, mut left) = (vec![0; 1 << 17], GIBIBYTE);
    while left > 0 {
        left -= std::num::NonZero::new(output.read(&mut chunk).unwrap()).expect("the output ended early").get();
    }
    let peak = megabytes(&child.id().to_string(), "VmHWM");
    drop(writer.join().unwrap());
    assert!(child.wait().unwrap().success());
    (started.elapsed().as_secs_f64() * 1e3, peak)
}

fn megabytes(pid: &str, field: &str) -> f64 {
    try_megabytes(pid, field).unwrap()
}

/// `None` if the process has ended.
fn try_megabytes(pid: &str, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// For a ratio that has a goal besides its limit.
fn slower_with_goal(what: &str, other: &str, [ours, theirs]: [Vec<f64>; 2], (most, goal): (f64, f64)) {
    let (ratio, limit) = (ratio(&ours, &theirs), format!("goal {goal}, at most {most}"));
    row(what, median(&ours), other, median(&theirs), format!("{ratio:.2}"), &limit, ratio <= most);
}

fn slower(what: &str, other: &str, [ours, theirs]: [Vec<f64>; 2], most: impl Into<Option<f64>>) {
    let (ratio, most) = (ratio(&ours, &theirs), most.into());
    let limit = most.map_or(String::new(), |most| format!("at most {most}"));
    row(
        what,
        median(&ours),
        other,
        median(&theirs),
        format!("{ratio:.2}"),
        &limit,
        most.is_none_or(|most| ratio <= most),
    );
}

fn faster(what: &str, other: &str, [ours, theirs]: [Vec<f64>; 2], least: f64) {
    let (factor, limit) = (ratio(&theirs, &ours), format!("at least {least}"));
    row(what, median(&ours), other, median(&theirs), format!("{factor:.0} times faster"), &limit, factor >= least);
}

fn row(what: &str, ours: f64, other: &str, theirs: f64, ratio: String, goal: &str, is_met: bool) {
    let shown = |time: f64| format!("{time:.0$} ms", if time < 10.0 { 2 } else { usize::from(time < 100.0) });
    println!(
        "| {what} | {} | {other}: {} | {ratio} | {goal}{} |",
        shown(ours),
        shown(theirs),
        if is_met { "" } else { ": MISSED" }
    );
}

fn memory(what: &str, megabytes: f64, most: f64) {
    println!("| {what} | {megabytes:.1} MB | | | under {most} MB{} |", if megabytes < most { "" } else { ": MISSED" });
}
