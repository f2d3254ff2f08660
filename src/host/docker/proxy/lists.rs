//! Requests that take `filters`: lists, events and prunes.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::request::{ClientRequest, malformed};
use super::{Action, Proxy, Reviewed};
use crate::common::model::logs::OrLog;
use crate::host::docker::names::Use;
use crate::host::docker::owner::{Found, Holder, OWNER, PROJECT, entries};
use crate::host::engine::{Reply, with_tag};
use crate::host::policy::socket::Client;
use crate::host::state::claims::{Claim, Kind};

const NAMING: [(&str, Kind); 6] = [
    ("container", Kind::Container),
    ("network", Kind::Network),
    ("volume", Kind::Volume),
    ("ancestor", Kind::Image),
    ("image", Kind::Image),
    ("reference", Kind::Image),
];

type Filters = BTreeMap<String, Vec<String>>;

/// Each filter's values come as a list, or as the keys of an object.
fn filters(request: &ClientRequest) -> Reviewed<Filters> {
    let text = request.target.values("filters").into_iter().next().filter(|text| !text.is_empty());
    let all: Option<BTreeMap<String, Value>> =
        serde_json::from_str(text.as_deref().unwrap_or("{}")).map_err(malformed)?;
    let words = |values: Value| match values {
        Value::Object(values) => Ok(values.into_iter().map(|(word, _)| word).collect()),
        values => serde_json::from_value(values).map_err(malformed),
    };
    all.into_iter().flatten().map(|(name, values)| Ok((name, words(values)?))).collect()
}

fn set_filters(request: &mut ClientRequest, filters: &Filters) {
    request.target.set("filters", [json!(filters).to_string()]);
}

/// The filters that pick things by name or by label, and so mean this workspace's things.
pub struct Selection {
    patterns: Vec<String>,
    labels: Vec<String>,
    /// Another filter names a thing, as `network=back` does.
    names_a_thing: bool,
}

impl Selection {
    fn has_names(&self) -> bool {
        self.names_a_thing || !self.patterns.is_empty()
    }

    /// Whether the client asks for that other workspace's things: by its suffix, its directory, or dual's own label.
    fn asks_for(&self, holder: &Holder) -> bool {
        let names_it = |label: &String| {
            let (key, value) = label.split_once('=').unwrap_or((label, ""));
            key == OWNER
                || holder.is_named_in(value)
                || matches!(holder, Holder::Other(root, _) if root == Path::new(value))
        };
        self.patterns.iter().any(|pattern| holder.is_named_in(pattern)) || self.labels.iter().any(names_it)
    }
}

impl Proxy {
    /// Adds the workspace's label to a prune's filters. The engine prunes only what has every label in them.
    pub(super) fn limit_prune(&self, kind: &str, request: &mut ClientRequest) -> Reviewed<Action> {
        if kind == "build" {
            // The build cache has no owner.
            return Ok(Action::Answer(Reply {
                status: 200,
                body: json!({ "CachesDeleted": [], "SpaceReclaimed": 0 }),
            }));
        }
        let mut filters = filters(request)?;
        filters.entry("label".into()).or_default().push(format!("{OWNER}={}", self.owner.label().display()));
        set_filters(request, &filters);
        // Filters in a form would win over those in the query.
        request.remove_header("content-type", "form");
        Ok(Action::Forward)
    }

    pub(super) async fn events(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let selection = self.select(Kind::Container, request).await?;
        let shows_all = selection.labels.is_empty() && self.client != Client::Stack;
        Ok(if shows_all { Action::Forward } else { Action::Events(selection, Default::default()) })
    }

    /// An event has the labels of its container among its attributes.
    pub(super) fn shows_event(&self, selection: &Selection, event: &Value) -> bool {
        let Some(claims) = self.owner.claims().or_log("read the workspaces' names") else { return false };
        let holder = self.owner.holder(Kind::Container, &event["Actor"]["Attributes"], &claims);
        holder.is_none_or(|holder| self.shows(selection, &holder))
    }

    fn shows(&self, selection: &Selection, holder: &Holder) -> bool {
        selection.asks_for(holder) || !self.owner.has_sibling(holder)
    }

