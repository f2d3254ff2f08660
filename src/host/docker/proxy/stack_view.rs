//! What a container of the stack sees through its socket: the engine as it would be if the workspace had no siblings.
//!
//! Such a client, as Traefik is, lists containers and follows events with no filter. Other projects' things stay in
//! view, because one proxy may well serve several projects.

use std::collections::HashSet;

use serde_json::Value;

use super::request::ClientRequest;
use super::{Action, Proxy, Refusal, Reviewed};
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::docker::Result;
use crate::host::docker::owner::Found;
use crate::host::state::claims::{Claim, Kind};
use crate::host::state::identity::Identity;
use crate::host::target::docker::labels::{HELPER_LABEL, ID_LABEL};

/// The ids of the siblings' things that a stream of events has named. Such a thing may be gone by its last event.
#[derive(Default)]
pub struct Hidden(HashSet<String>);

impl Proxy {
    /// Answers a request that names a sibling's thing as if there were none. Returns the answer for a request whose
    /// answer would mention such things in passing.
    pub(super) async fn hide_siblings(&self, request: &ClientRequest) -> Reviewed<Option<Action>> {
        let (words, is_get) = (request.target.words(), request.method == "GET");
        let (kind, name) = match words[..] {
            [_, "json" | "create" | "prune"] => return Ok(None),
            ["containers", name, ..] => (Kind::Container, name),
            ["networks", name, ..] => (Kind::Network, name),
            ["volumes", name, ..] => (Kind::Volume, name),
            ["system", "df"] if is_get => return self.without_siblings(request).await.map(Some),
            _ => return Ok(None),
        };
        if self.is_hidden(kind, name).await? == Some(true) {
            let thing = format!("{kind:?}").to_lowercase();
            return Err(Refusal { status: 404, failure: Failure::new(format!("No such {thing}: {name}")) });
        }
        if !is_get || kind != Kind::Network {
            return Ok(None);
        }
        self.release_networks().await;
        self.without_siblings(request).await.map(Some)
    }

    /// For a network, which has its containers by their ids, and for the disk usage, which has lists.
    async fn without_siblings(&self, request: &ClientRequest) -> Reviewed<Action> {
        let (mut reply, claims) =
            (self.owner.api.ask("GET", &request.target.to_string(), None).await?, self.owner.claims()?);
        if let Some(joined) = reply.body.get_mut("Containers").and_then(Value::as_object_mut) {
            for id in joined.keys().cloned().collect::<Vec<String>>() {
                if self.is_hidden(Kind::Container, &id).await? == Some(true) {
                    joined.shift_remove(&id);
                }
            }
        }
        for (kind, lists) in [
            (Kind::Container, ["/Containers", "/ContainerUsage/Items"]),
            (Kind::Volume, ["/Volumes", "/VolumeUsage/Items"]),
        ] {
            for list in lists {
                if let Some(entries) = reply.body.pointer_mut(list).and_then(Value::as_array_mut) {
                    entries.retain(|entry| !self.hides(kind, &Found::new(entry.clone()), &claims));
                }
            }
        }
        Ok(Action::Answer(reply))
    }

    pub(super) fn hides(&self, kind: Kind, found: &Found, claims: &[Claim]) -> bool {
        let owner = &self.owner;
        // dual's own containers and volumes are no part of any stack, and have other labels.
        let of_dual = || {
            let id = found.labels[ID_LABEL].as_str().or(found.labels[HELPER_LABEL].as_str())?;
            owner.with_label(&Identity::with_id(&owner.home, id).or_log("find a container's workspace")??.label())
        };
        owner.holder(kind, &found.labels, claims).or_else(of_dual).is_some_and(|holder| owner.has_sibling(&holder))
            && !owner.may_borrow(kind, &found.name, claims)
    }

    /// `None` if there is no such thing.
    async fn is_hidden(&self, kind: Kind, name: &str) -> Result<Option<bool>> {
        let Some(found) = self.owner.inspect(kind, name).await? else { return Ok(None) };
        Ok(Some(self.hides(kind, &found, &self.owner.claims()?)))
    }

    pub(super) async fn hides_event(&self, event: &Value, hidden: &mut Hidden) -> bool {
        self.is_of_sibling(event, hidden).await.or_log("find out whose an event is").unwrap_or(true)
    }

    /// Only a container's event has labels. That of a network or a volume may also name a container.
    async fn is_of_sibling(&self, event: &Value, Hidden(hidden): &mut Hidden) -> Result<bool> {
        let (id, attributes) = (event["Actor"]["ID"].as_str().unwrap_or_default(), &event["Actor"]["Attributes"]);
        let (name, claims) = (attributes["name"].as_str().unwrap_or(id), self.owner.claims()?);
        let found = Found { id: id.into(), name: name.into(), labels: attributes.clone(), details: Value::Null };
        let kind = match event["Type"].as_str() {
            Some("container") => Kind::Container,
            Some("network") => Kind::Network,
            Some("volume") => Kind::Volume,
            _ => return Ok(false),
        };
        let is_hidden = match kind {
            Kind::Container => self.hides(kind, &found, &claims),
            _ => self
                .is_hidden(kind, id)
                .await?
                .unwrap_or_else(|| hidden.contains(id) || self.had_name(kind, name, &claims)),
        };
        if is_hidden && event["Action"] != "destroy" {
            hidden.insert(id.into());
        } else {
            hidden.remove(id);
        }
        match attributes["container"].as_str() {
            Some(container) if !is_hidden && kind != Kind::Container => {
                Ok(hidden.contains(container) || self.is_hidden(Kind::Container, container).await? == Some(true))
            }
            _ => Ok(is_hidden),
        }
    }

    /// Whether a network or a volume that is gone had a name of a sibling's.
    fn had_name(&self, kind: Kind, name: &str, claims: &[Claim]) -> bool {
        let names_it = |claim: &&Claim| match claim.kind {
            Kind::Project => name.strip_prefix(&claim.actual).is_some_and(|rest| rest.starts_with('_')),
            _ => claim.kind == kind && claim.actual == name && !claim.is_external,
        };
        claims.iter().filter(names_it).any(|claim| self.owner.has_sibling(&self.owner.with_claim(claim)))
    }
}
