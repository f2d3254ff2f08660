//! Turns a name that a client uses into the engine's name for this workspace's thing.

use super::Result;
use super::owner::{Holder, Owner};
use crate::host::engine::with_tag;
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
        let spelled = if kind == Kind::Image { with_tag(bare) } else { bare.into() };
        match self.own_claim(kind, &spelled, &claims) {
            Some(claim) if claim.actual != spelled => return Ok(claim.actual.clone()),
            None if kind != Kind::Image => {}
            None if self
                .other_claim(kind, &spelled, &claims)
                .is_some_and(|claim| claim.wanted == spelled && self.has_sibling(&self.with_claim(claim))) =>
            {
                return Ok(format!("{spelled}{own}"));
            }
            _ => return Ok(name.into()),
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