    /// Puts the engine's names in the request's filters.
    async fn select(&self, kind: Kind, request: &mut ClientRequest) -> Reviewed<Selection> {
        let (owner, mut filters) = (&self.owner, filters(request)?);
        let by_name = if kind == Kind::Image { "reference" } else { "name" };
        let [patterns, labels] = [by_name, "label"].map(|name| filters.get(name).cloned().unwrap_or_default());
        let names_a_thing = NAMING.iter().any(|(filter, _)| filters.contains_key(*filter));
        let selection = Selection { patterns, labels, names_a_thing };
        if !selection.has_names() && selection.labels.is_empty() {
            return Ok(selection);
        }
        let claims = owner.claims()?;
        let actual = |kind: Kind, name: &str| owner.own_claim(kind, name, &claims).map(|claim| claim.actual.clone());
        for label in filters.get_mut("label").into_iter().flatten() {
            if let Some(project) =
                label.strip_prefix(&format!("{PROJECT}=")).and_then(|name| actual(Kind::Project, name))
            {
                *label = format!("{PROJECT}={project}");
            }
        }
        for (filter, kind) in NAMING {
            let Some(names) = filters.get_mut(filter) else { continue };
            for name in std::mem::take(names) {
                if kind != Kind::Image {
                    names.push(owner.resolve(kind, &name, Use::Refer).await?);
                    continue;
                }
                let own = owner.renamed_image(&name)?.map(|renamed| renamed.own);
                // With no tag, this filter stands for all tags.
                let is_kept = own.is_none() || filter == "reference";
                names.extend(own.into_iter().chain(is_kept.then_some(name)));
            }
        }
        for pattern in filters.get("name").cloned().unwrap_or_default() {
            let claimed = actual(kind, pattern.trim_matches(['^', '/', '?', '$'])).map(|name| format!("^/?{name}$"));
            let suffixed = pattern.strip_suffix('$').map(|start| format!("{start}{}$", owner.suffix()));
            filters.entry("name".into()).or_default().extend(claimed.into_iter().chain(suffixed));
        }
        set_filters(request, &filters);
        Ok(selection)
    }

    /// A client that filters by a name or a label means this workspace's things, so the answer has none of a sibling's.
    /// A thing that was asked for by name is listed under the name that the client knows.
    pub(super) async fn list(&self, kind: Kind, request: &mut ClientRequest) -> Reviewed<Action> {
        let (owner, selection) = (&self.owner, self.select(kind, request).await?);
        if selection.labels.is_empty() && !selection.has_names() && self.client != Client::Stack {
            return Ok(Action::Forward);
        }
        // The engine would count the siblings' containers towards a limit. A limit also lists those that have stopped.
        let limit = request.target.values("limit").first().and_then(|limit| limit.parse().ok()).filter(|n| *n > 0);
        if kind == Kind::Container && limit.is_some() {
            request.target.set("limit", []);
            request.target.set("all", ["1".into()]);
        }
        let claims = owner.claims()?;
        let mut reply = owner.api.ask("GET", &request.target.to_string(), None).await?;
        if let Some(entries) = entries(&mut reply.body) {
            entries.retain_mut(|entry| match kind {
                Kind::Image => self.keep_tags(&selection, entry, &claims),
                _ => self.keep_entry(kind, &selection, entry, &claims),
            });
            entries.truncate(limit.unwrap_or(usize::MAX));
        }
        Ok(Action::Answer(reply))
    }

    fn keep_entry(&self, kind: Kind, selection: &Selection, entry: &mut Value, claims: &[Claim]) -> bool {
        let (owner, found) = (&self.owner, Found::new(entry.clone()));
        if self.client == Client::Stack && self.hides(kind, &found, claims) {
            return false;
        }
        let Some(holder) = owner.holder(kind, &found.labels, claims) else { return true };
        if !holder.is_me() {
            return self.shows(selection, &holder) || owner.may_borrow(kind, &found.name, claims);
        }
        if selection.has_names() && !selection.patterns.iter().any(|pattern| pattern.contains(&owner.suffix())) {
            let wanted = owner.wanted(kind, &found.name, claims);
            if kind == Kind::Container {
                entry["Names"] = json!([format!("/{wanted}")])
            } else {
                entry["Name"] = json!(wanted)
            }
        }
        true
    }

    /// An image has no owner, but its tags have. It is left out if all of them are the siblings'.
    fn keep_tags(&self, selection: &Selection, image: &mut Value, claims: &[Claim]) -> bool {
        let Some(tags) = image["RepoTags"].as_array_mut().filter(|tags| !tags.is_empty()) else { return true };
        let owner = &self.owner;
        tags.retain_mut(|shown| {
            let tag = with_tag(shown.as_str().unwrap_or_default());
            match owner.own_claim(Kind::Image, &tag, claims) {
                Some(claim) if claim.actual == tag && claim.wanted != tag && selection.has_names() => {
                    *shown = claim.wanted.as_str().into();
                    true
                }
                Some(claim) if claim.actual == tag => true,
                own => match owner.other_claim(Kind::Image, &tag, claims) {
                    Some(claim) => self.shows(selection, &owner.with_claim(claim)),
                    None => own.is_none(),
                },
            }
        });
        !tags.is_empty()
    }
}
