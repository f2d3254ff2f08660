//! Recognizes the commands that stop or wipe a container engine, or the virtual machine that it runs in.

use super::searches::{self, split_signal};
use crate::host::hook::guarded::{PROCESSES, is_process_name};
use crate::host::hook::paths::{self, Relation, file_name};
use crate::host::hook::text::{self, is_in};
use crate::host::hook::walk::Run;
use crate::host::policy::Class;
use crate::host::policy::options::Options;

/// limactl's flags that take a value and may stand in front of its verb.
const GLOBAL_VALUED: &str = "--log-level --log-format";
const SERVICES: &str = "docker dockerd docker-desktop containerd podman colima orbstack lima snap.docker.dockerd \
    docker.dockerd";

/// Where the engines keep their volumes, when they run as root.
const VOLUME_DIRECTORIES: [&str; 2] = ["/var/lib/docker/volumes", "/var/lib/containers/storage/volumes"];

pub fn class(run: &Run) -> Option<Class> {
    if is_stop(run) { Some(Class::Stop) } else { deletes_volumes(run).then_some(Class::Volumes) }
}

pub fn deletes_volumes(run: &Run) -> bool {
    let program = file_name(&run.argv[0]);
    if !is_in(program, "orb orbctl limactl rdctl wsl wsl.exe rm") {
        return false;
    }
    let options = Options::parse(&run.argv[1..], GLOBAL_VALUED);
    let holds_volumes = |path: &&str| {
        let path = paths::resolve(&run.directory, path);
        path.starts_with("/var/lib/")
            && VOLUME_DIRECTORIES.iter().any(|directory| paths::relation(&path, directory) != Relation::Apart)
    };
    match (program, &options.operands[..]) {
        _ if options.has("--help") => false,
        ("rm", paths) => paths.iter().any(holds_volumes),
        ("wsl" | "wsl.exe", names) => options.has("--unregister") && names.iter().any(|name| name.contains("-desktop")),
        ("limactl", ["disk", verb, ..]) | (_, [verb, ..]) => is_in(verb, "delete remove rm reset factory-reset"),
        _ => false,
    }
}

fn is_stop(run: &Run) -> bool {
    let arguments = &run.argv[1..];
    let parse = |valued: &str| Options::parse(arguments, valued);
    let has_verb = |verbs: &str| parse(GLOBAL_VALUED).operands.first().is_some_and(|verb| is_in(verb, verbs));
    let asks_for_help = || arguments.iter().any(|word| word == "--help");
    let stops = match file_name(&run.argv[0]) {
        "systemctl" => {
            let options = parse("-s -t -p -H -M --signal --type --property --host --machine --kill-whom");
            let [verb, units @ ..] = &options.operands[..] else { return false };
            let stops = is_in(verb, "stop restart try-restart condrestart force-reload kill freeze")
                || verb.ends_with("-restart")
                || is_in(verb, "disable mask") && options.has("--now");
            stops && !options.has("-H --host --dry-run") && units.iter().any(|unit| is_service(unit))
        }
        "service" | "rc-service" | "invoke-rc.d" => {
            matches!(parse("").operands[..], [name, verb, ..] if is_service(name) && is_stop_verb(verb))
        }
        name if run.argv[0].contains("/init.d/") => is_service(name) && arguments.iter().any(|verb| is_stop_verb(verb)),
        "snap" | "sv" | "supervisorctl" => {
            has_verb("stop restart disable remove down") && arguments.iter().any(|name| is_service(name))
        }
        "brew" => matches!(&parse("").operands[..], ["services", verb, names @ ..]
            if is_in(verb, "stop restart kill") && names.iter().any(|name| is_service(name))),
        "launchctl" => {
            let is_engine = |label: &String| file_name(label).split('.').any(is_service);
            (has_verb("stop kill bootout unload remove") || has_verb("kickstart") && parse("").has("-k"))
                && arguments.iter().any(is_engine)
        }
        name @ ("killall" | "pkill") => {
            let (signal, arguments) = split_signal(&run.argv);
            let is_engine = if name == "pkill" { matches_process } else { is_process_name };
            let options = searches::options(name, &arguments);
            is_fatal(&signal)
                && (options.operands.iter().copied().any(is_engine)
                    || options.value("-F --pidfile").is_some_and(names_pid_file))
        }
        "osascript" => {
            let script = format!("{} {}", arguments.join(" "), run.input).to_ascii_lowercase();
            let is_engine = |name: &str| is_process_name(name.trim_end_matches(".app")) || name == "com.docker.docker";
            let mut parts = script.split(['"', '\'']);
            parts.clone().step_by(2).any(|code| code.contains("quit")) && parts.any(is_engine)
        }
        "orb" | "orbctl" => has_verb("stop restart delete rm reset"),
        "limactl" => has_verb("stop restart delete remove rm factory-reset"),
        "rdctl" => has_verb("shutdown reset factory-reset"),
        "wsl" | "wsl.exe" => arguments.first().is_some_and(|flag| flag == "--shutdown"),
        _ => false,
    };
    stops && !asks_for_help()
}

fn is_stop_verb(verb: &str) -> bool {
    is_in(verb, "stop restart force-reload force-stop try-restart")
}

/// Whether a service manager's unit is an engine. The unit may be given as a pattern.
fn is_service(unit: &str) -> bool {
    let name = unit.trim_end_matches(".service").trim_end_matches(".socket");
    is_in(&name.trim_end_matches(['*', '.']).to_ascii_lowercase(), SERVICES)
}

/// Signal 0 only tests for a process. dockerd reloads on HUP, and dumps its stacks on USR1.
pub fn is_fatal(signal: &str) -> bool {
    !is_in(signal, "0 1 HUP USR1 CONT L")
}

pub fn names_pid_file(text: &str) -> bool {
    text.rsplit(".pid")
        .skip(1)
        .filter_map(|before| before.rsplit([' ', '<', '=', '"', '\'']).next())
        .any(is_process_name)
}

/// Whether a search for pids, as in `pidof dockerd` or `ps ax | grep [d]ockerd`, names an engine.
pub fn is_searched_for(runs: &[&Run]) -> bool {
    let mut steps = runs[..1].iter().copied().chain(searches::filters(runs));
    let is_engine = |word: &String| {
        word.replace(['[', ']'], "")
            .rsplit('/')
            .find(|part| !part.is_empty() && !part.contains('{'))
            .is_some_and(is_process_name)
    };
    steps.any(|run| !run.argv.iter().any(|word| word == "-v") && run.argv.iter().any(is_engine))
}

/// Whether a `pkill` pattern contains an engine's name, and also matches that name or the engine's macOS application.
fn matches_process(pattern: &str) -> bool {
    let pattern = pattern.replace(['[', ']'], "").to_ascii_lowercase();
    let is_about_engine = PROCESSES.iter().any(|process| pattern.contains(process));
    let matches = |regex: regex_lite::Regex| {
        PROCESSES.iter().any(|name| regex.is_match(name) || regex.is_match(&format!("/applications/{name}.app")))
    };
    is_about_engine && (is_process_name(&pattern) || text::regex(&pattern).is_some_and(matches))
}
