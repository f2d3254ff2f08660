//! The compose file that makes a service the workspace's container.

use serde_json::{Value, json};

use super::model::{self, Model, ServiceModel};
use crate::common::model::dev_container::{Compose, Fields, set};
use crate::common::model::record::{Mount, Source};
use crate::host::target::Result;
use crate::host::target::docker::create::{Request, SHARED_MEMORY};
use crate::host::target::docker::hostname;
use crate::host::target::docker::image::Found;

/// A mount's fields in the engine's API, and in a compose file.
const MOUNT_OPTIONS: [(&str, &str); 5] = [
    ("/BindOptions/Propagation", "bind.propagation"),
    ("/VolumeOptions/NoCopy", "volume.nocopy"),
    ("/VolumeOptions/Subpath", "volume.subpath"),
    ("/TmpfsOptions/SizeBytes", "tmpfs.size"),
    ("/TmpfsOptions/Mode", "tmpfs.mode"),
];
const VOLUME_OPTIONS: [(&str, &str); 3] = [
    ("/VolumeOptions/DriverConfig/Name", "driver"),
    ("/VolumeOptions/DriverConfig/Options", "driver_opts"),
    ("/VolumeOptions/Labels", "labels"),
];

pub struct Overlay<'a> {
    pub request: &'a Request<'a>,
    pub compose: &'a Compose,
    pub model: &'a Model,
    pub found: &'a Found,
}

