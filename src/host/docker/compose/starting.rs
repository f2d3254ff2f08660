//! Checks the services that a line would start before compose runs. The socket would refuse them too, but by then
//! compose may have replaced other services' containers.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::Compose;
use crate::host::compose::{Model, NameTable, Names, Origin, Service, config};
use crate::host::docker::owner::{SERVICE, WORKING_DIRECTORY};
use crate::host::docker::writers::Writers;
use crate::host::docker::{DockerError, Result};
use crate::host::engine::with_tag;
use crate::host::state::claims::Kind;
use crate::host::target::docker::labels::SPEC_LABEL;

/// The verbs that are checked. `start` and `restart` replace nothing, and their containers may differ from the files.
const VERBS: [&str; 4] = ["create", "run", "up", "watch"];
/// The flags of those verbs whose value could be mistaken for a service.
const WITH_VALUE: &str = "--attach --no-attach --exit-code-from --pull --entrypoint -e --env --env-from-file \
    -l --label --name -u --user -v --volume -w --workdir";

/// The services that a line starts.
#[derive(Debug, PartialEq)]
pub(super) struct Selection<'a> {
    pub services: BTreeSet<&'a str>,
    /// The line names no service, so a service with a profile starts only if that profile is on.
    pub is_all: bool,
    /// The service that `run` runs. That container has neither the service's ports nor its host names.
    one_off: Option<&'a str>,
}

