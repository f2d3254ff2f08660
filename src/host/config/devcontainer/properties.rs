//! Reads the keys that both devcontainer.json and an image's metadata can have.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::keys::{Keys, Scalar};
use super::mounts;
use crate::common::model::dev_container::{DevContainer, Hook, Stage, set};
use crate::common::model::report::Result;
use crate::common::model::settings::{Settings, Source, shell_command};

/// Each key adds to the settings so far, and a variable replaces an earlier one of the same name.
pub fn read(keys: &mut Keys<'_>, root: &Path, settings: &mut Settings, dev: &mut DevContainer) -> Result<()> {
    let container_env: BTreeMap<String, Scalar> =
        keys.take("containerEnv", "an object of strings")?.unwrap_or_default();
    container_env.into_iter().for_each(|(name, value)| assign(&mut settings.container_env, name, value.text()));
    let remote_env: BTreeMap<String, Option<Scalar>> =
        keys.take("remoteEnv", "an object of strings")?.unwrap_or_default();
    remote_env.into_iter().for_each(|(name, value)| assign(&mut settings.remote_env, name, value.map(Scalar::text)));
    for port in keys.take::<Vec<Scalar>>("forwardPorts", "a list of ports")?.unwrap_or_default() {
        forward(keys, &port.text(), settings)?;
    }
    for written in keys.take::<Vec<Value>>("mounts", "a list of mounts")?.unwrap_or_default() {
        if let Some(mount) = mounts::read(keys, "mounts", &written, root)? {
            mount.add_to(settings, dev);
        }
    }
    for hook in Hook::AT_CREATION.into_iter().chain(Hook::AT_START) {
        dev.stages.extend(stage(keys, hook)?);
    }
    dev.stages.sort_by_key(|stage| stage.hook);
    read_user(keys, dev)?;
    read_privileges(keys, settings, dev)
}

fn read_user(keys: &mut Keys<'_>, dev: &mut DevContainer) -> Result<()> {
    for (key, user) in [("remoteUser", &mut dev.remote_user), ("containerUser", &mut dev.container_user)] {
        // A variable that is not set leaves an empty name.
        if let Some(name) = keys.take::<Scalar>(key, "a user's name")?.map(Scalar::text).filter(|name| !name.is_empty())
        {
            *user = Some(name);
        }
    }
    let kinds = "\"none\", \"loginShell\", \"interactiveShell\" or \"loginInteractiveShell\"";
    dev.user_env_probe = keys.take("userEnvProbe", kinds)?.or(dev.user_env_probe);
    if keys.take("updateRemoteUserUID", "true or false")? == Some(false) {
        keys.unapplied.push("`updateRemoteUserUID: false`, because the files that commands write must be yours".into());
    }
    Ok(())
}

fn read_privileges(keys: &mut Keys<'_>, settings: &Settings, dev: &mut DevContainer) -> Result<()> {
    if keys.take("privileged", "true or false")? == Some(true) {
        set(&mut dev.host_config, "Privileged", true);
        dev.run_args.push("--privileged".into());
    }
    // Only a compose service needs an init. In dual's own container the supervisor reaps orphans.
    if keys.take("init", "true or false")? == Some(true) && matches!(settings.source, Source::Compose(_)) {
        set(&mut dev.host_config, "Init", true);
    }
    for (key, field, flag) in [("capAdd", "CapAdd", "--cap-add"), ("securityOpt", "SecurityOpt", "--security-opt")] {
        for value in keys.take::<Vec<String>>(key, "a list of strings")?.unwrap_or_default() {
            dev.run_args.push(format!("{flag}={value}"));
            set(&mut dev.host_config, field, json!([value]));
        }
    }
    Ok(())
}

pub fn assign<T>(variables: &mut Vec<(String, T)>, name: String, value: T) {
    variables.retain(|(known, _)| *known != name);
    variables.push((name, value));
}

fn forward(keys: &mut Keys<'_>, written: &str, settings: &mut Settings) -> Result<()> {
    let (host, port) = written.rsplit_once(':').unwrap_or(("localhost", written));
    match (port.parse::<u16>().ok().filter(|&port| port != 0), &mut settings.source) {
        (Some(port), _) if matches!(host, "localhost" | "127.0.0.1") => settings.add_port(port),
        (Some(port), Source::Compose(compose)) if host == compose.service => settings.add_port(port),
        (Some(port), Source::Compose(compose)) if compose.has_service(host) => compose.ports.push((host.into(), port)),
        _ if written.contains(':') && !matches!(host, "localhost" | "127.0.0.1") => {
            keys.unapplied.push(format!("`forwardPorts: {written}`"))
        }
        _ => return Err(keys.fault("forwardPorts", "ports from 1 to 65535")),
    }
    Ok(())
}

/// Reads one life-cycle command. A string is a shell script, a list is an argv, and an object holds several of either.
pub fn stage(keys: &mut Keys<'_>, hook: Hook) -> Result<Option<Stage>> {
    let Some(written) = keys.take::<Value>(hook.key(), "a command")? else { return Ok(None) };
    let named = match written {
        Value::Object(named) => named.into_iter().collect(),
        one => vec![(String::new(), one)],
    };
    let argv = |(name, written): (String, Value)| match written {
        Value::String(script) => Some((name, shell_command(&script))),
        _ => Some((name, serde_json::from_value::<Vec<String>>(written).ok()?)),
    };
    let commands: Option<Vec<(String, Vec<String>)>> = named.into_iter().map(argv).collect();
    let mut commands =
        commands.ok_or_else(|| keys.fault(hook.key(), "a string, a list of strings, or an object of those"))?;
    commands.retain(|(_, argv)| !argv.is_empty());
    Ok(if commands.is_empty() { None } else { Some(Stage { hook, commands }) })
}
