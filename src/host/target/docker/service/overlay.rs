//! The overlay that makes a compose service the workspace's container.

use serde_json::{Value, json};

use super::process::Process;
use crate::common::model::dev_container::{Compose, Fields, set};
use crate::common::model::mount::{Mount, Source};
use crate::common::model::remote_user::{HANDED_OVER, RemoteUser};
use crate::common::model::settings::shell_command;
use crate::host::compose::{Model, Overlay, Service, strings};
use crate::host::target::Result;
use crate::host::target::docker::create::NewContainer;
use crate::host::target::docker::image::ImageDetails;
use crate::host::target::docker::{hostname, limits};

/// A mount's fields in the engine's API, and in a compose file.
const MOUNT_OPTIONS: [(&str, &str); 5] = [
    ("/BindOptions/Propagation", "bind.propagation"),
    ("/VolumeOptions/NoCopy", "volume.nocopy"),
    ("/VolumeOptions/Subpath", "volume.subpath"),
    ("/TmpfsOptions/SizeBytes", "tmpfs.size"),
    ("/TmpfsOptions/Mode", "tmpfs.mode"),
];
/// The same for the fields that a compose file has in a volume's definition.
const VOLUME_OPTIONS: [(&str, &str); 3] = [
    ("/VolumeOptions/DriverConfig/Name", "driver"),
    ("/VolumeOptions/DriverConfig/Options", "driver_opts"),
    ("/VolumeOptions/Labels", "labels"),
];

pub struct ServiceOverlay<'a> {
    pub request: &'a NewContainer<'a>,
    pub compose: &'a Compose,
    pub model: &'a Model,
    /// The service as the project's own files have it.
    pub written: Service<'a>,
    pub image: &'a ImageDetails,
}

