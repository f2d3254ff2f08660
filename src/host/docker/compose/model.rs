//! The names in a project that compose does not derive from the project's own, and the file that replaces
//! them. No I/O happens here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::host::engine::with_tag;
use crate::host::state::claims::Kind;

/// What `compose config` prints.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Model {
    /// Compose 1 does not say.
    pub name: Option<String>,
    pub services: BTreeMap<String, Service>,
    pub volumes: BTreeMap<String, Option<Store>>,
    networks: BTreeMap<String, Option<Store>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub container_name: Option<String>,
    pub image: Option<String>,
    build: Value,
    pub network_mode: Option<String>,
    pub networks: BTreeMap<String, Value>,
    pub volumes: Vec<Value>,
    pub volumes_from: Vec<String>,
    pub ports: Vec<Value>,
    pub labels: Labels,
    pub depends_on: Value,
    pub profiles: Vec<String>,
    pub scale: Value,
    pub deploy: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    /// The service is the workspace's container.
    #[serde(rename = "dual.shape")]
    pub spec: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Store {
    name: Option<String>,
    external: Value,
    pub driver_opts: Value,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Written,
    /// It is the project's name, and then this.
    Derived(String),
    External,
}

/// The engine's name for each of the project's.
pub type Names = Vec<(Kind, String, String)>;

impl Model {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_saphyr::from_str(text).map_err(|error| error.to_string())
    }

    /// Each volume and network, with its key in the files and its name.
    pub fn stores(&self, project: &str) -> impl Iterator<Item = (Kind, &String, String, Origin)> {
        let all = [(Kind::Volume, &self.volumes), (Kind::Network, &self.networks)];
        all.into_iter().flat_map(|(kind, stores)| stores.iter().map(move |entry| (kind, entry))).map(
            move |(kind, (key, store))| {
                let (derived, store) = (format!("{project}_{key}"), store.as_ref());
                let is_external = store.is_some_and(|store| store.external == true || store.external.is_object());
                let written = store.and_then(|store| store.name.as_deref().or(store.external["name"].as_str()));
                match written.filter(|name| is_external || *name != derived) {
                    _ if is_external => (kind, key, written.unwrap_or(key).into(), Origin::External),
                    Some(name) => (kind, key, name.into(), Origin::Written),
                    None => (kind, key, derived, Origin::Derived(format!("_{key}"))),
                }
            },
        )
    }

    /// Every name that two workspaces could share.
    pub fn names(&self, project: &str) -> Vec<(Kind, String, Origin)> {
        let mut names: Vec<(Kind, String, Origin)> =
            self.stores(project).map(|(kind, _, name, origin)| (kind, name, origin)).collect();
        for (key, service) in &self.services {
            let name = |kind: Kind, written: Option<String>, rest: String| match written {
                Some(name) => (kind, name, Origin::Written),
                None => (kind, format!("{project}{rest}"), Origin::Derived(rest)),
            };
            names.push(name(Kind::Container, service.container_name.clone(), format!("-{key}-1")));
            if !service.build.is_null() {
                names.push(name(Kind::Image, service.image.as_deref().map(with_tag), format!("-{key}:latest")));
                names.extend(service.tags().map(|tag| (Kind::Image, with_tag(tag), Origin::Written)));
            }
        }
        names
    }

    /// A compose file that gives the project these names. `None` if it needs none.
    pub fn replacement(&self, [project, actual_project]: [&str; 2], names: &Names) -> Option<String> {
        let changed = |kind: Kind, name: &str| {
            let (.., actual) = names.iter().find(|(known, wanted, _)| *known == kind && wanted == name)?;
            (actual != name).then(|| actual.clone())
        };
        let mut file = Value::Null;
        for (kind, key, name, _) in self.stores(project) {
            // Also one that looks derived, as the file may have spelled it out.
            if let Some(actual) = changed(kind, &name).or((project != actual_project).then_some(name)) {
                file[if kind == Kind::Volume { "volumes" } else { "networks" }][key]["name"] = actual.into();
            }
        }
        for (key, service) in &self.services {
            let mut own = Map::new();
            let image = |name: &str| changed(Kind::Image, &with_tag(name));
            own.extend(service.image.as_deref().and_then(image).map(|actual| ("image".into(), actual.into())));
            if service.tags().any(|tag| image(tag).is_some()) {
                let tags: Vec<String> = service.tags().map(|tag| image(tag).unwrap_or(tag.into())).collect();
                own.insert("build".into(), json!({ "tags": tags }));
            }
            let name = service.container_name.clone().unwrap_or_else(|| format!("{project}-{key}-1"));
            if let Some(actual) = changed(Kind::Container, &name) {
                own.extend(service.container_name.is_some().then(|| ("container_name".into(), actual.into())));
                // The name may have been made from `${COMPOSE_PROJECT_NAME}`, as may what calls it.
                let aliases = [name.clone(), name.replacen(project, actual_project, 1)];
                let aliases =
                    &aliases[..if service.container_name.is_some() && aliases[0] != aliases[1] { 2 } else { 1 }];
                own.extend(service.aliases(aliases).map(|networks| ("networks".into(), networks)));
            }
            if !own.is_empty() {
                file["services"][key] = own.into();
            }
        }
        // JSON is YAML, but a list is added to unless it has this tag.
        (!file.is_null()).then(|| file.to_string().replace("{\"tags\":[", "{\"tags\": !override ["))
    }
}

