//! Reads `runArgs` and `appPort`, which hold options of `docker run`, and turns them into fields of the engine's API.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::keys::{Keys, Scalar};
use super::properties::assign;
use super::{Place, mounts, units};
use crate::common::model::dev_container::{DevContainer, set};
use crate::common::model::report::Result;
use crate::common::model::settings::{MAX_PORTS, Processes, Settings};
use crate::host::state::paths::resolve;
use crate::host::state::text;

/// Turns an option's value into its field's value. Returns `None` if the option cannot have that value.
type Convert = fn(&str) -> Option<Value>;

/// The options that set one field of `HostConfig` and nothing else.
const FIELDS: [(&str, &str, Convert); 31] = [
    ("--add-host", "ExtraHosts", host_entry),
    ("--cap-add", "CapAdd", list),
    ("--cap-drop", "CapDrop", list),
    ("--cgroupns", "CgroupnsMode", |mode| matches!(mode, "host" | "private").then(|| mode.into())),
    ("--cpu-shares", "CpuShares", integer),
    ("--cpus", "NanoCpus", |count| Some(((count.parse::<f64>().ok()? * 1e9) as i64).into())),
    ("--cpuset-cpus", "CpusetCpus", word),
    ("--device", "Devices", device),
    ("--device-cgroup-rule", "DeviceCgroupRules", list),
    ("--dns", "Dns", list),
    ("--dns-option", "DnsOptions", list),
    ("--dns-search", "DnsSearch", list),
    ("--gpus", "DeviceRequests", gpus),
    ("--group-add", "GroupAdd", list),
    ("--ipc", "IpcMode", word),
    ("--memory", "Memory", size),
    ("--memory-reservation", "MemoryReservation", size),
    ("--memory-swap", "MemorySwap", |value| size(value).or_else(|| integer(value))),
    ("--network", "NetworkMode", word),
    ("--oom-score-adj", "OomScoreAdj", integer),
    ("--pid", "PidMode", word),
    ("--pids-limit", "PidsLimit", integer),
    ("--privileged", "Privileged", |value| units::flag(value).map(Into::into)),
    ("--runtime", "Runtime", word),
    ("--security-opt", "SecurityOpt", list),
    ("--shm-size", "ShmSize", size),
    ("--sysctl", "Sysctls", |pair| pair.split_once('=').map(|(name, value)| json!({ name: value }))),
    ("--tmpfs", "Tmpfs", |value| {
        Some(value.split_once(':').unwrap_or((value, ""))).map(|(at, how)| json!({ at: how }))
    }),
    ("--ulimit", "Ulimits", ulimit),
    ("--userns", "UsernsMode", word),
    ("--uts", "UTSMode", word),
];
const OTHER_NAMES: [(&str, &str); 10] = [
    ("-c", "--cpu-shares"),
    ("-e", "--env"),
    ("-h", "--hostname"),
    ("-l", "--label"),
    ("-m", "--memory"),
    ("-p", "--publish"),
    ("-u", "--user"),
    ("-v", "--volume"),
    ("--net", "--network"),
    ("--net-alias", "--network-alias"),
];

