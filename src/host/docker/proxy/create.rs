//! Requests that make a container, a volume or a network, or join two of them.

use serde_json::{Value, json};

use super::request::ClientRequest;
use super::{Action, Proxy, Reviewed, Starting};
use crate::common::model::report::Failure;
use crate::host::docker::names::Use;
use crate::host::docker::owner::{OWNER, PROJECT, WORKING_DIRECTORY};
use crate::host::docker::take;
use crate::host::docker::writers::{Container, Writers};
use crate::host::policy::api::{field, field_mut};
use crate::host::state::claims::{self, Kind};
use crate::host::state::lock::Mode;

/// The object in a field. It is added if the field has none.
pub(super) fn object<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
    let known =
        parent.as_object().and_then(|fields| fields.keys().rfind(|known| known.eq_ignore_ascii_case(name)).cloned());
    let value = &mut parent[known.as_deref().unwrap_or(name)];
    if !value.is_object() {
        *value = json!({});
    }
    value
}

pub(super) fn items<'a>(parent: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    field_mut(parent, name).and_then(Value::as_array_mut).into_iter().flatten()
}

fn add_alias(endpoint: &mut Value, alias: &str) {
    let mut aliases: Vec<Value> = field(endpoint, "Aliases").as_array().cloned().unwrap_or_default();
    aliases.push(alias.into());
    endpoint["Aliases"] = aliases.into();
}

