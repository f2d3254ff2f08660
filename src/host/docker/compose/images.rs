//! The images that a project's services run or build on, where this workspace has its own.

use std::path::Path;

use serde_json::Value;

use super::Compose;
use super::starting::select;
use crate::common::model::invocation::Invocation;
use crate::host::compose::{Model, Names, Origin, Overlay, Service};
use crate::host::docker::images::bases::{self, Bases};
use crate::host::docker::images::remote;
use crate::host::docker::steps::Steps;
use crate::host::docker::{DockerError, Result};
use crate::host::engine::with_tag;
use crate::host::state::claims::Kind;

/// The verbs that may build.
const BUILDING: [&str; 6] = ["build", "create", "run", "scale", "up", "watch"];

impl Compose<'_> {
    /// Adds the images that services run and the project does not build, such as one from `docker build`.
    pub(super) fn name_other_images(&self, model: &Model, names: &mut Names) -> Result<()> {
        for tag in model.services().filter_map(|(_, service)| service.text("image")).map(with_tag) {
            if !names.iter().any(|(kind, wanted, _)| *kind == Kind::Image && *wanted == tag)
                && let Some(renamed) = self.owner.renamed_image(&tag)?
            {
                names.push((Kind::Image, tag, renamed.own));
            }
        }
        Ok(())
    }

    /// Has each build of the line start from this workspace's images, and fails if a service needs one that only another
    /// checkout has. Returns the engine's tags that the builds use or set.
    pub(super) async fn own_bases(&self, model: &Model, project: &str, overlay: &mut Overlay) -> Result<Vec<String>> {
        if !BUILDING.contains(&self.line.verb()) {
            return Ok(Vec::new());
        }
        let is_image = |(kind, name, _): (Kind, String, Origin)| (kind == Kind::Image).then_some(name);
        let built: Vec<String> = model.names(project).into_iter().filter_map(is_image).collect();
        let (selection, mut held) = (select(&self.line.rest, model), Vec::new());
        for (key, service) in model.services() {
            // Compose would first look in the registry, which may have a sibling's build.
            if let Some(image) = service.text("image").filter(|image| built.contains(&with_tag(image)))
                && self.owner.renamed_image(image)?.is_some()
                && !service.has("pull_policy")
                && !self.has_word("--no-build")
                && model.name().is_some()
            {
                overlay.service(key)["pull_policy"] = "never".into();
            }
            let outcome = match service.text("image") {
                image if service.is_built() => {
                    let image = image.map_or_else(|| format!("{project}-{key}"), String::from);
                    self.own_bases_of(key, service, &image, &built, overlay).await.map(|bases| held.extend(bases))
                }
                Some(image) if self.needs_local_image(service) && !built.contains(&with_tag(image)) => {
                    self.owner.image_to_use(image).await.map(drop)
                }
                _ => Ok(()),
            };
            if let Err(DockerError::Absent(_) | DockerError::Refused(_)) = outcome {
                let may_be_off = selection.is_all && !service.list("profiles").is_empty();
                let is_left_out = !selection.services.contains(key) && !selection.is_all;
                if is_left_out || may_be_off && !self.is_on(key)? {
                    continue;
                }
            }
            outcome?;
        }
        for tag in built {
            if self.owner.renamed_image(&tag)?.is_none() {
                held.push(tag);
            }
        }
        Ok(held)
    }

    fn needs_local_image(&self, service: Service<'_>) -> bool {
        let words = &self.line.rest;
        let pulls = words.windows(2).any(|pair| pair == ["--pull", "always"]) || self.has_word("--pull=always");
        self.line.verb() != "build" && !pulls && service.text("pull_policy") != Some("always")
    }

    fn has_word(&self, word: &str) -> bool {
        self.line.rest.iter().any(|known| known == word)
    }

    /// A watch builds again whenever the Dockerfile changes.
    fn watches(&self) -> bool {
        self.line.verb() == "watch" || self.line.verb() == "up" && (self.has_word("-w") || self.has_word("--watch"))
    }

    /// Whether a Dockerfile at a URL must be fetched, because BuildKit will build the service's image and may need other
    /// names. The line's socket reads what the classic builder sends.
    async fn reads_remote(&self, service: Service<'_>, image: &str) -> Result<bool> {
        let is_classic =
            self.call.text_variable("DOCKER_BUILDKIT").is_some_and(|value| ["0", "false"].contains(&value));
        if is_classic || self.has_word("--no-build") || self.owner.renamed_images()?.is_empty() {
            return Ok(false);
        }
        let own = self.owner.renamed_image(image)?.map_or(image.into(), |renamed| renamed.own);
        let is_asked = self.line.verb() == "build" || self.has_word("--build") || self.watches();
        Ok(is_asked || service.text("pull_policy") == Some("build") || self.owner.image_id(&own).await?.is_none())
    }

    /// `image` is the name of what the service builds. Returns the images that the build uses under their own names.
    async fn own_bases_of(
        &self,
        key: &str,
        service: Service<'_>,
        image: &str,
        built: &[String],
        overlay: &mut Overlay,
    ) -> Result<Vec<String>> {
        let build = service.get("build");
        if build["pull"] == true || self.line.verb() == "build" && self.has_word("--pull") {
            return Ok(Vec::new());
        }
        let tags = [image].into_iter().chain(service.tags()).map(String::from).collect();
        let mut bases = Bases::new(self.owner, bases::pairs(&build["args"]), tags);
        bases.arguments.extend(self.build_arguments());
        bases.contexts = bases::pairs(&build["additional_contexts"]);
        bases.upcoming = built.into();
        let mut contexts = bases.changed_contexts().await?;
        let context = build["context"].as_str().or(build.as_str()).unwrap_or_default();
        let (file, is_remote) = (build["dockerfile"].as_str().unwrap_or("Dockerfile"), remote::is_url(context));
        let (path, text) = match build["dockerfile_inline"].as_str() {
            Some(inline) => (None, Some(inline.into())),
            None if is_remote && self.reads_remote(service, image).await? => {
                (None, Some(remote::dockerfile(self.call, context, [format!("--file={file}")])?))
            }
            None => bases::read(&Path::new(context).join(file)).unzip(),
        };
        // A copy would not follow the changes to a watched Dockerfile.
        let stays = self.watches() || is_remote && !build["dockerfile_inline"].is_string();
        if let Some(text) = &text
            && stays
        {
            contexts.extend(bases.as_contexts(text).await?);
        } else if let Some(text) = &text
            && let Some(text) = bases.rewrite(text).await?
        {
            let (field, value) = match path {
                Some(path) => ("dockerfile", bases.save(&text, Some(&path))?.display().to_string()),
                None => ("dockerfile_inline", text),
            };
            overlay.service(key)["build"][field] = value.into();
        }
        for (name, value) in contexts {
            overlay.service(key)["build"]["additional_contexts"][name] = Value::from(value);
        }
        Ok(bases.unchanged)
    }

    /// The values of `compose build --build-arg`.
    fn build_arguments(&self) -> impl Iterator<Item = (String, String)> {
        let given = self.line.rest.windows(2).filter_map(|pair| match pair[0].as_str() {
            "--build-arg" => Some(pair[1].as_str()),
            _ => pair[1].strip_prefix("--build-arg="),
        });
        given.filter_map(|word| bases::assignment(word, self.call))
    }

    /// Compose's builder would push the tags with their suffixes, so `build --push` becomes a build and then a push.
    /// `call` ends before the verb.
    pub(super) fn split_push(&self, model: &Model, names: &Names, call: &Invocation) -> Option<Steps> {
        let is_push =
            |word: &&String| word.strip_prefix("--push").is_some_and(|rest| matches!(rest, "" | "=true" | "=1"));
        let is_renamed = names.iter().any(|(kind, wanted, actual)| *kind == Kind::Image && wanted != actual);
        let words = &self.line.rest;
        if self.line.verb() != "build" || !is_renamed || !words.iter().any(|word| is_push(&word)) {
            return None;
        }
        let [mut build, mut push] = [call.clone(), call.clone()];
        build.argv.extend(words.iter().filter(|word| !is_push(word)).map(Into::into));
        push.argv.push("push".into());
        if self.has_word("--with-dependencies") {
            push.argv.push("--include-deps".into());
        }
        let named = words.windows(2).filter(|pair| model.service(&pair[1]).is_some() && pair[0] != "--builder");
        push.argv.extend(named.map(|pair| (&pair[1]).into()));
        (!self.has_word("--print") && !self.has_word("--check")).then_some(Steps { pushes: vec![push], ..build.into() })
    }
}