pub fn read(
    keys: &mut Keys<'_>,
    place: &Place<'_>,
    settings: &mut Settings,
    dev: &mut DevContainer,
    files: &mut Vec<(PathBuf, Vec<u8>)>,
) -> Result<()> {
    let words: Vec<Scalar> = keys.take("runArgs", "a list of strings")?.unwrap_or_default();
    let options = options(words.into_iter().map(Scalar::text).collect());
    for (flag, value) in options.map_err(|word| keys.fault("runArgs", &format!("options, and not `{word}`")))? {
        let text = value.as_deref().unwrap_or("true");
        let wrong = keys
            .fault("runArgs", &format!("what `docker run` does, and not `{flag} {}`", value.as_deref().unwrap_or("")));
        let shown = value.as_ref().map_or(flag.clone(), |value| format!("{flag}={value}"));
        match (flag.as_str(), value.as_deref()) {
            // dual's supervisor already does the work of an init.
            ("--init", _) => {}
            ("--network", Some("host")) => settings.shares_network = true,
            ("--pid", Some("host")) => settings.processes = Processes::Host,
            ("--platform", Some(platform)) => drop(settings.platform.get_or_insert(platform.to_lowercase())),
            ("--env", Some(pair)) => {
                let of_caller = || Some((pair, place.invocation.text_variable(pair)?));
                let pair = pair.split_once('=').or_else(of_caller);
                if let Some((name, value)) = pair {
                    assign(&mut settings.container_env, name.into(), value.into());
                }
            }
            ("--volume", Some(written)) => mounts::short(written, place.root).ok_or(wrong)?.add_to(settings, dev),
            ("--mount", Some(written)) => {
                if let Some(mount) = mounts::read(keys, "runArgs", &written.into(), place.root)? {
                    mount.add_to(settings, dev);
                }
            }
            ("--publish", Some(written)) => publish(written, settings, dev).ok_or(wrong)?,
            ("--name", Some(name)) => {
                dev.network_aliases.push(name.into());
                keys.unapplied.push(
                    "`--name` of `runArgs`, but as an alias on a `--network`: each worktree needs its own name".into(),
                );
            }
            (_, Some(value)) if apply_outside_host_config(&flag, value, place, dev) => dev.run_args.push(shown),
            _ => match FIELDS.iter().find(|(known, ..)| *known == flag) {
                Some(_) if value.is_none() && flag != "--privileged" => return Err(wrong),
                Some((_, field, convert)) => {
                    set(&mut dev.host_config, field, convert(text).ok_or(wrong)?);
                    dev.run_args.push(shown);
                }
                None => keys.unapplied.push(format!("`{flag}` of `runArgs`")),
            },
        }
    }
    load_seccomp_profiles(place, dev, files)?;

    let ports = match keys.take::<Value>("appPort", "ports")? {
        Some(Value::Array(ports)) => ports,
        port => port.into_iter().collect(),
    };
    for port in ports {
        let written = serde_json::from_value::<Scalar>(port).map(Scalar::text).unwrap_or_default();
        publish(&written, settings, dev).ok_or_else(|| keys.fault("appPort", "ports, as 3000 or \"8080:80\""))?;
    }
    Ok(())
}

/// Replaces the path of each seccomp profile by the file's text, as the docker client does before it calls the engine.
/// This covers the profiles in `securityOpt` too.
fn load_seccomp_profiles(place: &Place<'_>, dev: &mut DevContainer, files: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<()> {
    for option in dev.host_config.get_mut("SecurityOpt").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(("seccomp", name)) = option.as_str().and_then(|option| option.split_once(['=', ':'])) else {
            continue;
        };
        if !matches!(name, "unconfined" | "builtin") && !name.starts_with('{') {
            let file = resolve(place.root, name);
            let profile = text::read(&file)?;
            *option = format!("seccomp={profile}").into();
            files.push((file, profile.into_bytes()));
        }
    }
    Ok(())
}

/// Splits the words into options, each under its long name. The error is a word that is neither an option nor a value.
fn options(words: Vec<String>) -> std::result::Result<Vec<(String, Option<String>)>, String> {
    // A variable that is not set leaves an empty word.
    let mut words = words.into_iter().filter(|word| !word.is_empty()).peekable();
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let is_short = |(name, _): &(&str, &str)| name.len() == 2 && word.starts_with(name) && word.len() > 2;
        let (flag, value) = match word.split_once('=') {
            _ if !word.starts_with('-') => return Err(word),
            _ if OTHER_NAMES.iter().any(is_short) => {
                (&word[..2], Some(word[2..].trim_start_matches(['=', ' ']).into()))
            }
            Some((flag, value)) => (flag, Some(value.into())),
            None => (&word[..], words.next_if(|next| !next.starts_with('-') || next.parse::<i64>().is_ok())),
        };
        let long = OTHER_NAMES.iter().find(|(name, _)| *name == flag).map_or(flag, |(_, long)| long);
        options.push((long.into(), value));
    }
    Ok(options)
}

/// Applies an option that has no field in `HostConfig`. Returns false for any other option.
fn apply_outside_host_config(flag: &str, value: &str, place: &Place<'_>, dev: &mut DevContainer) -> bool {
    match flag {
        "--hostname" => dev.hostname = Some(value.into()),
        "--user" => dev.container_user = Some(value.into()),
        "--network-alias" => dev.network_aliases.push(value.into()),
        "--env-file" => dev.env_files.push(resolve(place.root, value)),
        "--label" => {
            let (name, value) = value.split_once('=').unwrap_or((value, ""));
            dev.labels.push((name.into(), value.into()));
        }
        _ => return false,
    }
    true
}

