//! What a checkout that is gone has left on the engine, and which of that is its alone. Nothing is changed here.

use std::collections::BTreeSet;
use std::fmt;

use super::{Listing, Stack};
use crate::host::docker::owner::{Found, OWNER, WORKING_DIRECTORY};
use crate::host::docker::{Result, block_on};
use crate::host::policy::api::is_id;
use crate::host::state::claims::{Claim, Kind};
use crate::host::target::docker::labels::{HELPER_LABEL, ID_LABEL};

#[derive(Default)]
pub struct Remains {
    /// The stack's containers, in any state.
    pub containers: Vec<Found>,
    pub helpers: Vec<Found>,
    pub networks: Vec<Found>,
    pub volumes: Vec<String>,
    /// The volumes and networks that the checkout made or used, and that must stay.
    pub kept: Vec<Kept>,
}

impl Remains {
    /// Whether a thing of that kind stays only for as long as another's container has it.
    pub fn has_busy(&self, kind: Kind) -> bool {
        self.kept.iter().any(|kept| kept.kind == kind && matches!(kept.reason, Reason::UsedBy(_)))
    }
}

pub struct Kept {
    kind: Kind,
    name: String,
    reason: Reason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Reason {
    /// That container is not the checkout's.
    UsedBy(String),
    /// Another checkout's files name it.
    Claimed,
    Shared,
    External,
    /// dual did not make it for this checkout.
    Inherited,
}

impl fmt::Display for Kept {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the {} {}, because ", format!("{:?}", self.kind).to_lowercase(), self.name)?;
        match &self.reason {
            Reason::UsedBy(container) => write!(out, "the container {container} uses it"),
            Reason::Claimed => write!(out, "another checkout uses it"),
            Reason::Shared => write!(out, "`shared` lists it"),
            Reason::External => write!(out, "it is external"),
            Reason::Inherited => write!(out, "dual did not make it for this checkout alone"),
        }
    }
}

/// What is known of a volume or a network that the checkout made or used.
#[derive(Debug, Clone, Default)]
struct Facts {
    /// dual made it for this checkout.
    is_made_here: bool,
    /// Its name has the checkout's suffix or id, so no other checkout's files can mean it by chance.
    is_named_for_checkout: bool,
    other_container: Option<String>,
    is_claimed_by_other: bool,
    is_shared: bool,
    is_external: bool,
}

/// A network holds no data, so less is asked of it than of a volume.
fn reason_to_keep(kind: Kind, facts: Facts) -> Option<Reason> {
    let is_volume = kind == Kind::Volume;
    match facts {
        Facts { is_shared: true, .. } => Some(Reason::Shared),
        Facts { is_external: true, .. } if is_volume || !facts.is_named_for_checkout => Some(Reason::External),
        Facts { is_claimed_by_other: true, .. } => Some(Reason::Claimed),
        Facts { is_made_here: false, .. } if is_volume => Some(Reason::Inherited),
        Facts { other_container, .. } => other_container.map(Reason::UsedBy),
    }
}

impl Stack {
    pub fn remains(&self, listing: &Listing) -> Result<Remains> {
        let (owner, id, claims) = (&self.owner, &self.owner.identity.id, self.owner.claims()?);
        let containers = owner.containers_among(&listing.containers, self.is_own)?;
        // A label passes on to the containers of an image that was committed, so the name must fit too.
        let is_duals = |found: &Found, label: &str| found.labels[label] == *id && found.name.starts_with(id);
        let helpers = listing.containers.iter().filter(|found| is_duals(found, HELPER_LABEL));
        let mut remains = Remains {
            containers: containers.iter().copied().cloned().collect(),
            helpers: helpers.cloned().collect(),
            ..Remains::default()
        };
        let is_others = |found: &&Found| {
            !is_duals(found, ID_LABEL)
                && !is_duals(found, HELPER_LABEL)
                && containers.iter().all(|it| it.id != found.id)
        };
        let mut unnamed: BTreeSet<String> = owner.dir().unnamed_volumes()?;
        for container in &containers {
            unnamed.extend(self.unnamed_volumes_of(container)?);
        }
        let (own_claims, inherited) = (owner.own_claims()?, owner.dir().inherited_volumes()?);
        for (kind, listed) in [(Kind::Volume, listing.volumes()?), (Kind::Network, listing.networks()?)] {
            for found in listed {
                let is_claimed = own_claims.iter().any(|claim| claim.kind == kind && claim.actual == found.name);
                let is_made_here = unnamed.contains(&found.name) || self.has_made(found, is_claimed);
                let is_candidate = is_made_here
                    || owner.owns(kind, &found.labels, &own_claims)
                    || kind == Kind::Volume && (is_claimed || inherited.values().any(|name| *name == found.name));
                if !is_candidate {
                    continue;
                }
                let uses_it = |container: &&Found| match kind {
                    Kind::Volume => volumes_of(container).any(|name| name == found.name),
                    _ => container.is_on(found),
                };
                let user = listing.containers.iter().filter(uses_it).find(is_others);
                let other_container = user.map(|container| container.name.clone());
                let facts = Facts { is_made_here, other_container, ..self.facts(kind, found, &claims, listing)? };
                match reason_to_keep(kind, facts) {
                    Some(reason) => remains.kept.push(Kept { kind, name: found.name.clone(), reason }),
                    None if kind == Kind::Volume => remains.volumes.push(found.name.clone()),
                    None => remains.networks.push(found.clone()),
                }
            }
        }
        remains.volumes.sort();
        Ok(remains)
    }

