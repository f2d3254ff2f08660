//! Requests that use an image or set a tag.

use std::collections::BTreeSet;
use std::io::Seek;

use serde_json::Value;

use super::request::ClientRequest;
use super::{Action, Proxy, Refusal, Reviewed};
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::docker::images::bases::{self, Bases};
use crate::host::docker::images::context::Context;
use crate::host::docker::images::saved;
use crate::host::docker::images::swap::{self, Direction, Swap};
use crate::host::docker::{DockerError, Result};
use crate::host::engine::with_tag;
use crate::host::policy::api::{Target, field_mut};
use crate::host::state::claims::Kind;

/// A push, a pull, a save or a load that goes under the typed names.
#[derive(Default)]
pub struct Transfer {
    swaps: Vec<Swap>,
    /// The names that need no swap.
    unchanged: Vec<String>,
    /// The answer is an archive, and not lines of progress.
    pub is_save: bool,
    /// The last line of the engine's answer was no error.
    is_going_well: bool,
    /// The engine's answer has come to its end.
    pub is_whole: bool,
}

impl Transfer {
    /// Notes a line of the engine's answer.
    pub fn follow(&mut self, line: &Value) {
        self.is_going_well = ["error", "errorDetail", "message"].iter().all(|field| line[field].is_null());
    }
}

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
        let (target, mut names) = (&mut request.target, Vec::new());
        if !place.is_empty() {
            let name = self.image_to_use(&target.segments[place.clone()].join("/")).await?;
            target.segments.splice(place, name.split('/').map(String::from));
            names.push(name);
        }
        let sets_tag = match (method, &target.words()[..]) {
            // `compose commit` takes its tag from the line, and not from the project's files.
            ("POST", ["commit"]) => true,
            ("POST", ["images", _, .., "tag"]) => !self.keeps_names,
            ("POST", ["images", "create"]) => !self.keeps_names && !target.values("fromSrc").is_empty(),
            _ => false,
        };
        if sets_tag {
            names.push(self.resolve_new_tag(target).await?);
        }
        Ok(self.hold_tags(request, &names).await?)
    }

    async fn hold_tags(&self, request: &mut ClientRequest, names: &[String]) -> Result<()> {
        if !names.is_empty() {
            request.tag_locks.extend(swap::hold(&self.owner, names).await?);
        }
        Ok(())
    }

    async fn image_to_use(&self, name: &str) -> Result<String> {
        if self.keeps_names { Ok(name.into()) } else { self.owner.image_to_use(name).await }
    }

    async fn resolve_containers_image(&self, request: &mut ClientRequest) -> Reviewed<()> {
        let mut body = request.json()?;
        if let Some(Value::String(image)) = field_mut(&mut body, "Image") {
            *image = self.image_to_use(image).await.map_err(Refusal::of_create)?;
            self.hold_tags(request, std::slice::from_ref(image)).await?;
            request.set_json(&body);
        }
        Ok(())
    }

    /// Returns the engine's name for the tag.
    async fn resolve_new_tag(&self, target: &mut Target) -> Result<String> {
        let wanted = with_given_tag(&target.values("repo").pop().unwrap_or_default(), target);
        let actual = self.owner.image_to_make(&wanted).await?;
        if actual != wanted
            && let Some((repository, tag)) = actual.rsplit_once(':')
        {
            target.set("repo", [repository.into()]);
            target.set("tag", [tag.into()]);
        }
        Ok(actual)
    }

    /// What to do about a request for an image that the guard has let through.
    pub(super) async fn review_image(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let is_load = request.method == "POST" && request.target.words() == ["images", "load"];
        let mut transfer = Transfer { is_save: request.method == "GET", ..Transfer::default() };
        let started = async {
            if is_load {
                let names = self.tags_to_load(request).await?;
                self.swap_all(names, Direction::Load, &mut transfer).await?;
            } else {
                self.start_transfer(&request.method, &mut request.target, &mut transfer).await?;
            }
            self.hold_tags(request, &transfer.unchanged).await
        };
        let started = started.await;
        let mut action = match transfer.swaps[..] {
            [] if is_load => Action::Load,
            [] => Action::Forward,
            _ => Action::Transfer(transfer),
        };
        if started.is_err() {
            self.end_transfer(&mut action).await;
        }
        Ok(started.map(|()| action)?)
    }

    /// Empty if the archive was not read.
    async fn tags_to_load(&self, request: &mut ClientRequest) -> Result<Vec<String>> {
        let Some((file, _)) = &mut request.file else { return Ok(Vec::new()) };
        let mut copy = file.try_clone().map_err(DockerError::io("read the archive"))?;
        let tags = blocking(move || saved::tags(&mut copy)).await;
        file.rewind().map_err(DockerError::io("read the archive"))?;
        match tags {
            Ok(tags) => Ok(tags),
            // Whichever tags the archive has, they keep their names.
            Err(_) if self.owner.is_main() && self.owner.renamed_images()?.is_empty() => {
                self.hold_tags(request, &swap::swappable_tags(&self.owner)?).await.map(|()| Vec::new())
            }
            Err(cause) => Err(DockerError::Refused(
                Failure::new(format!("cannot tell which tags the archive would replace: {cause}"))
                    .hint("decompress it on the way, as in `xz -dc FILE | docker load`"),
            )),
        }
    }

    async fn start_transfer(&self, method: &str, target: &mut Target, transfer: &mut Transfer) -> Result<()> {
        match (method, &target.words()[..]) {
            ("POST", ["images", "create"]) if let Some(repository) = target.values("fromImage").pop() => {
                let typed = self.as_typed(with_given_tag(&repository, target))?;
                self.swap(&typed, Direction::Pull, transfer).await?;
                if let (false, Some((repository, tag))) = (transfer.swaps.is_empty(), typed.rsplit_once(':')) {
                    target.set("fromImage", [repository.into()]);
                    target.set("tag", [tag.into()]);
                }
            }
            ("POST", ["images", name @ .., "push"]) if !name.is_empty() => {
                let (typed, end) = (self.as_typed(with_given_tag(&name.join("/"), target))?, name.len() + 1);
                self.swap(&typed, Direction::Out, transfer).await?;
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
                self.swap_all(names.iter().filter(|name| has_tag(name)), Direction::Out, transfer).await?;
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

    async fn swap_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        direction: Direction,
        transfer: &mut Transfer,
    ) -> Result<()> {
        // Every process takes its locks in one order.
        for tag in names.into_iter().map(|name| with_tag(name.as_ref())).collect::<BTreeSet<String>>() {
            self.swap(&tag, direction, transfer).await?;
        }
        Ok(())
    }

    /// Swaps the engine's tag of that name, unless it is the right one already.
    async fn swap(&self, name: &str, direction: Direction, transfer: &mut Transfer) -> Result<()> {
        let owner = &self.owner;
        let own = match direction {
            _ if name.contains('@') => return Ok(()),
            _ if !has_tag(name) => return owner.check_all_tags(name).await,
            Direction::Load => owner.image_to_make(name).await?,
            Direction::Pull if owner.renamed_image(name)?.is_some() => owner.image_to_make(name).await?,
            _ => owner.image_to_use(name).await?,
        };
        if own == name {
            transfer.unchanged.push(own);
        } else {
            transfer.swaps.push(Swap::start(owner, name, &own, direction).await?);
        }
        Ok(())
    }

    pub(super) async fn end_transfer(&self, action: &mut Action) {
        let Action::Transfer(transfer) = action else { return };
        let has_succeeded = transfer.is_whole.then_some(transfer.is_going_well);
        for swap in transfer.swaps.drain(..) {
            swap.end(&self.owner, has_succeeded).await.or_log("give an image's tag back");
        }
    }

    /// Claims each tag that a line of a load's answer names, for a load whose archive was not read.
    pub(super) async fn follow_load(&self, line: &Value) -> Result<()> {
        let names = line["stream"].as_str().and_then(|text| text.strip_prefix("Loaded image: ")).unwrap_or_default();
        for name in names.trim().split(',').filter(|name| !name.is_empty() && !name.starts_with("sha256:")) {
            self.owner.image_to_make(name).await?;
        }
        Ok(())
    }

    /// Whether the request's body is an archive whose names may mean something else to the engine.
    pub(super) fn reads_context(&self, request: &ClientRequest) -> Result<bool> {
        let (owner, target) = (&self.owner, &request.target);
        Ok(match target.words()[..] {
            _ if !self.is_own || request.method != "POST" => false,
            ["build"] => !target.may_be_on("remote") && !owner.renamed_images()?.is_empty(),
            ["images", "load"] => !owner.is_main() || !swap::swappable_tags(owner)?.is_empty(),
            _ => false,
        })
    }

    /// A BuildKit client keeps this connection open for as long as its build runs. dual cannot read the names in it.
    pub(super) async fn start_session(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let tags = if self.keeps_names { self.build_tags.clone() } else { swap::swappable_tags(&self.owner)? };
        self.hold_tags(request, &tags).await?;
        Ok(Action::Forward)
    }

    pub(super) async fn build(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let is_in_session = request.target.words() == ["grpc"] || request.target.values("remote") == ["client-session"];
        if is_in_session && !self.keeps_names && !self.owner.is_main() {
            return Err(Refusal::new(
                403,
                "a build over BuildKit's own connection would use and replace the main checkout's images",
                "call `docker build` by that name, from PATH",
            ));
        }
        let mut held = self.own_context(request).await?;
        let mut tags = request.target.values("t");
        if !self.keeps_names {
            for tag in &mut tags {
                *tag = self.owner.image_to_make(tag).await?;
            }
            request.target.set("t", tags.clone());
        }
        held.extend(tags);
        self.hold_tags(request, &held).await?;
        Ok(Action::Forward)
    }

    /// Gives the Dockerfile in a saved context the engine's names. Returns the images that keep their names.
    async fn own_context(&self, request: &mut ClientRequest) -> Result<Vec<String>> {
        let Some((file, _)) = request.file.take() else { return Ok(Vec::new()) };
        let (owner, target, claims) = (&self.owner, &request.target, self.owner.claims()?);
        let name = target.values("dockerfile").pop().filter(|name| !name.is_empty());
        let read = move || Context::read(file, name.as_deref().unwrap_or("Dockerfile"));
        let context = blocking(read).await.map_err(DockerError::io("read the build's context"))?;
        let given = target.values("buildargs").pop().and_then(|text| serde_json::from_str(&text).ok());
        let tags = target.values("t").iter().map(|tag| owner.wanted(Kind::Image, &with_tag(tag), &claims)).collect();
        let mut bases = Bases::new(owner, bases::pairs(&given.unwrap_or_default()), tags);
        bases.pulls = target.may_be_on("pull");
        let text = bases.rewrite(context.dockerfile.as_deref().unwrap_or("FROM scratch")).await?;
        let write = move || {
            let file = context.with_dockerfile(text.as_deref())?;
            file.metadata().map(|found| (file, found.len()))
        };
        request.file = Some(blocking(write).await.map_err(DockerError::io("write the build's context"))?);
        Ok(bases.unchanged)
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
