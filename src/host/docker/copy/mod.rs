//! `data = "copy"`: a linked worktree's new volumes start as copies of the main checkout's. `dual reset` is here too.
//!
//! The shim or the proxy decides what to copy, before any container mounts the volumes. A worker, which is a process
//! of its own, then does all that changes the engine, so that it can end the pause whatever becomes of its caller.

mod client;
pub mod fit;
mod job;
mod pause;
mod replace;
pub mod reset;
pub mod source;
pub mod worker;

use std::borrow::Borrow;

use futures_util::future::join_all;
use serde_json::json;

use self::fit::Misfit;
use self::job::{Job, NewVolume};
use self::source::Source;
use super::owner::{Found, OWNER, Owner};
use super::{Result, block_on};
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Failure};
use crate::host::config::grants;
use crate::host::state::claims::Kind;
use crate::host::state::copies::{self, PauseState};
use crate::host::state::git::Repository;
use crate::host::state::names;
use crate::host::state::workspace_dir::LOCK_TIMEOUT;

/// It marks a volume that began as a copy. Its value is the name of the volume that was copied.
pub const COPIED_FROM: &str = "dual.copied-from";
/// Its value is the volume's key in the compose files.
pub const COMPOSE_KEY: &str = "com.docker.compose.volume";

/// A volume that the workspace is about to have.
pub struct Wanted {
    /// The engine's name for it.
    pub name: String,
    /// The name that the user knows it by.
    pub shown: String,
    pub labels: serde_json::Map<String, serde_json::Value>,
    pub original: Original,
}

/// What the source has for a new volume.
pub enum Original {
    Fit(Found),
    Unfit(Misfit),
}

impl Owner {
    /// Whether this is a linked worktree with `data = "copy"`. It asks the engine nothing.
    pub fn copies_data(&self) -> bool {
        // A submodule has a git directory of its own also in a linked worktree.
        let is_linked = !self.is_main() || Repository::around(&self.root).is_some_and(|it| it.own != it.common);
        is_linked && grants::copies_data(&self.home, &self.root, &self.invocation)
    }

    /// Where new volumes come from. If there is no such place, this says that these volumes start empty.
    pub fn source_for(&self, shown: &[&str]) -> Result<Option<Source<'_>>> {
        let cause = match Source::main(self)? {
            // In a bare repository, a worktree may be the main checkout.
            Some(source) if source.theirs.root == self.root => return Ok(None),
            _ if copies::starts_empty(&self.home, &self.identity.id).read()?.is_some() => {
                "the last reset here was `dual reset --empty`"
            }
            Some(source) => return Ok(Some(source)),
            None => "the repository has no main checkout to copy from",
        };
        if !shown.is_empty() {
            note_empty(shown, cause);
        }
        Ok(None)
    }

    /// Returns when no volume of the workspace holds a part of a copy, and says whether any did. A volume is noted before
    /// it is made, so call this after seeing that a volume exists.
    pub async fn settle_copies(&self) -> Result<bool> {
        if copies::unfinished(&self.home, &self.identity.id).read()?.is_none() {
            return Ok(false);
        }
        client::run(self, &Job::Settle).await.map(|()| true)
    }

    /// Resumes the containers that a worker has left paused, because it was killed together with its caller.
    pub fn end_abandoned_pause(&self) {
        if matches!(copies::pause_state(&self.home, &self.root), Ok(PauseState::Abandoned)) {
            block_on(client::run(self, &Job::Settle)).or_log("end an abandoned pause");
        }
    }

    /// Returns when no container of this checkout is paused for a copy.
    pub async fn await_pause(&self) -> Result<()> {
        let deadline = tokio::time::Instant::now() + LOCK_TIMEOUT;
        loop {
            match copies::pause_state(&self.home, &self.root)? {
                PauseState::Absent => return Ok(()),
                PauseState::Abandoned => return client::run(self, &Job::Settle).await,
                PauseState::Held if tokio::time::Instant::now() > deadline => {
                    return Err(copies::lock(&self.home, &self.root)?.timed_out().into());
                }
                PauseState::Held => tokio::time::sleep(copies::POLL_INTERVAL).await,
            }
        }
    }

    pub async fn lacks_volume(&self, name: &str) -> Result<bool> {
        Ok(self.inspect(Kind::Volume, name).await?.is_none_or(|found| found.name != name))
    }
}

impl Source<'_> {
    /// Makes the volumes, with all copies taken at one moment. A volume that cannot be a copy is made empty, so that
    /// the user is told only once.
    pub async fn make(&self, wanted: Vec<Wanted>) -> Result<()> {
        let mut volumes = Vec::new();
        for Wanted { name, shown, mut labels, original } in wanted {
            labels.insert(OWNER.into(), json!(self.own.label()));
            let original = match original {
                Original::Fit(original) => Some(original.name),
                Original::Unfit(misfit) => {
                    self.note_misfit(&shown, &misfit);
                    None
                }
            };
            labels.extend(original.iter().map(|original| (COPIED_FROM.into(), json!(original))));
            volumes.push(NewVolume { name, shown, labels, original });
        }
        if volumes.is_empty() {
            return Ok(());
        }
        client::run(self.own, &Job::Make { source: self.theirs.root.clone(), volumes }).await
    }

    pub fn note_misfit(&self, shown: &str, misfit: &Misfit) {
        let hint = matches!(misfit, Misfit::OtherImage { .. }).then(|| self.way_to_copy_anyway());
        Failure { hint, ..Failure::new(format!("the volume {shown} is not copied, because {misfit}")) }.print();
    }

    fn way_to_copy_anyway(&self) -> String {
        let name = names::known_among(&names::all(&self.own.home).unwrap_or_default(), &self.theirs.identity);
        format!("if this image can read that data, `dual reset --from {name}` copies it all the same")
    }
}

pub fn note_empty(shown: &[&str], cause: &str) {
    let verb = if shown.len() == 1 { "starts" } else { "start" };
    report::note(format!("{} {verb} empty, because {cause}", volumes(shown)));
}

/// The volumes' names as a part of a sentence.
fn volumes(shown: &[impl Borrow<str>]) -> String {
    format!("the {} {}", if shown.len() == 1 { "volume" } else { "volumes" }, shown.join(", "))
}

/// Runs the requests at once, and returns the first error. None is given up, because the engine would act on it all the same.
async fn all(requests: impl IntoIterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    join_all(requests).await.into_iter().collect()
}