impl Proxy {
    pub(super) async fn create_container(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let mut body = request.json()?;
        if let Some(config) = field_mut(&mut body, "HostConfig") {
            self.translate_mounts(config);
        }
        if !self.is_own {
            request.set_json(&body);
            return Ok(Action::Forward);
        }
        let labels = field(&body, "Labels");
        let project = labels[WORKING_DIRECTORY].as_str().and(labels[PROJECT].as_str()).map(String::from);
        // Compose uses the engine's names already, except for a name from `compose run --name`.
        let is_named_by_hand = project.is_none() || labels["com.docker.compose.oneoff"] == "True";
        match &project {
            Some(project) => {
                self.check_project(project, request).await?;
                self.check_volumes_from_compose(&body, request).await?;
            }
            None => {
                self.copy_mounted_volumes(&body).await?;
                self.resolve_stores(&mut body).await?;
            }
        }
        self.resolve_containers(object(&mut body, "HostConfig")).await?;
        object(&mut body, "Labels")[OWNER] = json!(self.owner.label());
        self.name_the_host(&mut body, project.as_deref()).await?;
        self.release_ports(&mut body).await?;

        // Podman's own API has the name in the body, and Docker's has it in the query.
        let in_body = if request.target.is_libpod() { field(&body, "name").as_str().map(String::from) } else { None };
        let in_query = request.target.values("name").into_iter().next();
        let wanted = if is_named_by_hand { in_body.clone().or(in_query) } else { None };
        let mut named = body.clone();
        named["Name"] = json!(wanted);
        Writers::of(&self.owner)?.check_request(&named).await?;
        let _socket = self.guard_sockets(&mut body, request.target.is_libpod()).await?;
        let send = async |name: &str| {
            let (mut target, mut body) = (request.target.clone(), body.clone());
            if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != name) {
                match field_mut(&mut body, "name") {
                    Some(field) if in_body.is_some() => *field = name.into(),
                    _ => target.set("name", [name.into()]),
                }
                keep_host_name(&mut body, wanted.trim_start_matches('/'));
            }
            Ok(self.owner.api.ask("POST", &target.to_string(), Some(&body)).await?)
        };
        self.make(Kind::Container, wanted.as_deref().unwrap_or_default(), send).await.map(Action::Answer)
    }

    pub(super) async fn create_named(&self, kind: Kind, request: &mut ClientRequest) -> Reviewed<Action> {
        let mut body = request.json()?;
        object(&mut body, "Labels")[OWNER] = json!(self.owner.label());
        let is_from_compose = self.keeps_names || field(&body, "Labels")[PROJECT].is_string();
        if is_from_compose
            && kind == Kind::Volume
            && let Some(actual) = field(&body, "Name").as_str()
        {
            let typed = actual.strip_suffix(&self.owner.suffix()).unwrap_or(actual);
            self.owner.refuse_empty_substitute(typed, actual).await?;
            self.copy_projects_volumes(&body).await?;
        } else if kind == Kind::Volume {
            self.copy_created_volume(&body).await?;
        }
        let wanted = if is_from_compose { "" } else { field(&body, "Name").as_str().unwrap_or_default() };
        let send = async |name: &str| {
            let mut body = body.clone();
            if name != wanted
                && let Some(field) = field_mut(&mut body, "Name")
            {
                *field = name.into();
            }
            Ok(self.owner.api.ask("POST", &request.target.to_string(), Some(&body)).await?)
        };
        self.make(kind, wanted, send).await.map(Action::Answer)
    }

    /// Resolves the name and sends the request under one lock, so that no other workspace takes the name in between. An
    /// older engine would then make two networks of one name, and every engine would give both the same volume.
    async fn make<T>(&self, kind: Kind, wanted: &str, send: impl AsyncFn(&str) -> Reviewed<T>) -> Reviewed<T> {
        let _lock = match wanted {
            "" => None,
            _ => Some(take(claims::name_lock(&self.owner.home, wanted)?, Mode::Exclusive).await?),
        };
        send(&self.owner.resolve(kind, wanted, Use::Make).await?).await
    }

    /// Makes a volume that `-v` names, because the engine would make it without the workspace's label. If the engine
    /// refuses, it tries again with the container and reports the cause then.
    async fn make_volume(&self, wanted: &str, driver: &Value) -> Reviewed<String> {
        let owner = &self.owner;
        let send = async |name: &str| {
            if owner.inspect(Kind::Volume, name).await?.is_none() {
                owner.refuse_empty_substitute(wanted, name).await?;
                let volume = json!({ "Name": name, "Driver": driver, "Labels": { OWNER: owner.label() } });
                owner.api.ask("POST", "/volumes/create", Some(&volume)).await?;
            }
            Ok(name.into())
        };
        self.make(Kind::Volume, wanted, send).await
    }

    pub(super) async fn connect(&self, request: &mut ClientRequest, joins: bool) -> Reviewed<Action> {
        let mut body = request.json()?;
        if let Some(Value::String(name)) = field_mut(&mut body, "Container") {
            *name = self.owner.refer(Kind::Container, name).await?;
        }
        let container = field(&body, "Container").as_str().unwrap_or_default().to_string();
        let gets_host_names = joins && !self.keeps_names && request.target.segments[1] != "bridge";
        if gets_host_names && let Some(found) = self.owner.inspect(Kind::Container, &container).await? {
            let wanted = self.owner.wanted(Kind::Container, &found.name, &self.owner.claims()?);
            if wanted != found.name {
                add_alias(object(&mut body, "EndpointConfig"), &wanted);
            }
            let endpoints = json!({ &request.target.segments[1]: field(&body, "EndpointConfig") });
            let joining = json!({ "Name": found.name, "NetworkingConfig": { "EndpointsConfig": endpoints } });
            Writers::of_holder(&self.owner, &found)?.check_request(&joining).await?;
        }
        request.set_json(&body);
        Ok(Action::Start(Starting { container, ..Starting::default() }))
    }

    /// Refuses a container in another workspace's project, because compose replaces a project's containers without asking.
    async fn check_project(&self, project: &str, request: &ClientRequest) -> Reviewed<()> {
        let (owner, claims) = (&self.owner, self.owner.claims()?);
        if owner.own_claim(Kind::Project, project, &claims).is_some_and(|claim| claim.actual == project) {
            return Ok(());
        }
        let holders = owner
            .project_containers(project)
            .await?
            .into_iter()
            .filter_map(|found| owner.holder(Kind::Container, &found.labels, &claims));
        let claimed = owner.other_claim(Kind::Project, project, &claims).map(|claim| owner.with_claim(claim));
        let Some(other) = claimed.into_iter().chain(holders).find(|holder| !holder.is_me()) else { return Ok(()) };
        let failure = Failure::new(format!("blocked: the compose project `{project}` belongs to {other}"))
            .hint("call `docker compose` by that name, from PATH, and this workspace gets a project of its own");
        Err(self.block(&self.as_call(request), None, "another workspace's compose project".into(), failure))
    }

    /// Refuses a sibling's volume. A compose that dual did not start uses the names in its files, and so may ask for one.
    async fn check_volumes_from_compose(&self, body: &Value, request: &ClientRequest) -> Reviewed<()> {
        if self.keeps_names {
            return Ok(());
        }
        let (owner, claims) = (&self.owner, self.owner.claims()?);
        for name in Container(body).mounts().into_iter().map(|mount| mount.source) {
            if name.starts_with('/') || owner.may_borrow(Kind::Volume, &name, &claims) {
                continue;
            }
            let Some(volume) = owner.inspect(Kind::Volume, &name).await? else { continue };
            if let Some(other) = owner.holder(Kind::Volume, &volume.labels, &claims)
                && volume.labels[PROJECT].is_string()
                && owner.has_sibling(&other)
            {
                let failure = Failure::new(format!("blocked: the volume `{name}` belongs to {other}"))
                    .hint("call `docker compose` by that name, from PATH, and this workspace gets a volume of its own");
                return Err(self.block(&self.as_call(request), None, "another workspace's volume".into(), failure));
            }
        }
        Ok(())
    }

    /// Puts the engine's names for the volumes and the networks in a request for a container.
    async fn resolve_stores(&self, body: &mut Value) -> Reviewed<()> {
        let owner = &self.owner;
        let endpoints = field_mut(body, "NetworkingConfig")
            .and_then(|config| field_mut(config, "EndpointsConfig")?.as_object_mut());
        if let Some(endpoints) = endpoints {
            for (network, endpoint) in std::mem::take(endpoints) {
                endpoints.insert(owner.resolve(Kind::Network, &network, Use::Refer).await?, endpoint);
            }
        }
        let config = object(body, "HostConfig");
        let mode =
            field_mut(config, "NetworkMode").filter(|mode| !mode.as_str().is_some_and(|mode| mode.contains(':')));
        self.resolve_field(mode, Kind::Network, Use::Refer).await?;
        for mount in items(config, "Mounts").filter(|mount| field(mount, "Type") == "volume") {
            let typed = field(mount, "Source").as_str().unwrap_or_default().to_string();
            self.resolve_field(field_mut(mount, "Source"), Kind::Volume, Use::Make).await?;
            if let Some(actual) = field(mount, "Source").as_str().filter(|name| !name.is_empty()) {
                owner.refuse_empty_substitute(&typed, actual).await?;
                object(object(mount, "VolumeOptions"), "Labels")[OWNER] = json!(owner.label());
            }
        }
        let driver = field(config, "VolumeDriver").clone();
        for bind in items(config, "Binds") {
            let Some((name, rest)) =
                bind.as_str().and_then(|bind| bind.split_once(':')).filter(|(name, _)| !name.contains('/'))
            else {
                continue;
            };
            *bind = format!("{}:{rest}", self.make_volume(name, &driver).await?).into();
        }
        Ok(())
    }

    /// Puts in the engine's names for the containers that a new container links to, or shares a namespace or mounts with.
    async fn resolve_containers(&self, config: &mut Value) -> Reviewed<()> {
        let resolve =
            async |name: &str| self.owner.refer(Kind::Container, name).await.map_err(super::Refusal::of_create);
        for name in ["NetworkMode", "PidMode", "IpcMode"] {
            if let Some(Value::String(mode)) = field_mut(config, name)
                && let Some(container) = mode.strip_prefix("container:")
            {
                *mode = format!("container:{}", resolve(container).await?);
            }
        }
        for name in ["Links", "VolumesFrom"] {
            for item in items(config, name) {
                let Some(text) = item.as_str() else { continue };
                let (container, rest) =
                    text.split_once(':').unwrap_or((text, if name == "Links" { text } else { "rw" }));
                let actual = resolve(container).await?;
                if actual != container {
                    *item = format!("{actual}:{rest}").into();
                }
            }
        }
        Ok(())
    }
}

/// On its networks, a container that was given another name still answers to the one that was asked for.
fn keep_host_name(body: &mut Value, wanted: &str) {
    let mode = field(field(body, "HostConfig"), "NetworkMode").as_str().unwrap_or_default().to_string();
    if ["", "default", "bridge", "host", "none"].contains(&mode.as_str()) || mode.contains(':') {
        return;
    }
    let endpoints = object(object(body, "NetworkingConfig"), "EndpointsConfig");
    object(endpoints, &mode);
    let others = endpoints
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(network, endpoint)| *network != "bridge" && endpoint.is_object());
    for (_, endpoint) in others {
        add_alias(endpoint, wanted);
    }
}
