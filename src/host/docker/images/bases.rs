//! Gives a build this workspace's images to build on. BuildKit asks for them where dual cannot see it, so the build gets
//! a copy of its Dockerfile that has the engine's names.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use super::Renamed;
use super::dockerfile::{self, Arguments, Base};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::docker::owner::Owner;
use crate::host::docker::{DockerError, Result};
use crate::host::engine::with_tag;
use crate::host::state::{files, sha256};

/// How a named context says that it is an image.
const IMAGE_CONTEXT: &str = "docker-image://";

/// What decides which images a Dockerfile means.
pub struct Bases<'a> {
    pub owner: &'a Owner,
    pub arguments: Arguments,
    /// The build's named contexts. Each takes the place of the image with its name.
    pub contexts: Vec<(String, String)>,
    /// The tags that the builds of the same command set, which need not exist yet.
    pub upcoming: Vec<String>,
    /// The tags that this build sets.
    pub tags: Vec<String>,
    /// The classic builder is to pull every image, which sets the engine's tag of that name.
    pub pulls: bool,
    /// The images that were found to keep their names. The caller must `swap::hold` them during the build.
    pub unchanged: Vec<String>,
}

impl<'a> Bases<'a> {
    pub fn new(owner: &'a Owner, arguments: Arguments, tags: Vec<String>) -> Self {
        let (contexts, upcoming, unchanged) = Default::default();
        Self { owner, arguments, contexts, upcoming, tags, pulls: false, unchanged }
    }

    /// The Dockerfile with the engine's names. `None` if it needs no change.
    pub async fn rewrite(&mut self, text: &str) -> Result<Option<String>> {
        let changes = self.changes(text).await?;
        Ok((!changes.is_empty()).then(|| dockerfile::with_names(text, &changes)))
    }

    /// The named contexts that have the effect of `rewrite`, for a Dockerfile that must stay where it is.
    pub async fn as_contexts(&mut self, text: &str) -> Result<Vec<(String, String)>> {
        let mut contexts = Vec::new();
        for (Base { name, is_also_stage, .. }, actual) in self.changes(text).await? {
            if is_also_stage {
                let message = format!("`{name}` is both a stage of the Dockerfile and an image of this workspace's");
                return Err(DockerError::Refused(Failure::new(message).hint("give the stage another name")));
            }
            contexts.push((name.trim_end_matches(":latest").into(), format!("{IMAGE_CONTEXT}{actual}")));
        }
        Ok(contexts)
    }

    /// Each named context whose image has another name on the engine, with its new value.
    pub async fn changed_contexts(&mut self) -> Result<Vec<(String, String)>> {
        let mut changed = Vec::new();
        for (name, value) in self.contexts.clone() {
            if let Some(image) = value.strip_prefix(IMAGE_CONTEXT)
                && let Some(actual) = self.other_name(image).await?
            {
                changed.push((name, format!("{IMAGE_CONTEXT}{actual}")));
            }
        }
        Ok(changed)
    }

    async fn changes(&mut self, text: &str) -> Result<Vec<(Base, String)>> {
        let unknown = |name: &str, why: String| {
            let message = format!("cannot tell whether the Dockerfile builds on this workspace's `{name}`: {why}");
            DockerError::Refused(
                Failure::new(message).hint("spell out the image's name, or give it in a build argument"),
            )
        };
        let bases = match dockerfile::bases(text, &self.arguments) {
            Ok(bases) => bases,
            Err(cause) => {
                let is_mentioned = |tag: &String| tag.rsplit_once(':').is_some_and(|(name, _)| text.contains(name));
                let mentioned = self.owner.renamed_images()?.into_iter().find(is_mentioned);
                return mentioned.map_or(Ok(Vec::new()), |name| Err(unknown(&name, cause.to_string())));
            }
        };
        let (mut changes, mut starts) = (Vec::new(), Vec::new());
        for base in bases {
            if self.has_context(&base.name) {
                continue;
            }
            if base.name.contains('*') {
                let patterns = [WildMatch::new(&with_tag(&base.name)), WildMatch::new(&base.name)];
                let matches = |tag: &String| patterns.iter().any(|pattern| pattern.matches(tag));
                if let Some(name) = self.owner.renamed_images()?.into_iter().find(matches) {
                    return Err(unknown(&name, format!("only the builder can fill in `{}`", base.name)));
                }
                continue;
            }
            let actual = self.other_name(&base.name).await?;
            if base.is_in_from {
                starts.push(actual.clone().unwrap_or_else(|| base.name.clone()));
            }
            changes.extend(actual.map(|actual| (base, actual)));
        }
        self.check_triggers(text, &starts).await?;
        Ok(changes)
    }

