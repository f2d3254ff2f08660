//! Marks of what has run in a container, so that it does not run twice.

use super::WorkspaceDir;
use crate::common::model::record::Record;
use crate::host::state::store::Store;
use crate::host::state::{Result, Stored};

const SETUP: &str = "setup";
const SERVERS: &str = "servers";
const STORED: Stored =
    Stored { says: "whether a set-up step has run in the container", without_it: "that step then runs again" };

/// A step that has a mark of its own, so that it does not run again when a later step fails.
#[derive(Debug, Clone, Copy)]
pub enum Once {
    RootSetup,
    Entrypoints,
    StartCommands,
}

/// A container's id, and the fingerprint or the start that a step ran for.
type Occasion = [String; 2];

impl Once {
    fn occasion(self, record: &Record) -> Occasion {
        match self {
            Self::RootSetup => [record.id.clone(), record.spec.fingerprint.clone()],
            Self::Entrypoints | Self::StartCommands => [record.id.clone(), record.started_at.clone()],
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::RootSetup => "root-setup",
            Self::Entrypoints => "entrypoints",
            Self::StartCommands => "start",
        }
    }
}

impl WorkspaceDir {
    /// Whether `setup` has run in that container, as the settings with that fingerprint have it.
    pub fn is_set_up(&self, container: &str, fingerprint: &str) -> Result<bool> {
        Ok(self.mark(SETUP).read()?.is_some_and(|marked| marked == [container, fingerprint]))
    }

    pub fn mark_set_up(&self, container: &str, fingerprint: &str) -> Result<()> {
        self.mark(SETUP).write(&[container.into(), fingerprint.into()])
    }

    pub fn has_run(&self, once: Once, record: &Record) -> Result<bool> {
        Ok(self.mark(once.extension()).read()? == Some(once.occasion(record)))
    }

    pub fn mark_run(&self, once: Once, record: &Record) -> Result<()> {
        self.mark(once.extension()).write(&once.occasion(record))
    }

    /// Whether any of `[servers]` may run in that container. If not, the container need not be asked.
    pub fn has_started_servers(&self, container: &str) -> Result<bool> {
        Ok(self.mark(SERVERS).read()?.is_some_and(|[marked, _]| marked == container))
    }

    pub fn mark_servers_started(&self, container: &str) -> Result<()> {
        self.mark(SERVERS).write(&[container.into(), String::new()])
    }

    pub fn forget_servers(&self) -> Result<()> {
        self.mark(SERVERS).remove()
    }

    pub fn forget_setup(&self) -> Result<()> {
        let steps = [Once::RootSetup, Once::Entrypoints, Once::StartCommands];
        steps
            .map(Once::extension)
            .into_iter()
            .chain([SETUP, SERVERS])
            .try_for_each(|extension| self.mark(extension).remove())
    }

    fn mark(&self, extension: &str) -> Store<Occasion> {
        self.stored(extension, STORED)
    }
}