impl Service {
    fn tags(&self) -> impl Iterator<Item = &str> {
        self.build["tags"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Its `networks`, with those of these aliases that each lacks.
    fn aliases(&self, aliases: &[String]) -> Option<Value> {
        let default = BTreeMap::from([("default".into(), Value::Null)]);
        let networks = if self.networks.is_empty() { &default } else { &self.networks };
        let lacking = |settings: &Value| -> Vec<&String> {
            aliases
                .iter()
                .filter(|alias| !settings["aliases"].as_array().is_some_and(|known| known.contains(&json!(alias))))
                .collect()
        };
        let each =
            networks.iter().map(|(network, settings)| (network.clone(), json!({ "aliases": lacking(settings) })));
        self.network_mode.is_none().then(|| Value::Object(each.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = "name: shop
services:
  db: { container_name: db, image: postgres, networks: { back: { aliases: [pg] } }, environment: { A: no } }
  app: { image: shop/app, build: { context: ., tags: ['shop/app:dev'] }, network_mode: host }
  worker: { image: 'shop/app:latest', network_mode: none }
volumes: { data: { name: shop_data }, pg: { name: pgdata }, cache: { name: cache, external: true }, old: }
networks: { back: { name: backend } }";

    fn replacement(suffix: &str) -> Option<String> {
        let model = Model::parse(PRINTED).unwrap();
        let actual = |(kind, name, origin): (Kind, String, Origin)| match origin {
            Origin::Written => (kind, name.clone(), format!("{name}{suffix}")),
            Origin::Derived(rest) => (kind, name, format!("shop{suffix}{rest}")),
            Origin::External => (kind, name.clone(), name),
        };
        model.replacement(["shop", &format!("shop{suffix}")], &model.names("shop").into_iter().map(actual).collect())
    }

    #[test]
    fn a_workspace_that_has_the_plain_names_needs_no_file() {
        assert_eq!(replacement(""), None);
    }

    #[test]
    fn all_but_what_is_external_or_pulled_gets_another_name() {
        let file: Value = serde_json::from_str(&replacement("-b").unwrap().replace("!override", "")).unwrap();
        let services = json!({
            "app": { "image": "shop/app:latest-b", "build": { "tags": ["shop/app:dev-b"] } },
            "db": { "container_name": "db-b", "networks": { "back": { "aliases": ["db"] } } },
            "worker": { "image": "shop/app:latest-b" },
        });
        assert_eq!((&file["services"], &file["networks"]), (&services, &json!({ "back": { "name": "backend-b" } })));
        let volumes = ["data", "pg", "cache", "old"].map(|key| file["volumes"][key]["name"].as_str().unwrap());
        assert_eq!(volumes, ["shop-b_data", "pgdata-b", "cache", "shop-b_old"]);
    }
}
