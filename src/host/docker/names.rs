//! From a name that a client uses to the engine's name for this workspace's thing.

use std::path::Path;

use super::Result;
use super::inheritance::with_tag;
use super::owner::Owner;
use crate::host::policy::api::is_id;
use crate::host::state::claims::{self, Claim, Kind, suffix};
use crate::host::state::git;

pub const BUILT_IN_NETWORKS: [&str; 5] = ["bridge", "default", "host", "none", "podman"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It names what is there.
    Refer,
    /// It makes the thing, or takes it for its own if it is there.
    Make,
}

/// Who has the name as it is spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// Nothing has that name.
    Nothing,
    /// It was made outside dual.
    Nobody,
    Me,
    Sibling,
    OtherWorkspace,
    /// Another workspace, whose suffix is in the name. So the client means that one.
    Named,
}

fn needs_suffix(kind: Kind, usage: Use, holder: Holder, is_main: bool) -> bool {
    match (holder, usage) {
        (Holder::Me | Holder::Named, _) => false,
        (Holder::Sibling, _) => true,
        (_, Use::Refer) => false,
        (Holder::OtherWorkspace, Use::Make) => true,
        (Holder::Nobody, Use::Make) => !is_main,
        // Making a volume that is there is no error, so two that asked at once would share one.
        (Holder::Nothing, Use::Make) => kind == Kind::Volume && !is_main,
    }
}

impl Owner {
    pub async fn resolve(&self, kind: Kind, name: &str, usage: Use) -> Result<String> {
        let (bare, own) = (name.trim_start_matches('/'), suffix(&self.root));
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
        let claims = claims::all(&self.home)?;
        let spelled = if kind == Kind::Image { with_tag(bare) } else { bare.into() };
        match self.own_claim(kind, &spelled, &claims) {
            Some(claim) if claim.actual != spelled => return Ok(claim.actual.clone()),
            None if kind != Kind::Image => {}
            None if self
                .other_claim(kind, &spelled, &claims)
                .is_some_and(|claim| self.is_sibling(&claim.workspace) && claim.wanted == spelled) =>
            {
                return Ok(format!("{spelled}{own}"));
            }
            _ => return Ok(name.into()),
        }
        let suffixed = format!("{bare}{own}");
        if self.inspect(kind, &suffixed).await?.is_some() {
            return Ok(suffixed);
        }
        let found = self.inspect(kind, bare).await?;
        let is_by_id = found.as_ref().is_some_and(|found| found.name != bare);
        let found = found.filter(|_| !is_by_id);
        let root = found.as_ref().and_then(|found| self.holder(kind, &found.labels, &claims));
        let holder = match root.or_else(|| Some(self.other_claim(kind, bare, &claims)?.workspace.clone())) {
            Some(root) => self.relation(&root, bare),
            None if found.is_some() => Holder::Nobody,
            None => Holder::Nothing,
        };
        let is_main = self.is_main();
        // It cannot be labelled any more, and another repository's main checkout must not take it too.
        if (kind, usage, holder, is_main) == (Kind::Volume, Use::Make, Holder::Nobody, true) {
            self.note(kind, bare, bare, false)?;
        }
        Ok(if needs_suffix(kind, usage, holder, is_main) { suffixed } else { name.into() })
    }

    fn relation(&self, root: &Path, name: &str) -> Holder {
        if root == self.root {
            Holder::Me
        } else if name.contains(&suffix(root)) {
            Holder::Named
        } else if self.is_sibling(root) {
            Holder::Sibling
        } else {
            Holder::OtherWorkspace
        }
    }

    pub fn is_sibling(&self, root: &Path) -> bool {
        git::is_sibling(&self.root, root)
    }

    /// The name that the workspace knows one of its own things by.
    pub fn wanted(&self, kind: Kind, actual: &str, claims: &[Claim]) -> String {
        let claimed = self.own_claim(kind, actual, claims).map(|claim| claim.wanted.as_str());
        claimed.or(actual.strip_suffix(&suffix(&self.root))).unwrap_or(actual).into()
    }
}

#[cfg(test)]
mod tests {
    use super::Holder::*;
    use super::*;

    #[test]
    fn a_siblings_name_never_answers_and_no_name_is_made_twice() {
        // In a linked worktree, then in the main checkout.
        for (kind, usage, holder, expected) in [
            (Kind::Container, Use::Refer, Sibling, [true, true]),
            (Kind::Container, Use::Refer, Named, [false, false]),
            (Kind::Container, Use::Refer, Nobody, [false, false]),
            (Kind::Container, Use::Refer, OtherWorkspace, [false, false]),
            (Kind::Container, Use::Make, OtherWorkspace, [true, true]),
            (Kind::Container, Use::Make, Nothing, [false, false]),
            (Kind::Container, Use::Make, Me, [false, false]),
            (Kind::Volume, Use::Make, Nothing, [true, false]),
            (Kind::Volume, Use::Make, Nobody, [true, false]),
        ] {
            assert_eq!(
                [false, true].map(|is_main| needs_suffix(kind, usage, holder, is_main)),
                expected,
                "{usage:?} {holder:?}"
            );
        }
    }
}
