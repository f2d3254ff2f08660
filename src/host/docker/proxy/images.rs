//! Requests that use an image or set a tag.

use std::collections::HashMap;

use serde_json::Value;

use super::request::ClientRequest;
use super::{Action, Proxy, Refusal, Reviewed};
use crate::common::model::logs::OrLog;
use crate::host::docker::images::bases::{self, Bases};
use crate::host::docker::images::context::Context;
use crate::host::docker::images::swap::{self, Direction, Swap};
use crate::host::docker::{DockerError, Result};
use crate::host::engine::with_tag;
use crate::host::policy::api::{Target, field_mut};
use crate::host::state::claims::Kind;

/// A push, a pull or a save that goes under the typed names.
#[derive(Default)]
pub struct Transfer {
    swaps: Vec<Swap>,
    /// The answer is an archive, and not lines of progress.
    pub is_save: bool,
    /// The last line of the engine's answer was no error.
    is_going_well: bool,
    /// The engine's answer has come to its end.
    pub is_whole: bool,
}

/// The engine's tags before a load, which sets the tags that its archive has.
pub struct Load(HashMap<String, String>);

impl Proxy {
    /// Puts the engine's names for this workspace's images in a request.
    pub(super) async fn resolve_images(&self, request: &mut ClientRequest) -> Reviewed<()> {
        let (method, words) = (request.method.as_str(), request.target.words());
        let place = match (method, &words[..]) {
            ("POST", ["containers", "create"]) => return self.resolve_containers_image(request).await,
            ("DELETE", ["images", _, ..]) => 1..words.len(),
            (_, ["images", _, .., "json" | "history" | "tag"]) => 1..words.len() - 1,
            _ => 0..0,
        };
        let target = &mut request.target;
        if !place.is_empty() {
            let name = self.image_to_use(&target.segments[place.clone()].join("/")).await?;
            target.segments.splice(place, name.split('/').map(String::from));
        }
        match (method, &target.words()[..]) {
            // `compose commit` takes its tag from the line, and not from the project's files.
            ("POST", ["commit"]) => self.resolve_new_tag(target).await?,
            _ if self.keeps_names => {}
            ("POST", ["images", _, .., "tag"]) => self.resolve_new_tag(target).await?,
            ("POST", ["images", "create"]) if !target.values("fromSrc").is_empty() => {
                self.resolve_new_tag(target).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn image_to_use(&self, name: &str) -> Result<String> {
        if self.keeps_names {
            return swap::wait_for(&self.owner, name).await.map(|()| name.into());
        }
        self.owner.image_to_use(name).await
    }

    async fn resolve_containers_image(&self, request: &mut ClientRequest) -> Reviewed<()> {
        let mut body = request.json()?;
        if let Some(Value::String(image)) = field_mut(&mut body, "Image") {
            *image = self.image_to_use(image).await.map_err(Refusal::of_create)?;
            request.set_json(&body);
        }
        Ok(())
    }

    async fn resolve_new_tag(&self, target: &mut Target) -> Result<()> {
        let wanted = with_given_tag(&target.values("repo").pop().unwrap_or_default(), target);
        let actual = self.owner.image_to_make(&wanted).await?;
        if actual != wanted
            && let Some((repository, tag)) = actual.rsplit_once(':')
        {
            target.set("repo", [repository.into()]);
            target.set("tag", [tag.into()]);
        }
        Ok(())
    }

    /// What to do about a request for an image that the guard has let through.
    pub(super) async fn review_image(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        if request.method == "POST" && request.target.words() == ["images", "load"] {
            return Ok(Action::Load(Load(swap::tags_without_swaps(&self.owner).await?)));
        }
        let mut transfer = Transfer { is_save: request.method == "GET", ..Transfer::default() };
        let started = self.start_transfer(&request.method, &mut request.target, &mut transfer).await;
        let mut action = if transfer.swaps.is_empty() { Action::Forward } else { Action::Transfer(transfer) };
        if started.is_err() {
            self.end_transfer(&mut action).await;
        }
        Ok(started.map(|()| action)?)
    }

    async fn start_transfer(&self, method: &str, target: &mut Target, transfer: &mut Transfer) -> Result<()> {
        match (method, &target.words()[..]) {
            ("POST", ["images", "create"]) if let Some(repository) = target.values("fromImage").pop() => {
                let typed = self.as_typed(with_given_tag(&repository, target))?;
                transfer.swaps.extend(self.swap(&typed, Direction::In).await?);
                if let (false, Some((repository, tag))) = (transfer.swaps.is_empty(), typed.rsplit_once(':')) {
                    target.set("fromImage", [repository.into()]);
                    target.set("tag", [tag.into()]);
                }
            }
            ("POST", ["images", name @ .., "push"]) if !name.is_empty() => {
                let (typed, end) = (self.as_typed(with_given_tag(&name.join("/"), target))?, name.len() + 1);
                transfer.swaps.extend(self.swap(&typed, Direction::Out).await?);
                if let (true, Some((repository, tag))) = (self.keeps_names && has_tag(&typed), typed.rsplit_once(':')) {
                    target.segments.splice(1..end, repository.split('/').map(String::from));
                    target.set("tag", [tag.into()]);
                }
            }
            ("GET", ["images", name @ .., "get"]) => {
                let mut names = if name.is_empty() { target.values("names") } else { vec![name.join("/")] };
                // With no tag the engine would save every checkout's tags.
                for typed in names.iter_mut().filter(|typed| !has_tag(typed)) {
                    if self.owner.check_all_tags(typed).await.is_err() {
                        *typed = with_tag(typed);
                    }
                }
                // Two saves take their locks in one order.
                let mut tags: Vec<String> = names.iter().filter(|it| has_tag(it)).map(|it| with_tag(it)).collect();
                tags.sort();
                tags.dedup();
                for tag in tags {
                    transfer.swaps.extend(self.swap(&tag, Direction::Out).await?);
                }
                match (name.len(), &names[..]) {
                    (length @ 1.., [only]) => {
                        drop(target.segments.splice(1..=length, only.split('/').map(String::from)))
                    }
                    _ => target.set("names", names),
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Compose was given the engine's names, and a registry knows the names in the project's files.
    fn as_typed(&self, name: String) -> Result<String> {
        if !self.keeps_names || !has_tag(&name) {
            return Ok(name);
        }
        Ok(self.owner.wanted(Kind::Image, &with_tag(&name), &self.owner.claims()?))
    }

    /// `None` if the engine's tag of that name is the right one already.
    async fn swap(&self, name: &str, direction: Direction) -> Result<Option<Swap>> {
        let owner = &self.owner;
        let own = match direction {
            _ if name.contains('@') => return Ok(None),
            _ if !has_tag(name) => return owner.check_all_tags(name).await.map(|()| None),
            Direction::In if owner.renamed_image(name)?.is_some() => owner.image_to_make(name).await?,
            _ => owner.image_to_use(name).await?,
        };
        if own == name { Ok(None) } else { Swap::start(owner, name, &own, direction).await.map(Some) }
    }

    pub(super) async fn end_transfer(&self, action: &mut Action) {
        let Action::Transfer(transfer) = action else { return };
        let has_succeeded = transfer.is_whole.then_some(transfer.is_going_well);
        for swap in transfer.swaps.drain(..) {
            swap.end(&self.owner, has_succeeded).await.or_log("give an image's tag back");
        }
    }

    pub(super) async fn follow_transfer(&self, transfer: &mut Transfer, line: &Value) {
        transfer.is_going_well = ["error", "errorDetail", "message"].iter().all(|field| line[field].is_null());
        for swap in &mut transfer.swaps {
            swap.watch(&self.owner).await.or_log("look at a swapped tag");
        }
    }

    /// Moves each tag that a line of a load's answer names to the workspace's own name.
    pub(super) async fn follow_load(&self, Load(before): &Load, line: &Value) -> Result<()> {
        let names = line["stream"].as_str().and_then(|text| text.strip_prefix("Loaded image: ")).unwrap_or_default();
        for name in names.trim().split(',').filter(|name| !name.is_empty() && !name.starts_with("sha256:")) {
            let own = self.owner.image_to_make(name).await?;
            if own != name {
                self.owner.set_tag(&own, Some(name)).await?;
                swap::give_back(&self.owner, name, before.get(&with_tag(name)).map(String::as_str)).await?;
            }
        }
        Ok(())
    }

    /// Whether the request is for a build whose Dockerfile, which is in its body, may need other names.
    pub(super) fn reads_context(&self, request: &ClientRequest) -> Result<bool> {
        let target = &request.target;
        let is_build = self.is_own && !self.keeps_names && request.method == "POST" && target.words() == ["build"];
        Ok(is_build
            && !target.may_be_on("pull")
            && !target.may_be_on("remote")
            && !self.owner.renamed_images()?.is_empty())
    }

    /// A build by a client other than compose.
    pub(super) async fn build(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let is_in_session = request.target.words() == ["grpc"] || request.target.values("remote") == ["client-session"];
        if is_in_session && !self.owner.is_main() {
            return Err(Refusal::new(
                403,
                "a build over BuildKit's own connection would use and replace the main checkout's images",
                "call `docker build` by that name, from PATH",
            ));
        }
        if let Some((file, _)) = request.file.take() {
            let name = request.target.values("dockerfile").pop().filter(|name| !name.is_empty());
            let read = move || Context::read(file, name.as_deref().unwrap_or("Dockerfile"));
            let context = blocking(read).await.map_err(DockerError::io("read the build's context"))?;
            let given = request.target.values("buildargs").pop().and_then(|text| serde_json::from_str(&text).ok());
            let arguments = bases::pairs(&given.unwrap_or_default());
            let tags = request.target.values("t");
            let bases = Bases { owner: &self.owner, arguments, contexts: Vec::new(), upcoming: Vec::new(), tags };
            let text = bases.rewrite(context.dockerfile.as_deref().unwrap_or("FROM scratch")).await?;
            let write = move || {
                let file = context.with_dockerfile(text.as_deref())?;
                file.metadata().map(|found| (file, found.len()))
            };
            request.file = Some(blocking(write).await.map_err(DockerError::io("write the build's context"))?);
        }
        let mut tags = request.target.values("t");
        for tag in &mut tags {
            *tag = self.owner.image_to_make(tag).await?;
        }
        request.target.set("t", tags);
        Ok(Action::Forward)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn has_tag(name: &str) -> bool {
    name.rsplit('/').next().is_some_and(|last| last.contains(':'))
}

/// The request's `tag`, which may be a digest, takes the place of any that the name has.
fn with_given_tag(name: &str, target: &Target) -> String {
    let repository = name.rsplit_once(':').filter(|_| has_tag(name)).map_or(name, |(repository, _)| repository);
    match target.values("tag").pop().filter(|tag| !tag.is_empty() && !name.is_empty() && !name.contains('@')) {
        Some(digest) if digest.contains(':') => format!("{repository}@{digest}"),
        Some(tag) => format!("{repository}:{tag}"),
        None => name.into(),
    }
}
