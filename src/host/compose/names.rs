//! The names that a project has on the engine, and the overlay that changes them. No I/O happens here.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::model::{Model, Service};
use super::overlay::Overlay;
use crate::host::engine::with_tag;
use crate::host::state::claims::Kind;

/// Where a name comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// The files spell it out.
    Written,
    /// It is the project's name, followed by this text.
    Derived(String),
    /// It names a volume or network that the project uses and does not make.
    External,
}

/// A volume or a network.
pub struct Store<'a> {
    pub kind: Kind,
    /// Its key in the files.
    pub key: &'a str,
    /// The name that it has on the engine without dual.
    pub name: String,
    pub origin: Origin,
    pub definition: &'a Value,
}

/// Each of a project's names: its kind, the name that it has without dual, and the name that this workspace has for it.
pub type Names = Vec<(Kind, String, String)>;

/// `Names`, arranged for looking up.
pub struct NameTable<'a>(HashMap<(Kind, &'a str), &'a str>);

impl<'a> NameTable<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self(names.iter().map(|(kind, wanted, actual)| ((*kind, wanted.as_str()), actual.as_str())).collect())
    }

    /// The workspace's name for the thing, if that differs from `wanted`.
    pub fn changed(&self, kind: Kind, wanted: &str) -> Option<String> {
        self.0.get(&(kind, wanted)).filter(|actual| **actual != wanted).map(|actual| actual.to_string())
    }

    /// The workspace's name for the thing.
    pub fn actual(&self, kind: Kind, wanted: &str) -> String {
        self.changed(kind, wanted).unwrap_or_else(|| wanted.into())
    }
}

impl Model {
    pub fn stores(&self, project: &str) -> Vec<Store<'_>> {
        let mut stores = Vec::new();
        for kind in [Kind::Volume, Kind::Network] {
            for (key, definition) in self.section(section_of(kind)) {
                let (derived, external) = (format!("{project}_{key}"), &definition["external"]);
                let (name, origin) = match definition["name"].as_str().or(external["name"].as_str()) {
                    written if *external == true || external.is_object() => {
                        (written.unwrap_or(key).into(), Origin::External)
                    }
                    Some(written) if written != derived => (written.into(), Origin::Written),
                    _ => (derived, Origin::Derived(format!("_{key}"))),
                };
                stores.push(Store { kind, key, name, origin, definition });
            }
        }
        stores
    }

    /// Every name that two workspaces could share.
    pub fn names(&self, project: &str) -> Vec<(Kind, String, Origin)> {
        let mut names: Vec<(Kind, String, Origin)> =
            self.stores(project).into_iter().map(|store| (store.kind, store.name, store.origin)).collect();
        let name = |kind: Kind, written: Option<String>, rest: String| match written {
            Some(name) => (kind, name, Origin::Written),
            None => (kind, format!("{project}{rest}"), Origin::Derived(rest)),
        };
        for (key, service) in self.services() {
            names.push(name(Kind::Container, service.text("container_name").map(String::from), format!("-{key}-1")));
            if service.is_built() {
                names.push(name(Kind::Image, service.text("image").map(with_tag), format!("-{key}:latest")));
                names.extend(service.tags().map(|tag| (Kind::Image, with_tag(tag), Origin::Written)));
            }
        }
        names
    }

    /// The overlay that gives the project these names. It is empty if `-p actual_project` is enough.
    pub fn renaming(&self, project: &str, actual_project: &str, names: &Names) -> Overlay {
        let (names, mut overlay) = (NameTable::new(names), Overlay::default());
        for store in self.stores(project) {
            let actual = names.actual(store.kind, &store.name);
            // Under another project even an unchanged name is set, because compose would derive a new one.
            if actual != store.name || project != actual_project {
                let entry = overlay.entry(section_of(store.kind), store.key);
                // Compose 1, which prints no name, takes the last file's whole definition in place of the earlier ones.
                if self.name().is_none() {
                    *entry = store.definition.clone();
                    if store.origin == Origin::External {
                        entry["external"] = true.into();
                    }
                }
                entry["name"] = actual.into();
            }
        }
        let changed_image = |name: &str| names.changed(Kind::Image, &with_tag(name));
        for (key, service) in self.services() {
            if let Some(actual) = service.text("image").and_then(changed_image) {
                overlay.service(key)["image"] = actual.into();
            }
            if service.tags().any(|tag| changed_image(tag).is_some()) {
                let tags = service.tags().map(|tag| changed_image(tag).unwrap_or(tag.into())).collect();
                overlay.service(key)["build"]["tags"] = Overlay::replacing(tags);
            }
            let written = service.text("container_name");
            let container = written.map_or_else(|| format!("{project}-{key}-1"), String::from);
            let Some(actual) = names.changed(Kind::Container, &container) else { continue };
            let mut aliases = vec![container.clone()];
            if written.is_some() {
                overlay.service(key)["container_name"] = actual.into();
                // The name may have been made from `${COMPOSE_PROJECT_NAME}`, and so may the names in its clients' settings.
                aliases.push(container.replacen(project, actual_project, 1));
                aliases.dedup();
            }
            overlay.add_aliases(key, service, &aliases);
        }
        overlay
    }
}

impl Overlay {
    /// Has the service answer to these host names on each of its networks.
    pub fn add_aliases(&mut self, key: &str, service: Service<'_>, aliases: &[String]) {
        for (network, known) in service.networks() {
            // Compose refuses a list that has a value twice.
            let new: Vec<&String> = aliases.iter().filter(|alias| !known.contains(&alias.as_str())).collect();
            self.service(key)["networks"][network]["aliases"] = json!(new);
        }
    }
}

fn section_of(kind: Kind) -> &'static str {
    if kind == Kind::Volume { "volumes" } else { "networks" }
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

    fn renaming(suffix: &str) -> Overlay {
        let model = Model::parse(PRINTED).unwrap();
        let actual = |(kind, name, origin): (Kind, String, Origin)| match origin {
            Origin::Written => (kind, name.clone(), format!("{name}{suffix}")),
            Origin::Derived(rest) => (kind, name, format!("shop{suffix}{rest}")),
            Origin::External => (kind, name.clone(), name),
        };
        model.renaming("shop", &format!("shop{suffix}"), &model.names("shop").into_iter().map(actual).collect())
    }

    #[test]
    fn a_workspace_that_has_the_plain_names_needs_no_file() {
        assert!(renaming("").is_empty());
    }

    #[test]
    fn compose_1_gets_each_whole_definition_again() {
        let model =
            Model::parse("volumes: { a: { driver_opts: { o: bind } }, b: { external: { name: old } } }").unwrap();
        let file: Value = serde_json::from_str(&model.renaming("shop", "shop-b", &Vec::new()).to_string()).unwrap();
        let (a, b) =
            (json!({ "driver_opts": { "o": "bind" }, "name": "shop_a" }), json!({ "external": true, "name": "old" }));
        assert_eq!(file["volumes"], json!({ "a": a, "b": b }));
    }

    #[test]
    fn all_but_what_is_external_or_pulled_gets_another_name() {
        let file: Value = serde_json::from_str(&renaming("-b").to_string().replace("!override", "")).unwrap();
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
