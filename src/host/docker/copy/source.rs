//! The workspace whose volumes are copied, and which of its volumes stands for one of this workspace's.

use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use serde_json::Value;

use super::fit::{Writer, short_name};
use crate::host::compose::project_name;
use crate::host::docker::Result;
use crate::host::docker::owner::{Found, Owner, WORKING_DIRECTORY, real_path};
use crate::host::docker::writers::Container;
use crate::host::engine::{Client, EngineRequest};
use crate::host::state::claims::Kind;
use crate::host::state::copies::checkout_top;
use crate::host::state::git::{Repository, main_checkout};
use crate::host::state::identity::Identity;

const CONFIG_FILES: &str = "com.docker.compose.project.config_files";

pub struct Source<'a> {
    pub own: &'a Owner,
    pub theirs: Owner,
    own_top: PathBuf,
    their_top: PathBuf,
}

impl<'a> Source<'a> {
    /// The same workspace in the main checkout, if the repository has one.
    pub fn main(own: &'a Owner) -> Result<Option<Self>> {
        let top = Repository::around(&own.root).and_then(|repository| main_checkout(&repository));
        let Some(top) = top.filter(|top| top.is_dir()) else { return Ok(None) };
        Self::at(own, &moved(&own.root, &checkout_top(&own.root), &top)).map(Some)
    }

    /// The workspace in that directory, which may never have been used with dual.
    pub fn at(own: &'a Owner, root: &Path) -> Result<Self> {
        let (identity, api) = (Identity::of(&own.home, root)?, Client::find(&own.invocation)?);
        let theirs = Owner::of(&own.home, identity, true, api, &own.invocation);
        Ok(Self { own, theirs, own_top: checkout_top(&own.root), their_top: checkout_top(root) })
    }

    /// A path's counterpart in the source's checkout. A path outside this checkout stays as it is.
    pub fn path(&self, path: &Path) -> PathBuf {
        moved(&real_path(path), &self.own_top, &self.their_top)
    }

    /// The names that the source may have for something, the likeliest first. A name may be made from its checkout's.
    pub fn spellings(&self, name: &str) -> Vec<String> {
        let their_directories = [&self.theirs.root].into_iter().chain(self.theirs.identity.former_roots.iter().rev());
        let depth = self.theirs.root.ancestors().position(|above| above == self.their_top).unwrap_or(0);
        let their_names = their_directories.filter_map(|root| root.ancestors().nth(depth)).map(project_name);
        let own_name = project_name(&self.own_top);
        let mut names = vec![name.to_string(), name.replace(&self.own.identity.id, &self.theirs.identity.id)];
        names.extend(their_names.filter_map(|theirs| with_word_replaced(name, &own_name, &theirs)));
        names.dedup();
        names
    }

    /// The projects that the source has containers of, and that start with the counterpart of this compose file.
    pub async fn projects_of(&self, file: &Path) -> Result<Vec<String>> {
        let (file, claims) = (self.path(file), self.own.claims()?);
        let has_file = |found: &&Found| first_compose_file(found).is_some_and(|first| real_path(&first) == file);
        let containers = self.theirs.containers(true).await?;
        let projects = containers.iter().filter(has_file).filter_map(Found::project);
        Ok(projects.map(|project| self.theirs.wanted(Kind::Project, project, &claims)).collect())
    }

    /// The first of these names under which the source has a volume. Each is spelled as a project's files would spell it.
    pub async fn volume(&self, names: impl IntoIterator<Item = String>) -> Result<Option<Found>> {
        for name in names {
            if let Some(found) = self.theirs.existing_volume(&name).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// The first of the files from which compose made the container.
pub fn first_compose_file(container: &Found) -> Option<PathBuf> {
    let first = container.labels[CONFIG_FILES].as_str()?.split(',').next()?;
    Some(Path::new(container.labels[WORKING_DIRECTORY].as_str()?).join(first))
}

impl Owner {
    /// The containers, in any state, that mount any of the volumes. Each is from an inspection.
    pub async fn mounting(&self, volumes: &[String]) -> Result<Vec<Found>> {
        let request = EngineRequest::new("list a volume's containers", "GET", "/containers/json").query("all", 1);
        let listed: Option<Vec<Value>> = self.api.json(&request.filter("volume", volumes).quick()).await?;
        let ids = listed.iter().flatten().filter_map(|entry| entry["Id"].as_str());
        let inspected = try_join_all(ids.map(|id| self.inspect(Kind::Container, id))).await?;
        Ok(inspected.into_iter().flatten().collect())
    }

    /// Those of the containers that write to the volume. A dev container is left out, because it runs no one program. So
    /// is an image that is named after its project, because each checkout builds its own under another name.
    pub fn writers_among(&self, containers: &[Found], volume: &str) -> Result<Vec<Writer>> {
        let (claims, mut writers) = (self.claims()?, Vec::new());
        for found in containers.iter().filter(|found| writes_to(found, volume)) {
            let container = Container(&found.details);
            let image = short_name(container.image());
            let after_project =
                found.project().and_then(|project| image.strip_prefix(project)?.strip_suffix(":latest"));
            if container.spec().is_none() && !after_project.is_some_and(|rest| rest.starts_with(['-', '_'])) {
                let service = container.service().map(String::from);
                writers.push(Writer { service, image: self.wanted(Kind::Image, &image, &claims) });
            }
        }
        Ok(writers)
    }
}

/// `container` is from an inspection.
pub fn writes_to(container: &Found, volume: &str) -> bool {
    let mut mounts = container.details["Mounts"].as_array().into_iter().flatten();
    mounts.any(|mount| mount["Name"] == volume && mount["RW"] == true)
}

fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or(path.into(), |within| to.components().chain(within.components()).collect())
}

/// `None` unless the name has that word, with no letter or digit next to it.
fn with_word_replaced(name: &str, word: &str, other: &str) -> Option<String> {
    let stands_alone = |&(start, _): &(usize, &str)| {
        !name[..start].ends_with(char::is_alphanumeric)
            && !name[start + word.len()..].starts_with(char::is_alphanumeric)
    };
    let (start, _) = name.match_indices(word).find(stands_alone)?;
    (!word.is_empty()).then(|| format!("{}{other}{}", &name[..start], &name[start + word.len()..]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_word_is_taken_for_the_checkouts_name() {
        for (name, expected) in
            [("fix", Some("shop")), ("app-fix_db", Some("app-shop_db")), ("prefix_db", None), ("fixtures", None)]
        {
            assert_eq!(super::with_word_replaced(name, "fix", "shop").as_deref(), expected);
        }
    }
}
