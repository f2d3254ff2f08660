//! Checks the services that a line would start before compose runs. The socket would refuse them too, but by then
//! compose may have replaced other services' containers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::model::{Model, Names, Origin, Service};
use super::{Compose, printed};
use crate::host::docker::owner::{SERVICE, WORKING_DIRECTORY};
use crate::host::docker::writers::Writers;
use crate::host::docker::{DockerError, Result};
use crate::host::engine::with_tag;
use crate::host::state::claims::Kind;
use crate::host::target::docker::labels::SPEC_LABEL;

/// `start` and `restart` replace nothing, and their containers may differ from the files.
const VERBS: [&str; 4] = ["create", "run", "up", "watch"];
/// The flags of those verbs whose value could be mistaken for a service.
const WITH_VALUE: &str = "--attach --no-attach --exit-code-from --pull --entrypoint -e --env --env-from-file \
    -l --label --name -u --user -v --volume -w --workdir";

/// The services that a line starts.
#[derive(Debug, PartialEq)]
struct Selection<'a> {
    services: BTreeSet<&'a str>,
    /// The line names none, so those with a profile start only if that profile is on.
    is_all: bool,
    /// The one that `run` runs. It has neither the service's ports nor its host names.
    one_off: Option<&'a str>,
}

impl Compose<'_> {
    pub(super) async fn check_services(&self, model: &Model, project: &str, names: &Names) -> Result<()> {
        if !VERBS.contains(&self.line.verb()) {
            return Ok(());
        }
        let (selection, writers) = (select(&self.line.rest, model), Writers::of(self.owner)?);
        let files = Files { model, project, names };
        for &key in &selection.services {
            let request = files.request(key, selection.one_off == Some(key));
            let checked = async {
                let mounts = request["HostConfig"]["Mounts"].as_array().into_iter().flatten();
                for actual in mounts.filter_map(|mount| mount["Source"].as_str()) {
                    if let Some(typed) = files.written_name(actual) {
                        self.owner.refuse_empty_substitute(typed, actual).await?;
                    }
                }
                writers.check_request(&request).await
            };
            let may_be_off = selection.is_all && !model.services[key].profiles.is_empty();
            match checked.await {
                Err(DockerError::Refused(_)) if may_be_off && !self.is_on(key)? => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Whether one of the service's profiles is on, by a flag, a variable or `.env`.
    fn is_on(&self, service: &str) -> Result<bool> {
        Ok(printed(self.ask(&["config", "--services"])?)?.lines().any(|line| line == service))
    }
}

/// `words` are the verb and all that follows it.
fn select<'a>(words: &'a [String], model: &'a Model) -> Selection<'a> {
    let is_run = words[0] == "run";
    let takes_value = |flag: &str| (is_run || flag != "-w") && WITH_VALUE.split_whitespace().any(|known| known == flag);
    let is_named = |&index: &usize| model.services.contains_key(&words[index]) && !takes_value(&words[index - 1]);
    let places: Vec<usize> = (1..words.len()).filter(is_named).take(if is_run { 1 } else { usize::MAX }).collect();
    // What follows the service of `run` is its command.
    let flags = if is_run { &words[..places.first().copied().unwrap_or(0)] } else { words };
    let is_all = places.is_empty() && !is_run;
    let mut pending: Vec<&str> = places.iter().map(|&index| words[index].as_str()).collect();
    let one_off = pending.first().copied().filter(|_| is_run);
    if is_all {
        pending.extend(model.services.keys().map(String::as_str));
    }
    let mut services = BTreeSet::new();
    while let Some(key) = pending.pop() {
        let Some(service) = model.services.get(key) else { continue };
        if services.insert(key) && !flags.iter().any(|flag| flag == "--no-deps") {
            pending.extend(service.depends_on.as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
        }
    }
    services.retain(|&key| {
        let service = &model.services[key];
        let mut scales = flags.iter().filter_map(|flag| flag.trim_start_matches("--scale=").split_once('='));
        match scales.rfind(|(scaled, _)| *scaled == key) {
            _ if one_off == Some(key) => true,
            Some((_, count)) => count != "0",
            None => service.scale != 0 && service.deploy["replicas"] != 0,
        }
    });
    Selection { services, is_all, one_off }
}

/// A project's files, and the names that this workspace has in it.
struct Files<'a> {
    model: &'a Model,
    project: &'a str,
    names: &'a Names,
}

impl Files<'_> {
    /// The request that compose would send for the service, as far as it says what the container uses.
    fn request(&self, key: &str, is_one_off: bool) -> Value {
        let service = &self.model.services[key];
        let (mut mounts, mut donors) = (self.mounts(service), Vec::new());
        for entry in service.volumes_from.iter().filter(|entry| !entry.ends_with(":ro")) {
            match entry.trim_start_matches("service:").split(':').collect::<Vec<&str>>()[..] {
                ["container", name, ..] => donors.push(name),
                [other, ..] => mounts.extend(self.model.services.get(other).into_iter().flat_map(|it| self.mounts(it))),
                [] => {}
            }
        }
        let image = service.image.as_deref().map(|image| self.actual(Kind::Image, &with_tag(image)));
        let mut request = json!({
            "Image": image,
            "Labels": { SERVICE: key, WORKING_DIRECTORY: "", SPEC_LABEL: service.labels.spec.as_deref().map(unescaped) },
            "HostConfig": { "Mounts": mounts, "VolumesFrom": donors, "NetworkMode": service.network_mode },
        });
        if is_one_off {
            return request;
        }
        for port in service.ports.iter().filter(|port| port.is_object()) {
            let inside = format!("{}/{}", port["target"], port["protocol"].as_str().unwrap_or("tcp"));
            request["HostConfig"]["PortBindings"][inside] =
                json!([{ "HostIp": port["host_ip"], "HostPort": port["published"] }]);
        }
        for (network, settings) in &service.networks {
            let mut aliases = vec![json!(key), json!(service.container_name)];
            aliases.extend(settings["aliases"].as_array().into_iter().flatten().cloned());
            request["NetworkingConfig"]["EndpointsConfig"][self.store(Kind::Network, network)]["Aliases"] =
                aliases.into();
        }
        request
    }

    fn mounts(&self, service: &Service) -> Vec<Value> {
        let mount = |written: &Value| {
            // Compose 1 prints the short form.
            let short: Vec<&str> = written.as_str().map(|short| short.split(':').collect()).unwrap_or_default();
            let source = unescaped(written["source"].as_str().or(short.get(1).and(short.first().copied()))?);
            let is_read_only = short.get(2).is_some_and(|modes| modes.split(',').any(|mode| mode == "ro"));
            let options = self.model.volumes.get(&source).and_then(Option::as_ref).map(|volume| &volume.driver_opts);
            Some(json!({
                "Type": written["type"].as_str().unwrap_or("volume"),
                "Source": self.store(Kind::Volume, &source),
                "Target": written["target"].as_str().or(short.get(1).copied()).map(unescaped),
                "ReadOnly": is_read_only || written["read_only"] == true,
                "VolumeOptions": { "Subpath": written["volume"]["subpath"], "DriverConfig": { "Options": options } },
            }))
        };
        service.volumes.iter().filter_map(mount).collect()
    }

    /// The engine's name for the volume or network with this key. Any other text stays as it is.
    fn store(&self, kind: Kind, key: &str) -> String {
        let found = self.model.stores(self.project).find(|store| store.0 == kind && store.1 == key);
        found.map_or(key.into(), |(_, _, name, _)| self.actual(kind, &name))
    }

    fn actual(&self, kind: Kind, name: &str) -> String {
        let found = self.names.iter().find(|(known, wanted, _)| *known == kind && wanted == name);
        found.map_or(name, |(.., actual)| actual).into()
    }

    /// The `name` in the files of the volume that the engine has under this one.
    fn written_name(&self, actual: &str) -> Option<&str> {
        let (_, name, _) = self.names.iter().find(|(kind, _, known)| *kind == Kind::Volume && known == actual)?;
        let mut stores = self.model.stores(self.project);
        stores
            .any(|(kind, _, known, origin)| (kind, &known, origin) == (Kind::Volume, name, Origin::Written))
            .then_some(name)
    }
}

/// `compose config` doubles each `$`.
fn unescaped(text: &str) -> String {
    text.replace("$$", "$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_starts_the_services_that_it_names_and_what_they_need() {
        let text = "services: { db: {}, web: { depends_on: { db: {} } }, mail: {}, idle: { deploy: { replicas: 0 } } }";
        let model = Model::parse(text).unwrap();
        for (line, expected) in [
            ("up -d", "db mail web"),
            ("up web", "db web"),
            ("up -w mail", "mail"),
            ("up web --no-deps", "web"),
            ("up --exit-code-from db mail", "mail"),
            ("up --scale db=0 --scale=idle=1", "idle mail web"),
            ("run --rm -u db mail ping web", "mail"),
            ("run web npm ls --no-deps", "db web"),
            ("run idle", "idle"),
            ("run nothing", ""),
        ] {
            let words: Vec<String> = line.split(' ').map(String::from).collect();
            assert_eq!(Vec::from_iter(select(&words, &model).services).join(" "), expected, "{line}");
        }
    }
}
