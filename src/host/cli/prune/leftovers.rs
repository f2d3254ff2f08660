//! The data that a checkout which is gone has left: what `dual prune` lists, and `dual prune --data` deletes.

use std::path::PathBuf;
use std::rc::Rc;

use indicatif::HumanBytes;

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result, printable};
use crate::host::cli::lifecycle::Ending;
use crate::host::cli::workspaces::{Known, Survey, Surveyed};
use crate::host::daemon::clearer::Clearer;
use crate::host::docker::stack::{Remains, Volume};
use crate::host::state::claims::Kind;
use crate::host::state::identity::Presence;
use crate::host::state::{Home, files, names};

pub struct Leftovers {
    pub known: Known,
    /// The name that its URL had. Another checkout may have that name by now.
    pub name: String,
    /// `None` for a user who has no engine.
    surveyed: Option<Rc<Surveyed>>,
    pub remains: Remains,
    tags: Vec<String>,
    private_home: Option<PathBuf>,
}

impl Leftovers {
    pub fn of(known: &Known, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Self> {
        let surveyed = known.survey(home, survey, invocation)?;
        let (remains, tags) = match &surveyed {
            Some(surveyed) => {
                let stack = Ending { home, known, invocation }.stack()?;
                (stack.remains(&surveyed.listing)?, stack.own_tags(&surveyed.listing)?)
            }
            None => Default::default(),
        };
        let private_home = Some(home.private_home(&known.dir.id)).filter(|path| !files::is_absent(path));
        let name = names::known_among(&names::all(home)?, &known.identity);
        Ok(Self { known: known.clone(), name, surveyed, remains, tags, private_home })
    }

    pub fn is_empty(&self) -> bool {
        let Remains { containers, volumes, .. } = &self.remains;
        containers.is_empty() && volumes.is_empty() && self.tags.is_empty() && self.private_home.is_none()
    }

    /// Whether there is anything to stop, or any network to free.
    pub fn is_at_rest(&self, home: &Home) -> Result<bool> {
        let Remains { containers, helpers, networks, .. } = &self.remains;
        let has_container = self.surveyed.as_ref().is_some_and(|it| self.known.has_container(&it.listing));
        Ok(!has_container
            && !self.known.is_off_engine(home)?
            && !self.known.dir.publisher_marker().exists()
            && helpers.is_empty()
            && !containers.iter().any(|found| found.is_active())
            // A missing checkout may come back, and its containers then need their networks.
            && (networks.is_empty() || self.known.presence == Presence::Missing))
    }

    /// Whether dual has made a volume for the workspace's own container, which may be one of `anonymous_volumes`.
    pub fn has_volume_of_own_container(&self) -> bool {
        self.remains.volumes.iter().any(|name| name.starts_with(&self.known.dir.id))
    }

    /// A heading, and a line for each thing.
    pub fn describe(&self) -> String {
        let volumes = self.surveyed.iter().flat_map(|it| it.listing.with_sizes(&self.remains.volumes));
        let mut rows: Vec<(&str, String)> = volumes.map(|volume| ("volume", describe_volume(&volume))).collect();
        rows.extend(self.remains.containers.iter().map(|found| ("container", found.name.clone())));
        rows.extend(self.remains.networks.iter().map(|found| ("network", found.name.clone())));
        rows.extend(self.tags.iter().map(|tag| ("image", tag.clone())));
        rows.extend(self.private_home.iter().map(|path| ("home", path.display().to_string())));
        let (state, root) = (self.known.presence.word(), self.known.identity.root.display());
        let rows = rows.iter().map(|(kind, what)| format!("  {kind:<10} {what}"));
        let lines = [format!("{}: {state}, was in {root}", self.name)].into_iter().chain(rows);
        lines.map(|line| printable(&line)).collect::<Vec<String>>().join("\n")
    }

    /// Deletes those of its things that the user has been `shown` too. Nothing of the checkout's may run any more, except
    /// for containers that stopping would delete.
    pub fn delete(&self, shown: &Self, ending: &Ending<'_>) -> Result<()> {
        let (now, mut failures) = (&self.remains, Vec::<Failure>::new());
        if let Some(Surveyed { engine, .. }) = self.surveyed.as_deref() {
            let stack = ending.stack()?;
            let was_shown = |id: &String| shown.remains.containers.iter().any(|it| it.id == *id);
            for container in now.containers.iter().filter(|it| was_shown(&it.id)).chain(&now.helpers) {
                stack.note_unnamed_volumes(container)?;
                engine.remove_container(&container.id)?;
            }
            for volume in now.volumes.iter().filter(|name| shown.remains.volumes.contains(name)) {
                failures.extend(engine.remove_volume(volume).err().map(Into::into));
            }
            failures.extend(now.networks.iter().filter_map(|it| stack.free_network(it, &[]).err()).map(Into::into));
            for tag in self.tags.iter().filter(|tag| shown.tags.contains(tag)) {
                if let Err(error) = stack.remove_tag(tag) {
                    report::note(format!("kept the image {tag}: {error}"));
                }
            }
        }
        failures
            .extend(shown.private_home.iter().filter_map(|path| files::remove_by_force(path).err()).map(Into::into));
        match failures.into_iter().next() {
            Some(failure) => Err(failure),
            // These files say which volumes are the checkout's, and which of them hold half a copy.
            None if now.has_busy(Kind::Volume) || !now.volumes.iter().all(|it| shown.remains.volumes.contains(it)) => {
                Ok(())
            }
            None => Ok(Clearer::of(ending.home, &self.known.dir.id).remove_other_files()?),
        }
    }

    /// Frees the names under which the engine has nothing any more.
    pub fn free_unused_names(&self, home: &Home) -> Result<()> {
        Ok(self.surveyed.iter().try_for_each(|it| it.listing.free_unused_names(home, &self.known.identity))?)
    }
}

pub fn describe_volume(Volume { name, bytes }: &Volume) -> String {
    format!("{name} ({})", bytes.map_or("size unknown".into(), |bytes| HumanBytes(bytes).to_string()))
}
