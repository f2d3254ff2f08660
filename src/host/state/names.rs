//! `names.json`: each workspace's name. It stays, so that URLs and logins do.

use std::ffi::OsStr;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Home, Result, Stored, files, sha256};

const STORED: Stored = Stored {
    says: "which workspace has which URL",
    without_it: "the workspaces then get their names anew, in the order in which they are used",
};

/// The limit of a DNS label.
pub const MAX_LENGTH: usize = 63;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub workspace: PathBuf,
    /// The name without the suffix that a clash gave it.
    wanted: String,
}

pub fn file(home: &Home) -> PathBuf {
    home.root.join("names.json")
}

/// A damaged file is an error, because dealing the names out anew could give a workspace another's URL.
pub fn all(home: &Home) -> Result<Vec<Entry>> {
    Ok(files::read_stored(&file(home), STORED)?.unwrap_or_default())
}

pub fn host(name: &str) -> String {
    format!("{name}.localhost")
}

pub fn url(name: &str, port: u16) -> String {
    format!("http://{}:{port}", host(name))
}

/// As a DNS label; empty if the text has no ASCII letter or digit.
pub fn label(text: &str) -> String {
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!("{:.MAX_LENGTH$}", words.join("-")).trim_end_matches('-').to_ascii_lowercase()
}

/// The name of a workspace that asks for none, unless another has it.
pub fn default(root: &Path) -> String {
    let name = label(&root.file_name().unwrap_or(OsStr::new("")).to_string_lossy());
    if name.is_empty() { "workspace".into() } else { name }
}

/// The name that it has, or would get if it asked for none.
pub fn known(home: &Home, root: &Path) -> Result<String> {
    let entry = all(home)?.into_iter().find(|entry| entry.workspace == root);
    Ok(entry.map_or_else(|| default(root), |entry| entry.name))
}

/// The workspace's name, which it is given now if it has none or asks for another.
pub fn claim(home: &Home, root: &Path, asked: Option<&str>) -> Result<String> {
    let wanted = asked.map_or_else(|| default(root), String::from);
    let own =
        |all: &[Entry]| Some(all.iter().find(|entry| entry.workspace == root && entry.wanted == wanted)?.name.clone());
    if let Some(name) = own(&all(home)?) {
        return Ok(name);
    }
    let _lock = home.lock_lists()?;
    let mut entries = all(home)?;
    if let Some(name) = own(&entries) {
        return Ok(name);
    }
    // A deleted workspace's servers may still run.
    let is_over =
        |root: &Path| files::is_absent(root) && super::workspace_dir::WorkspaceDir::of(home, root).record().is_none();
    entries.retain(|entry| entry.workspace != root && !is_over(&entry.workspace));
    let name = unique(&wanted, root, |name| entries.iter().any(|entry| entry.name == name));
    entries.push(Entry { name: name.clone(), workspace: root.into(), wanted });
    files::write_json(&file(home), &entries).map(|()| name)
}

/// Worktrees share a `name`, so their directories' names tell them apart where they can.
fn unique(wanted: &str, root: &Path, is_taken: impl Fn(&str) -> bool) -> String {
    let (directory, hash) = (default(root), sha256(root.as_os_str().as_encoded_bytes()));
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
    fn a_directory_becomes_a_dns_label() {
        let long = format!("/{}_b", "a".repeat(62));
        for (root, name) in
            [("/My App_2", "my-app-2"), ("/.hidden.", "hidden"), ("/日本", "workspace"), (&long, &long[1..63])]
        {
            assert_eq!(default(root.as_ref()), name);
        }
    }

    #[test]
    fn a_clash_gets_a_suffix_that_fits() {
        let long = "a".repeat(63);
        for (wanted, root, name) in [
            ("shop", "/code/fix", "shop-fix"),
            ("shop", "/code/shop-fix", "shop-fix"),
            ("shop", "/b/shop", &format!("shop-{:.4}", sha256("/b/shop"))),
            (&long, "/b", &format!("{long:.58}-{:.4}", sha256("/b"))),
        ] {
            assert_eq!(unique(wanted, root.as_ref(), |name| name == wanted), name);
        }
    }

    #[test]
    fn a_name_lasts_until_its_workspace_is_gone() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().join("dual") };
        let [a, b, c] = ["a/shop", "b/shop", "c/shop"].map(|path| directory.path().join(path));
        [&a, &b, &c].iter().for_each(|root| std::fs::create_dir_all(root).unwrap());
        let name = |root| claim(&home, root, None).unwrap();
        let (first, second) = (name(&a), name(&b));
        assert!(first == "shop" && second.starts_with("shop-"));
        std::fs::remove_dir(&a).unwrap();
        assert_eq!([name(&b), name(&c)], [second, first]);
    }
}