    /// The checkout's own tags on the engine. A tag that any checkout could have asked for, such as `app:latest`, is not one.
    pub fn own_tags(&self, listing: &Listing) -> Result<Vec<String>> {
        let (own, claims, label) = (self.owner.own_claims()?, self.owner.claims()?, self.owner.label());
        let is_of_own_project = |tag: &str| {
            own.iter().any(|claim| claim.kind == Kind::Project && tag.starts_with(&format!("{}-", claim.actual)))
        };
        let claimants = |tag: &str| -> Vec<&Claim> {
            claims.iter().filter(|claim| claim.kind == Kind::Image && claim.actual == tag).collect()
        };
        let is_own = |tag: &&String| match &claimants(tag)[..] {
            [] => tag.starts_with(&self.owner.identity.id),
            all => all.iter().all(|it| it.owner == label) && (self.is_named_in(tag) || is_of_own_project(tag)),
        };
        Ok(listing.tags()?.iter().filter(is_own).cloned().collect())
    }

    /// The volumes that the engine named for this container. It may have others of that kind from another container, or
    /// by their names, but compose passes a service's own on by their names too.
    pub(super) fn unnamed_volumes_of(&self, listed: &Found) -> Result<Vec<String>> {
        let mut names: Vec<String> = volumes_of(listed).filter(|name| is_id(name)).map(String::from).collect();
        if names.is_empty() {
            return Ok(names);
        }
        let Some(found) = block_on(self.owner.inspect(Kind::Container, &listed.id))? else { return Ok(Vec::new()) };
        let asked = &found.details["HostConfig"];
        let inherits = asked["VolumesFrom"].as_array().is_some_and(|sources| !sources.is_empty());
        let is_from_compose = listed.labels[WORKING_DIRECTORY].is_string();
        names.retain(|name| !inherits && (is_from_compose || !asked.to_string().contains(name)));
        Ok(names)
    }

    fn has_made(&self, found: &Found, is_claimed: bool) -> bool {
        let identity = &self.owner.identity;
        if [ID_LABEL, HELPER_LABEL].iter().any(|label| found.labels[label] == identity.id) {
            return true;
        }
        match found.labels[OWNER].as_str() {
            // A shared volume has a plain name and no claim. Only the settings tell it from one that was made by hand.
            Some(label) if identity.label().as_os_str() == label => {
                is_claimed || self.is_named_in(&found.name) || identity.last_trusted.is_some()
            }
            // The engine makes a dev container's named volumes, and gives them no label.
            None => is_claimed && self.is_named_in(&found.name),
            Some(_) => false,
        }
    }

    fn facts(&self, kind: Kind, found: &Found, claims: &[Claim], listing: &Listing) -> Result<Facts> {
        let (owner, label) = (&self.owner, self.owner.label());
        let on_it: Vec<&Claim> = claims.iter().filter(|it| it.kind == kind && it.actual == found.name).collect();
        Ok(Facts {
            is_named_for_checkout: self.is_named_in(&found.name),
            is_claimed_by_other: on_it.iter().any(|claim| claim.owner != label)
                || owner.has_passed_on(kind, found, claims),
            is_external: on_it.iter().any(|claim| claim.is_external),
            is_shared: listing.shared_names(&owner.home, &owner.invocation)?.contains(&found.name),
            ..Facts::default()
        })
    }

    fn is_named_in(&self, name: &str) -> bool {
        name.contains(&self.owner.suffix()) || name.contains(&self.owner.identity.id)
    }
}

fn volumes_of(container: &Found) -> impl Iterator<Item = &str> {
    container.details["Mounts"].as_array().into_iter().flatten().filter_map(|mount| mount["Name"].as_str())
}

#[cfg(test)]
mod tests {
    use super::Reason::*;
    use super::*;

    #[test]
    fn only_what_is_the_checkouts_alone_may_go() {
        let own = || Facts { is_made_here: true, ..Facts::default() };
        let used = || Some(UsedBy("db".into()));
        // For a volume, then for a network.
        for (facts, expected) in [
            (own(), [None, None]),
            (Facts::default(), [Some(Inherited), None]),
            (Facts { other_container: Some("db".into()), ..own() }, [used(), used()]),
            (Facts { is_claimed_by_other: true, ..own() }, [Some(Claimed), Some(Claimed)]),
            (Facts { is_shared: true, is_named_for_checkout: true, ..own() }, [Some(Shared), Some(Shared)]),
            (Facts { is_external: true, ..own() }, [Some(External), Some(External)]),
            (Facts { is_external: true, is_named_for_checkout: true, ..own() }, [Some(External), None]),
        ] {
            let reasons = [Kind::Volume, Kind::Network].map(|kind| reason_to_keep(kind, facts.clone()));
            assert_eq!(reasons, expected, "{facts:?}");
        }
    }
}