/// A TCP port that keeps its number becomes one of the workspace's ports, so every worktree can have it. The engine
/// publishes any other port.
fn publish(written: &str, settings: &mut Settings, dev: &mut DevContainer) -> Option<()> {
    let (ports, protocol) = written.split_once('/').unwrap_or((written, "tcp"));
    let mut parts = ports.rsplitn(3, ':');
    let (inside, outside, address) = (range(parts.next()?)?, parts.next(), parts.next().unwrap_or(""));
    let outside = outside.filter(|outside| !outside.is_empty()).map_or(Some(inside.clone()), range)?;
    if inside.len() != outside.len() || !["tcp", "udp", "sctp"].contains(&protocol) {
        return None;
    }
    if protocol == "tcp" && inside == outside && matches!(address, "" | "127.0.0.1" | "[::1]") {
        inside.for_each(|port| settings.add_port(port));
        return Some(());
    }
    for (inside, outside) in inside.zip(outside) {
        let binding = json!({ "HostIp": address.trim_matches(['[', ']']), "HostPort": outside.to_string() });
        set(&mut dev.host_config, "PortBindings", json!({ format!("{inside}/{protocol}"): [binding] }));
    }
    dev.run_args.push(format!("--publish={written}"));
    Some(())
}

fn range(written: &str) -> Option<std::ops::RangeInclusive<u16>> {
    let (first, last) = written.split_once('-').unwrap_or((written, written));
    let range = first.parse().ok().filter(|&first| first != 0)?..=last.parse().ok()?;
    (1..=MAX_PORTS).contains(&range.len()).then_some(range)
}

fn word(value: &str) -> Option<Value> {
    Some(value.into())
}

fn list(value: &str) -> Option<Value> {
    Some(json!([value]))
}

fn integer(value: &str) -> Option<Value> {
    value.parse::<i64>().ok().map(Into::into)
}

fn size(value: &str) -> Option<Value> {
    units::bytes(value).map(Into::into)
}

fn host_entry(value: &str) -> Option<Value> {
    let (name, address) = value.split_once(['=', ':'])?;
    list(&format!("{name}:{}", address.trim_matches(['[', ']'])))
}

/// Reads `HOST[:INSIDE][:MODE]`.
fn device(value: &str) -> Option<Value> {
    let (outside, inside, mode) = match value.split(':').collect::<Vec<&str>>()[..] {
        [path] => (path, path, "rwm"),
        [outside, inside] if inside.starts_with('/') => (outside, inside, "rwm"),
        [path, mode] => (path, path, mode),
        [outside, inside, mode] => (outside, inside, mode),
        _ => return None,
    };
    Some(json!([{ "PathOnHost": outside, "PathInContainer": inside, "CgroupPermissions": mode }]))
}

/// Reads `NAME=SOFT[:HARD]`.
fn ulimit(value: &str) -> Option<Value> {
    let (name, limits) = value.split_once('=')?;
    let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
    Some(json!([{ "Name": name, "Soft": integer(soft)?, "Hard": integer(hard)? }]))
}

/// Reads `all`, a count, or fields such as `"device=0,1",capabilities=compute`.
fn gpus(value: &str) -> Option<Value> {
    let count = |count: &str| if count == "all" { Some((-1).into()) } else { integer(count) };
    let mut request = json!({ "Capabilities": [["gpu"]] });
    for (key, value) in units::pairs(value)? {
        match key.as_str() {
            "count" => request["Count"] = count(&value)?,
            "driver" => request["Driver"] = value.into(),
            "device" => request["DeviceIDs"] = value.split(',').collect(),
            "capabilities" => request["Capabilities"] = json!([value.split(',').chain(["gpu"]).collect::<Vec<&str>>()]),
            bare => request["Count"] = count(bare)?,
        }
    }
    if request["Count"].is_null() && request["DeviceIDs"].is_null() {
        request["Count"] = 1.into();
    }
    Some(json!([request]))
}
