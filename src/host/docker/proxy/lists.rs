//! Requests that take `filters`: lists, events and prunes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::request::{ClientRequest, malformed};
use super::{Action, Proxy, Reviewed};
use crate::host::docker::names::Use;
use crate::host::docker::owner::{Found, OWNER, PROJECT, entries};
use crate::host::engine::Reply;
use crate::host::state::claims::Kind;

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

    /// Resolves the names in the filters of a request for events or for the list of images.
    pub(super) async fn filter(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let mut filters = filters(request)?;
        self.resolve_filters(&mut filters).await?;
        set_filters(request, &filters);
        Ok(Action::Forward)
    }

    /// Says whether any filter names a thing.
    async fn resolve_filters(&self, filters: &mut Filters) -> Reviewed<bool> {
        for (filter, kind) in NAMING {
            for name in filters.get_mut(filter).into_iter().flatten() {
                *name = self.owner.resolve(kind, name, Use::Refer).await?;
            }
        }
        Ok(NAMING.iter().any(|(filter, _)| filters.contains_key(*filter)))
    }

    /// A client that filters by a name means this workspace's thing. The answer has that thing under the name that the
    /// client knows, and has none of a sibling's things.
    pub(super) async fn list(&self, kind: Kind, request: &mut ClientRequest) -> Reviewed<Action> {
        let (owner, mut filters) = (&self.owner, filters(request)?);
        if filters.is_empty() {
            return Ok(Action::Forward);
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
        let names_a_thing = self.resolve_filters(&mut filters).await?;
        let patterns = filters.get("name").cloned().unwrap_or_default();
        for pattern in &patterns {
            let claimed = actual(kind, pattern.trim_matches(['^', '/', '?', '$'])).map(|name| format!("^/?{name}$"));
            let suffixed = pattern.strip_suffix('$').map(|start| format!("{start}{}$", owner.suffix()));
            filters.entry("name".into()).or_default().extend(claimed.into_iter().chain(suffixed));
        }
        set_filters(request, &filters);
        if patterns.is_empty() && !names_a_thing {
            return Ok(Action::Forward);
        }
        let mut reply = owner.api.ask("GET", &request.target.to_string(), None).await?;
        let keep = |entry: &mut Value| {
            let found = Found::new(entry.clone());
            let Some(holder) = owner.holder(kind, &found.labels, &claims) else { return true };
            let is_named = patterns
                .iter()
                .any(|pattern| holder.is_named_in(pattern) || holder.is_me() && pattern.contains(&owner.suffix()));
            if holder.is_me() && !is_named {
                let wanted = owner.wanted(kind, &found.name, &claims);
                if kind == Kind::Container {
                    entry["Names"] = json!([format!("/{wanted}")])
                } else {
                    entry["Name"] = json!(wanted)
                }
            }
            is_named || !owner.has_sibling(&holder)
        };
        if let Some(entries) = entries(&mut reply.body) {
            entries.retain_mut(keep);
        }
        Ok(Action::Answer(reply))
    }
}