impl Compose<'_> {
    pub(super) async fn check_services(&self, model: &Model, project: &str, names: &Names) -> Result<()> {
        if !VERBS.contains(&self.line.verb()) {
            return Ok(());
        }
        let is_refused = |checked: &Result<()>| matches!(checked, Err(DockerError::Refused(_)));
        self.owner.while_clearing(async || self.check_each(model, project, names).await, is_refused).await
    }

    async fn check_each(&self, model: &Model, project: &str, names: &Names) -> Result<()> {
        let (selection, writers) = (select(&self.line.rest, model), Writers::of(self.owner)?);
        let requests = CreateRequests::new(model, project, names);
        for &key in &selection.services {
            let Some(service) = model.service(key) else { continue };
            let request = requests.of(key, service, selection.one_off == Some(key));
            let checked = async {
                let mounts = request["HostConfig"]["Mounts"].as_array().into_iter().flatten();
                for actual in mounts.filter_map(|mount| mount["Source"].as_str()) {
                    if let Some(typed) = requests.written_volumes.get(actual) {
                        self.owner.refuse_empty_substitute(typed, actual).await?;
                    }
                }
                writers.check_request(&request).await
            };
            let may_be_off = selection.is_all && !service.list("profiles").is_empty();
            match checked.await {
                Err(DockerError::Refused(_)) if may_be_off && !self.is_on(key)? => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Whether one of the service's profiles is on, by a flag, a variable or `.env`.
    pub(super) fn is_on(&self, service: &str) -> Result<bool> {
        let active = self.ask(|compose| config::print(compose(None), &["config", "--services"]))?;
        Ok(active.lines().any(|line| line == service))
    }
}

/// `words` are the verb and all that follows it.
pub(super) fn select<'a>(words: &'a [String], model: &'a Model) -> Selection<'a> {
    let is_run = words[0] == "run";
    let takes_value = |flag: &str| (is_run || flag != "-w") && WITH_VALUE.split_whitespace().any(|known| known == flag);
    let is_named = |&index: &usize| model.service(&words[index]).is_some() && !takes_value(&words[index - 1]);
    let places: Vec<usize> = (1..words.len()).filter(is_named).take(if is_run { 1 } else { usize::MAX }).collect();
    // What follows the service of `run` is its command.
    let flags = if is_run { &words[..places.first().copied().unwrap_or(0)] } else { words };
    let is_all = places.is_empty() && !is_run;
    let mut pending: Vec<&str> = places.iter().map(|&index| words[index].as_str()).collect();
    let one_off = if is_run { pending.first().copied() } else { None };
    if is_all {
        pending.extend(model.services().map(|(key, _)| key));
    }
    let mut services = BTreeSet::new();
    while let Some(key) = pending.pop() {
        let Some(service) = model.service(key) else { continue };
        if services.insert(key) && !flags.iter().any(|flag| flag == "--no-deps") {
            pending.extend(service.dependencies());
        }
    }
    services.retain(|&key| {
        let mut scales = flags.iter().filter_map(|flag| flag.trim_start_matches("--scale=").split_once('='));
        match scales.rfind(|(scaled, _)| *scaled == key) {
            _ if one_off == Some(key) => true,
            Some((_, count)) => count != "0",
            None => !model.service(key).is_some_and(Service::is_scaled_to_zero),
        }
    });
    Selection { services, is_all, one_off }
}

/// Works out the requests with which compose would make a project's containers in this workspace.
struct CreateRequests<'a> {
    model: &'a Model,
    names: NameTable<'a>,
    /// The engine's name for each volume and network, by its key in the files.
    stores: HashMap<(Kind, &'a str), String>,
    /// The `name` of each volume that has one in the files, by the engine's name for the volume.
    written_volumes: HashMap<String, String>,
}

impl<'a> CreateRequests<'a> {
    fn new(model: &'a Model, project: &str, names: &'a Names) -> Self {
        let (names, mut stores, mut written_volumes) = (NameTable::new(names), HashMap::new(), HashMap::new());
        for store in model.stores(project) {
            let actual = names.actual(store.kind, &store.name);
            if store.kind == Kind::Volume && store.origin == Origin::Written {
                written_volumes.insert(actual.clone(), store.name);
            }
            stores.insert((store.kind, store.key), actual);
        }
        Self { model, names, stores, written_volumes }
    }

    /// The request for one service, with only the fields that say what the container uses.
    fn of(&self, key: &str, service: Service<'_>, is_one_off: bool) -> Value {
        let (mut mounts, mut donors) = (self.mounts(service), Vec::new());
        for entry in service.list("volumes_from").iter().filter(|entry| !entry.ends_with(":ro")) {
            match entry.trim_start_matches("service:").split(':').collect::<Vec<&str>>()[..] {
                ["container", name, ..] => donors.push(name.to_string()),
                [other, ..] if let Some(donor) = self.model.service(other) => mounts.extend(self.mounts(donor)),
                _ => {}
            }
        }
        let mut request = json!({
            "Image": service.text("image").map(|image| self.names.actual(Kind::Image, &with_tag(image))),
            "Hostname": service.text("hostname"),
            "Labels": { SERVICE: key, WORKING_DIRECTORY: "", SPEC_LABEL: service.get("labels")[SPEC_LABEL] },
            "HostConfig": { "Mounts": mounts, "VolumesFrom": donors, "NetworkMode": service.text("network_mode") },
        });
        if is_one_off {
            return request;
        }
        for port in service.ports() {
            let inside = format!("{}/{}", port["target"], port["protocol"].as_str().unwrap_or("tcp"));
            request["HostConfig"]["PortBindings"][inside] =
                json!([{ "HostIp": port["host_ip"], "HostPort": port["published"] }]);
        }
        for (network, mut aliases) in service.networks() {
            // Compose 1 does not print its default network, which is the project's own.
            let Some(name) = self.stores.get(&(Kind::Network, network)) else { continue };
            let given = &service.get("networks")[network];
            aliases.splice(0..0, [key].into_iter().chain(service.text("container_name")));
            request["NetworkingConfig"]["EndpointsConfig"][name] = json!({
                "Aliases": aliases,
                "IPAMConfig": { "IPv4Address": given["ipv4_address"], "IPv6Address": given["ipv6_address"] },
            });
        }
        request
    }

    fn mounts(&self, service: Service<'_>) -> Vec<Value> {
        let mut mounts = Vec::new();
        for mount in service.mounts().filter(|mount| !mount.source.is_empty()) {
            let options = self.model.volume(mount.source).map(|volume| &volume["driver_opts"]);
            mounts.push(json!({
                "Type": mount.kind,
                "Source": self.stores.get(&(Kind::Volume, mount.source)).map_or(mount.source, String::as_str),
                "Target": mount.target,
                "ReadOnly": mount.is_read_only,
                "VolumeOptions": { "Subpath": mount.subpath, "DriverConfig": { "Options": options } },
            }));
        }
        mounts
    }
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