impl Overlay<'_> {
    pub fn file(&self) -> Result<Value> {
        let (request, theirs) = (self.request, self.model.service(&self.compose.service)?);
        let mut file = json!({ "services": { &self.compose.service: self.service(theirs)? } });
        for mount in request.spec.mounts.iter().filter(|mount| !self.is_the_files(mount)) {
            let (options, mut entry) = (Value::from(request.mount_options(mount)), Fields::new());
            let (kind, source) = match &mount.source {
                Source::Host(path) | Source::Engine(path) => ("bind", Some(path.display().to_string())),
                Source::Volume(name) => ("volume", Some(name.clone())),
                Source::Synced => unreachable!("a service's files are never synced"),
                Source::Memory => ("tmpfs", None),
            };
            source.into_iter().for_each(|source| set(&mut entry, "source", source));
            set(&mut entry, "type", kind);
            set(&mut entry, "target", mount.target.display().to_string());
            set(&mut entry, "read_only", mount.read_only);
            copy(&options, &MOUNT_OPTIONS, &mut entry);
            push(&mut file["services"][&self.compose.service]["volumes"], entry.into());

            let Source::Volume(name) = &mount.source else { continue };
            // Only `anonymous_volumes` are dual's to remove. The others become the project's.
            if request.settings.volumes.iter().any(|path| path == request.spec.original(&mount.target)) {
                file["volumes"][name] = json!({ "external": true, "name": name });
            } else if !self.model.has_volume(name) {
                let mut declared = Fields::new();
                copy(&options, &VOLUME_OPTIONS, &mut declared);
                if request.settings.shared.has_name(name) {
                    set(&mut declared, "name", name.as_str());
                }
                file["volumes"][name] = declared.into();
            }
        }
        for (name, port) in &self.compose.ports {
            let Ok(other) = self.model.service(name) else { continue };
            let is_published = other.0["ports"].as_array().into_iter().flatten().any(|known| known["target"] == *port);
            if !is_published && !other.has("network_mode") {
                push(&mut file["services"][name]["ports"], format!("127.0.0.1:{port}:{port}").into());
            }
        }
        Ok(file)
    }

    /// It is left as the files have it, with the options that they give it.
    fn is_the_files(&self, mount: &Mount) -> bool {
        self.request.spec.service_mounts.iter().any(|theirs| {
            let is_same_source = match (&theirs.source, &mount.source) {
                (Source::Host(written), Source::Host(real)) => written.canonicalize().is_ok_and(|path| path == *real),
                (Source::Host(written), Source::Engine(path)) => written == path,
                (written, source) => written == source,
            };
            is_same_source && (&theirs.target, theirs.read_only) == (&mount.target, mount.read_only)
        })
    }

    fn service(&self, theirs: ServiceModel<'_>) -> Result<Fields> {
        let Request { settings, account, facts, spec, .. } = self.request;
        let variables: Fields =
            settings.container_env.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        let mut service = Fields::from_iter([
            ("labels".into(), json!(self.request.container_labels()?)),
            ("environment".into(), variables.into()),
            ("volumes".into(), json!([])),
        ]);
        let asked =
            Value::from(settings.dev_container.iter().flat_map(|dev| dev.host_config.clone()).collect::<Fields>());
        copy(&asked, &[("/Privileged", "privileged"), ("/Init", "init")], &mut service);
        let of_file = |field: &str| ServiceModel(&asked).list(field);
        let selinux = facts.has_selinux.then(|| "label=disable".into());
        let lists = [
            ("cap_add", of_file("CapAdd")),
            ("security_opt", of_file("SecurityOpt").into_iter().chain(selinux).collect()),
            ("group_add", account.groups.iter().map(u32::to_string).collect()),
        ];
        // Compose refuses a list that has a value twice.
        for (key, values) in lists {
            values
                .iter()
                .filter(|value| !theirs.list(key).contains(value))
                .for_each(|value| set(&mut service, key, json!([value])));
        }

        let (entrypoint, command) = theirs.process(self.found);
        if spec.init.is_some() {
            set(&mut service, "entrypoint", self.request.entrypoint());
            set(&mut service, "command", json!([]));
            set(&mut service, "user", account.user());
            set(&mut service, "init", false);
        } else if self.compose.overrides_command {
            set(&mut service, "entrypoint", self.request.entrypoint());
            set(&mut service, "init", true);
        } else if !model::is_an_init(&format!("{entrypoint} {command}")) && !theirs.has("init") {
            // The service's own command would leave what commands orphan as zombies.
            set(&mut service, "init", true);
        }

        let has_own_network = !theirs.has("network_mode");
        let has_host_name = theirs.list("extra_hosts").iter().any(|entry| entry.starts_with("host.docker.internal"));
        let defaults = [
            ("shm_size", (!theirs.has("ipc")).then(|| json!(SHARED_MEMORY))),
            ("hostname", (has_own_network && !theirs.has("uts")).then(|| hostname().into())),
            ("userns_mode", facts.users.namespace_mode().map(Into::into)),
            ("pid", settings.shares_processes.then(|| "host".into())),
            (
                "sysctls",
                (has_own_network && self.request.wants_ipv6()).then(|| json!({ "net.ipv6.conf.lo.disable_ipv6": 0 })),
            ),
        ];
        service.extend(
            defaults
                .into_iter()
                .filter(|(key, _)| !theirs.has(key))
                .filter_map(|(key, value)| Some((key.into(), value?))),
        );
        service.extend(settings.platform.clone().map(|platform| ("platform".into(), platform.into())));
        if has_own_network && !has_host_name {
            set(&mut service, "extra_hosts", self.request.extra_hosts());
        }
        // The container gets another name, and the other services may call it by this one.
        for name in theirs.list("container_name").into_iter().filter(|_| has_own_network) {
            let networks = theirs.0["networks"]
                .as_object()
                .cloned()
                .unwrap_or(Fields::from_iter([("default".into(), Value::Null)]));
            for (network, _) in
                networks.iter().filter(|(_, known)| !ServiceModel(known).list("aliases").contains(&name))
            {
                set(&mut service, "networks", json!({ network: { "aliases": [name] } }));
            }
        }
        Ok(service)
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

fn copy(from: &Value, names: &[(&str, &str)], to: &mut Fields) {
    for (pointer, key) in names {
        from.pointer(pointer).into_iter().for_each(|value| set(to, key, value.clone()));
    }
}