    fn has_context(&self, image: &str) -> bool {
        self.contexts.iter().any(|(name, _)| with_tag(name) == with_tag(image))
    }

    /// An `ONBUILD` instruction is kept in an image, which may be pushed, so it cannot be given another name.
    /// `starts` has the engine's names for the images that the stages start from.
    async fn check_triggers(&mut self, text: &str, starts: &[String]) -> Result<()> {
        if self.owner.renamed_images()?.is_empty() {
            return Ok(());
        }
        let mut triggers = Vec::new();
        for image in starts {
            triggers.extend(self.owner.triggers(image).await?);
        }
        for name in dockerfile::in_triggers(text, &triggers) {
            if !self.has_context(&name) && self.other_name(&name).await?.is_some() {
                let message = format!("`{name}` in an ONBUILD instruction would not mean this workspace's image");
                let hint = format!("give the build the named context `{name}={IMAGE_CONTEXT}{name}`");
                return Err(DockerError::Refused(Failure::new(message).hint(hint)));
            }
        }
        Ok(())
    }

    /// The engine's name for an image, if that is another one.
    async fn other_name(&mut self, name: &str) -> Result<Option<String>> {
        let (tag, owner) = (with_tag(name), self.owner);
        let builds_it = self.tags.iter().any(|own| with_tag(own) == tag);
        let actual = match owner.renamed_image(name)? {
            Some(Renamed { sibling: Some(sibling), .. }) if self.pulls => {
                let message =
                    format!("the classic builder's `--pull` would replace the `{name}` that belongs to {sibling}");
                let hint = format!("run `docker pull {name}` here, and then build without `--pull`");
                return Err(DockerError::Refused(Failure::new(message).hint(hint)));
            }
            _ if self.pulls => name.into(),
            // The first build of `nginx` from `nginx` starts from the image that all checkouts have alike.
            Some(Renamed { own, sibling: None }) if builds_it && owner.image_id(&own).await?.is_none() => name.into(),
            Some(Renamed { own, .. }) if !builds_it && self.upcoming.contains(&tag) => own,
            _ => owner.image_to_use(name).await?,
        };
        if actual != name {
            return Ok(Some(actual));
        }
        self.unchanged.push(actual);
        Ok(None)
    }

    /// Keeps a changed Dockerfile, with the ignore file that belongs to the original, and returns its path.
    pub fn save(&self, text: &str, original: Option<&Path>) -> Result<PathBuf> {
        let ignored = original.and_then(|path| std::fs::read(path.with_added_extension("dockerignore")).ok());
        let hash = sha256([text.as_bytes(), b"\0", ignored.as_deref().unwrap_or(b"\0")].concat());
        let directory = self.owner.dir().directory.join("builds").join(&hash[..16]);
        files::private_directory(&directory)?;
        if let Some(ignored) = ignored {
            files::write(&directory.join("Dockerfile.dockerignore"), &ignored, 0o600)?;
        }
        files::write(&directory.join("Dockerfile"), text.as_bytes(), 0o600)?;
        Ok(directory.join("Dockerfile"))
    }
}

/// A Dockerfile's path and text. `None` if it is no file; the builder then reports the
/// error itself. A builder also takes `dockerfile` for `Dockerfile`.
pub fn read(path: &Path) -> Option<(PathBuf, String)> {
    let lower_case = path.ends_with("Dockerfile").then(|| path.with_file_name("dockerfile"));
    let path = [path.to_path_buf()].into_iter().chain(lower_case).find(|path| path.is_file())?;
    let text = String::from_utf8_lossy(&std::fs::read(&path).ok()?).into();
    Some((path, text))
}

/// The entries of a JSON object that have text as their values.
pub fn pairs<T: FromIterator<(String, String)>>(object: &serde_json::Value) -> T {
    let entries = object.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect()
}

/// Reads `NAME=value`. A name alone takes its value from the caller's variable.
pub fn assignment(word: &str, call: &Invocation) -> Option<(String, String)> {
    let (name, value) = word.split_once('=').or_else(|| Some((word, call.text_variable(word)?)))?;
    Some((name.into(), value.into()))
}
