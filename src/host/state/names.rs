//! `names.json`: each workspace's name, as in `NAME.localhost`. A name lasts, so that URLs and logins do.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use super::default_name::default_name as default;
use super::dns::name_of_directory;
pub use super::dns::{MAX_LENGTH, host, label, url};
use super::identity::Identity;
use super::store::Store;
use super::{Home, Result, Stored, sha256};

const STORED: Stored = Stored {
    says: "which workspace has which URL",
    without_it: "the workspaces then get their names anew, in the order in which they are used",
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GivenName {
    pub name: String,
    /// Where the workspace was when it last used the name.
    pub workspace: PathBuf,
    /// The workspace's label, where that is not `workspace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<PathBuf>,
    /// The name without the suffix that a clash gave it.
    wanted: String,
    /// The workspace asked for no name. Earlier releases did not note that, and took its directory's name for `wanted`.
    #[serde(default)]
    is_default: bool,
}

impl GivenName {
    pub fn owner(&self) -> &Path {
        self.owner.as_ref().unwrap_or(&self.workspace)
    }

    /// The workspace's directory now. It is `None` once the workspace is gone, even if another has its path.
    pub fn root(&self, home: &Home) -> Option<PathBuf> {
        match Identity::with_label(home, self.owner()) {
            Ok(Some(identity)) => identity.present_root(home),
            _ => Some(self.workspace.clone()),
        }
    }

    /// Whether the name may be given out again. A workspace that is gone may still have servers that run.
    fn is_free(&self, home: &Home) -> bool {
        let Ok(Some(identity)) = Identity::with_label(home, self.owner()) else { return false };
        identity.present_root(home).is_none() && identity.dir(home).record().is_none()
    }
}

fn store(home: &Home) -> Store<Vec<GivenName>> {
    Store::new(home.names(), STORED)
}

/// Those of workspaces that are gone are among them, until their names are given out again.
pub fn all(home: &Home) -> Result<Vec<GivenName>> {
    Ok(store(home).read()?.unwrap_or_default())
}

/// The name that the workspace has, or would get if it asked for none.
pub fn known_among(all: &[GivenName], identity: &Identity) -> String {
    let owner = identity.label();
    all.iter().find(|given| given.owner() == owner).map_or_else(|| default(&identity.root), |given| given.name.clone())
}

/// The workspace's name, which it is given now if it has none or asks for another.
pub fn claim(home: &Home, root: &Path, asked: Option<&str>) -> Result<String> {
    let identity = Identity::of(home, root)?.register(home)?;
    match current(&all(home)?, &identity, asked) {
        Some(name) => Ok(name),
        None => store(home).update(|all| Ok(give(all.get_or_insert_default(), &identity, asked, home))),
    }
}

/// Gives a workspace that has no name yet its default, which would otherwise change with its branch.
pub fn claim_if_unnamed(home: &Home, identity: &Identity) -> Result<()> {
    if !all(home)?.iter().any(|given| given.owner() == identity.label()) {
        claim(home, &identity.root, None)?;
    }
    Ok(())
}

/// The name that `claim` would return, if it would change nothing.
fn current(all: &[GivenName], identity: &Identity, asked: Option<&str>) -> Option<String> {
    let own = own(all, identity, asked)?;
    (own.workspace == identity.root).then(|| own.name.clone())
}

/// A workspace keeps the name that its directory or its branch gave it, even after those have changed.
fn own<'a>(all: &'a [GivenName], identity: &Identity, asked: Option<&str>) -> Option<&'a GivenName> {
    let owner = identity.label();
    let own = all.iter().find(|given| given.owner() == owner)?;
    let is_as_asked = match asked {
        Some(asked) => own.wanted == asked,
        None if own.is_default => true,
        None => identity.former_roots.iter().chain([&identity.root]).any(|root| own.wanted == name_of_directory(root)),
    };
    is_as_asked.then_some(own)
}

fn give(all: &mut Vec<GivenName>, identity: &Identity, asked: Option<&str>, home: &Home) -> String {
    let (owner, root) = (identity.label(), &identity.root);
    let (name, wanted) = match own(all, identity, asked) {
        Some(own) => (own.name.clone(), own.wanted.clone()),
        None => {
            let wanted = asked.map_or_else(|| default(root), String::from);
            let is_taken = |name: &str| {
                all.iter().any(|given| given.name == name && given.owner() != owner && !given.is_free(home))
            };
            (unique(&wanted, root, &owner, is_taken), wanted)
        }
    };
    all.retain(|given| given.owner() != owner && given.name != name);
    let owner = Some(owner).filter(|owner| owner != root);
    all.push(GivenName { name: name.clone(), workspace: root.clone(), owner, wanted, is_default: asked.is_none() });
    name
}

/// Worktrees share a `name`, so their default names tell them apart where they can.
fn unique(wanted: &str, root: &Path, owner: &Path, is_taken: impl Fn(&str) -> bool) -> String {
    let (directory, hash) = (default(root), sha256(owner.as_os_str().as_encoded_bytes()));
    let with_directory =
        if directory.starts_with(wanted) { directory } else { label(&format!("{wanted}-{directory}")) };
    let with_hash =
        (4..60).map(|length| label(&format!("{wanted:.room$}-{hash:.length$}", room = MAX_LENGTH - 1 - length)));
    [wanted.into(), with_directory].into_iter().chain(with_hash).find(|name| !is_taken(name)).unwrap_or(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clash_gets_a_suffix_that_fits() {
        let long = "a".repeat(63);
        for (wanted, root, name) in [
            ("shop", "/code/fix", "shop-fix"),
            ("shop", "/code/shop-fix", "shop-fix"),
            ("shop", "/b/shop", &format!("shop-{:.4}", sha256("/b/shop"))),
            (&long, "/b", &format!("{long:.58}-{:.4}", sha256("/b"))),
        ] {
            assert_eq!(unique(wanted, root.as_ref(), root.as_ref(), |name| name == wanted), name);
        }
    }

    #[test]
    fn a_name_is_listed_until_its_workspace_is_gone_and_another_wants_it() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().join("dual") };
        let [a, b, c, d] = ["a/shop", "b/shop", "c/shop", "other"].map(|path| directory.path().join(path));
        [&a, &b, &c, &d].iter().for_each(|root| std::fs::create_dir_all(root).unwrap());
        let name = |root| claim(&home, root, None).unwrap();
        let (first, second) = (name(&a), name(&b));
        assert!(first == "shop" && second.starts_with("shop-"));
        std::fs::remove_dir(&a).unwrap();
        name(&d);
        assert_eq!(all(&home).unwrap().iter().find(|given| given.name == "shop").unwrap().root(&home), None);
        assert_eq!([name(&b), name(&c)], [second, first]);
    }
}