impl ServiceOverlay<'_> {
    pub fn build(&self) -> Result<Overlay> {
        let (mut overlay, key) = (Overlay::default(), &self.compose.service);
        *overlay.service(key) = self.service()?.into();
        // dual renames the container, and the other services may call it by the name in the files.
        if let Some(name) = self.written.text("container_name") {
            overlay.add_aliases(key, self.written, &[name.into()]);
        }
        for mount in self.request.spec.mounts.iter().filter(|mount| !self.is_in_the_files(mount)) {
            self.add_mount(&mut overlay, mount);
        }
        for (name, port) in &self.compose.ports {
            let Some(other) = self.model.service(name) else { continue };
            if !other.has("network_mode") && other.ports().all(|known| known["target"] != *port) {
                push(&mut overlay.service(name)["ports"], format!("127.0.0.1:{port}:{port}").into());
            }
        }
        Ok(overlay)
    }

    /// Such a mount is left as the project's files have it, with the options that they give it.
    fn is_in_the_files(&self, mount: &Mount) -> bool {
        self.request.spec.backend.service_mounts().iter().any(|theirs| {
            let is_same_source = match (&theirs.source, &mount.source) {
                (Source::Host(written), Source::Host(real)) => written.canonicalize().is_ok_and(|path| path == *real),
                (Source::Host(written), Source::Engine(path)) => written == path,
                (written, source) => written == source,
            };
            is_same_source && (&theirs.target, theirs.read_only) == (&mount.target, mount.read_only)
        })
    }

    fn add_mount(&self, overlay: &mut Overlay, mount: &Mount) {
        let NewContainer { settings, spec, .. } = self.request;
        let (options, mut entry) = (Value::from(self.request.mount_options(mount)), Fields::new());
        let (kind, source) = match &mount.source {
            Source::Host(path) | Source::Engine(path) => ("bind", Some(path.display().to_string())),
            Source::Volume(name) => ("volume", Some(name.clone())),
            Source::Synced => unreachable!("a service's files are never synced"),
            Source::Memory => ("tmpfs", None),
        };
        if let Some(source) = source {
            set(&mut entry, "source", source);
        }
        set(&mut entry, "type", kind);
        set(&mut entry, "target", mount.target.display().to_string());
        set(&mut entry, "read_only", mount.read_only);
        copy(&options, &MOUNT_OPTIONS, &mut entry);
        push(&mut overlay.service(&self.compose.service)["volumes"], entry.into());

        let Source::Volume(name) = &mount.source else { return };
        // dual makes and removes only the volumes of `anonymous_volumes`. The others become the project's.
        if settings.volumes.iter().any(|path| path == spec.original(&mount.target)) {
            *overlay.entry("volumes", name) = json!({ "external": true, "name": name });
        } else if self.model.volume(name).is_none() {
            let mut definition = Fields::new();
            copy(&options, &VOLUME_OPTIONS, &mut definition);
            if settings.shared.has_name(name) {
                set(&mut definition, "name", name.as_str());
            }
            *overlay.entry("volumes", name) = definition.into();
        }
    }

    fn service(&self) -> Result<Fields> {
        let variables = self.request.settings.container_env.iter().map(|(name, value)| (name.clone(), json!(value)));
        let mut service = Fields::from_iter([
            ("labels".into(), json!(self.request.container_labels()?)),
            ("environment".into(), Fields::from_iter(variables).into()),
            ("volumes".into(), json!([])),
        ]);
        self.add_privileges(&mut service);
        self.add_process(&mut service);
        if self.request.spec.has_own_process() {
            self.add_user(&mut service);
        }
        self.add_defaults(&mut service);
        Ok(service)
    }

    /// Adds what devcontainer.json and its features ask for, and what the caller needs to reach the host's files.
    fn add_privileges(&self, service: &mut Fields) {
        let NewContainer { settings, facts, .. } = self.request;
        let asked = settings.dev_container.as_ref().map_or(Value::Null, |dev| dev.host_config.clone().into());
        copy(&asked, &[("/Privileged", "privileged"), ("/Init", "init")], service);
        let list = |field: &str| -> Vec<String> { strings(&asked[field]).map(String::from).collect() };
        let mut security_options = list("SecurityOpt");
        if facts.has_selinux {
            security_options.push("label=disable".into());
        }
        let mut capabilities = list("CapAdd");
        // Podman would give the capability to the service's own command too, whatever its user.
        if self.request.wants_redirector() && !facts.is_podman && self.written.text("network_mode") != Some("host") {
            capabilities.push("NET_ADMIN".into());
        }
        let groups = self.request.groups();
        for (key, values) in [("cap_add", capabilities), ("security_opt", security_options), ("group_add", groups)] {
            // Compose refuses a list that has a value twice.
            for value in values.iter().filter(|value| !self.written.list(key).contains(value)) {
                set(service, key, json!([value]));
            }
        }
    }

    fn add_process(&self, service: &mut Fields) {
        if self.request.spec.init.is_some() {
            set(service, "entrypoint", self.request.entrypoint());
            set(service, "command", json!([]));
            set(service, "user", self.request.account.user());
            set(service, "init", false);
        } else if self.compose.overrides_command {
            set(service, "entrypoint", self.request.entrypoint());
            set(service, "init", true);
        } else if !Process::of(self.written, self.image).is_an_init() && !self.written.has("init") {
            // The service's own program would not reap the processes that commands leave behind.
            set(service, "init", true);
        }
    }

    /// Says who the service's own command runs as. If that is the remote user, the command gets the caller's uid too, and
    /// waits until that user's files have the new uid.
    fn add_user(&self, service: &mut Fields) {
        let NewContainer { settings, spec, account, .. } = self.request;
        if let Some(user) = settings.dev_container.as_ref().and_then(|dev| dev.container_user.as_deref()) {
            set(service, "user", user);
        }
        let Some(user @ RemoteUser { runs_container: true, .. }) = &spec.remote_user else { return };
        if user.is_root() {
            return;
        }
        set(service, "user", account.user());
        let is_home = |entry: &String| entry.starts_with("HOME=");
        if let Some(home) = &user.home
            && service["environment"].get("HOME").is_none()
            && !self.written.list("environment").iter().any(is_home)
        {
            set(service, "environment.HOME", home.display().to_string());
        }
        let own = match self.written.text("entrypoint") {
            Some(line) => shlex::split(line).unwrap_or_default(),
            None if self.written.has("entrypoint") => self.written.list("entrypoint"),
            None => self.image.entrypoint.clone(),
        };
        let wait = shell_command(&format!("until [ -e {HANDED_OVER} ]; do sleep 0.1; done; exec \"$@\""));
        // The image of a snapshot has the entrypoint that waits already.
        let entrypoint = if own.starts_with(&wait) { own } else { [wait, vec!["sh".into()], own].concat() };
        service.insert("entrypoint".into(), entrypoint.into());
        // A service that has an entrypoint does not get the image's command.
        if !self.written.has("entrypoint") && !self.written.has("command") {
            set(service, "command", self.image.command.clone());
        }
    }

    /// Adds what a container of dual's own has too, where the project's files do not say otherwise.
    fn add_defaults(&self, service: &mut Fields) {
        let (NewContainer { settings, facts, .. }, written) = (self.request, self.written);
        let mut set_default = |key: &str, value: Value| {
            if !written.has(key) {
                service.insert(key.into(), value);
            }
        };
        let has_own_network = !written.has("network_mode");
        if !written.has("ipc") {
            set_default("shm_size", limits::shared_memory(settings.limits).into());
        }
        if has_own_network && !written.has("uts") {
            set_default("hostname", hostname().into());
        }
        if let Some(mode) = facts.users.namespace_mode() {
            set_default("userns_mode", mode.into());
        }
        if self.request.has_engines_pids() {
            set_default("pid", "host".into());
        }
        if has_own_network && self.request.wants_ipv6() {
            set_default("sysctls", json!({ "net.ipv6.conf.lo.disable_ipv6": 0 }));
        }
        if let Some(platform) = &settings.platform {
            set(service, "platform", platform.as_str());
        }
        let names_the_host = written.list("extra_hosts").iter().any(|entry| entry.starts_with("host.docker.internal"));
        if has_own_network && !names_the_host {
            set(service, "extra_hosts", self.request.extra_hosts());
        }
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

/// `names` has a JSON pointer into `from`, and a path in `to`, for each field.
fn copy(from: &Value, names: &[(&str, &str)], to: &mut Fields) {
    for (pointer, key) in names {
        if let Some(value) = from.pointer(pointer) {
            set(to, key, value.clone());
        }
    }
}
