//! Turns a name that a client uses into the engine's name for this workspace's thing.

use super::owner::{Holder, Owner};
use super::{DockerError, Result};
use crate::common::model::report::Failure;
use crate::host::policy::api::is_id;
use crate::host::state::claims::{Claim, Kind};

pub const BUILT_IN_NETWORKS: [&str; 5] = ["bridge", "default", "host", "none", "podman"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// The request refers to a thing that exists.
    Refer,
    /// The request makes the thing, or takes it for its own if it exists.
    Make,
}

/// Who has the name as it is spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum NameUser {
    /// Nothing has that name.
    Free,
    /// Something has that name, and was made outside dual.
    Unknown,
    Me,
    Sibling,
    OtherWorkspace,
    /// Another workspace, whose suffix is in the name, so the client means that workspace's thing.
    Named,
}

fn needs_suffix(kind: Kind, usage: Use, holder: NameUser, is_main: bool) -> bool {
    match (holder, usage) {
        (NameUser::Me | NameUser::Named, _) => false,
        (NameUser::Sibling, _) => true,
        (_, Use::Refer) => false,
        (NameUser::OtherWorkspace, Use::Make) => true,
        (NameUser::Unknown, Use::Make) => !is_main,
        // Making a volume that is there is no error, so two that asked at once would share one.
        (NameUser::Free, Use::Make) => kind == Kind::Volume && !is_main,
    }
}

impl Owner {
    /// The engine's name for a thing that must exist. If only a sibling has one of that name, this says so, because the
    /// engine would speak of a name that nobody typed.
    pub async fn refer(&self, kind: Kind, name: &str) -> Result<String> {
        let actual = self.resolve(kind, name, Use::Refer).await?;
        if actual == name || self.inspect(kind, &actual).await?.is_some() {
            return Ok(actual);
        }
        let (thing, claims) = (format!("{kind:?}").to_lowercase(), self.claims()?);
        // It starts with the engine's own words, which a client that cleans up takes for success.
        let absent = format!("No such {thing}: {name}");
        let Some(found) = self.inspect(kind, name).await? else {
            return Err(DockerError::Absent(Failure::new(absent)));
        };
        let whose =
            self.holder(kind, &found.labels, &claims).map_or("another checkout".into(), |holder| holder.to_string());
        let hint = match kind {
            Kind::Volume => "to reach that one, run the command there".into(),
            _ => format!("to reach that one, run the command there, or use its id, {:.12}", found.id),
        };
        let message = format!("{absent} in this workspace; the {thing} of that name belongs to {whose}");
        Err(DockerError::Absent(Failure::new(message).hint(hint)))
    }

    /// For a container, a volume or a network.
    pub async fn resolve(&self, kind: Kind, name: &str, usage: Use) -> Result<String> {
        let (bare, own) = (name.trim_start_matches('/'), self.suffix());
        if bare.is_empty()
            || is_id(bare)
            || bare.contains(&own)
            || kind == Kind::Network && BUILT_IN_NETWORKS.contains(&bare)
        {
            return Ok(name.into());
        }
        self.check_checkout()?;
        if self.shares(kind, bare) {
            return Ok(name.into());
        }
        let claims = self.claims()?;
        if let Some(claim) = self.own_claim(kind, bare, &claims) {
            return Ok(if claim.actual == bare { name.into() } else { claim.actual.clone() });
        }
        let suffixed = format!("{bare}{own}");
        if self.inspect(kind, &suffixed).await?.is_some() {
            return Ok(suffixed);
        }
        // The engine also finds a thing by the start of its id, and that is not meant here.
        let found = self.inspect(kind, bare).await?.filter(|found| found.name == bare);
        let by_labels = found.as_ref().and_then(|found| self.holder(kind, &found.labels, &claims));
        let holder = match by_labels.or_else(|| Some(self.with_claim(self.other_claim(kind, bare, &claims)?))) {
            Some(holder) => self.relation(&holder, bare),
            None if found.is_some() => NameUser::Unknown,
            None => NameUser::Free,
        };
        let is_main = self.is_main();
        // A volume that exists cannot be labelled, so a claim keeps another repository's main checkout from taking it too.
        if (kind, usage, holder, is_main) == (Kind::Volume, Use::Make, NameUser::Unknown, true) {
            self.note(kind, bare, bare).await?;
        }
        Ok(if needs_suffix(kind, usage, holder, is_main) { suffixed } else { name.into() })
    }

    fn relation(&self, holder: &Holder, name: &str) -> NameUser {
        if holder.is_me() {
            NameUser::Me
        } else if holder.is_named_in(name) {
            NameUser::Named
        } else if self.has_sibling(holder) {
            NameUser::Sibling
        } else {
            NameUser::OtherWorkspace
        }
    }

    /// The name that the workspace knows one of its own things by.
    pub fn wanted(&self, kind: Kind, actual: &str, claims: &[Claim]) -> String {
        let claimed = self.own_claim(kind, actual, claims).map(|claim| claim.wanted.as_str());
        claimed.or(actual.strip_suffix(&self.suffix())).unwrap_or(actual).into()
    }
}

#[cfg(test)]
mod tests {
    use super::NameUser::*;
    use super::*;

    #[test]
    fn a_siblings_name_never_answers_and_no_name_is_made_twice() {
        // In a linked worktree, then in the main checkout.
        for (kind, usage, holder, expected) in [
            (Kind::Container, Use::Refer, Sibling, [true, true]),
            (Kind::Container, Use::Refer, Named, [false, false]),
            (Kind::Container, Use::Refer, Unknown, [false, false]),
            (Kind::Container, Use::Refer, OtherWorkspace, [false, false]),
            (Kind::Container, Use::Make, OtherWorkspace, [true, true]),
            (Kind::Container, Use::Make, Free, [false, false]),
            (Kind::Container, Use::Make, Me, [false, false]),
            (Kind::Volume, Use::Make, Free, [true, false]),
            (Kind::Volume, Use::Make, Unknown, [true, false]),
        ] {
            assert_eq!(
                [false, true].map(|is_main| needs_suffix(kind, usage, holder, is_main)),
                expected,
                "{usage:?} {holder:?}"
            );
        }
    }
}
