//! Marks of what has run in a container, so that it does not run twice.

use std::path::{Path, PathBuf};

use super::WorkspaceDir;
use crate::common::model::record::Record;
use crate::host::state::{Result, Stored, files};

const STORED: Stored =
    Stored { says: "whether a set-up step has run in the container", without_it: "that step then runs again" };

/// What is marked apart from `setup`, so that it does not run again when something after it fails.
#[derive(Debug, Clone, Copy)]
pub enum Once {
    RootSetup,
    Entrypoints,
    StartCommands,
}

impl Once {
    fn occasion(self, record: &Record) -> [&str; 2] {
        match self {
            Self::RootSetup => [&record.id, &record.spec.fingerprint],
            Self::Entrypoints | Self::StartCommands => [&record.id, &record.started_at],
        }
    }
}

impl WorkspaceDir {
    /// Whether `setup` has run in that container, as the settings with that fingerprint have it.
    pub fn is_set_up(&self, container: &str, fingerprint: &str) -> Result<bool> {
        // Release 0.1 had it only in the record.
        let is_recorded = |last: Record| last.is_set_up && last.id == container && last.spec.fingerprint == fingerprint;
        Ok(self.record().is_some_and(is_recorded) || is_marked(&self.setup_file, [container, fingerprint])?)
    }

    pub fn mark_set_up(&self, container: &str, fingerprint: &str) -> Result<()> {
        files::write_json(&self.setup_file, &[container, fingerprint])
    }

    pub fn has_run(&self, once: Once, record: &Record) -> Result<bool> {
        is_marked(&self.mark_file(once), once.occasion(record))
    }

    pub fn mark_run(&self, once: Once, record: &Record) -> Result<()> {
        files::write_json(&self.mark_file(once), &once.occasion(record))
    }

    fn mark_file(&self, once: Once) -> PathBuf {
        self.setup_file.with_extension(["root-setup", "entrypoints", "start"][once as usize])
    }

    pub fn forget_setup(&self) -> Result<()> {
        let marks = [Once::RootSetup, Once::Entrypoints, Once::StartCommands];
        marks.into_iter().try_for_each(|once| files::remove(&self.mark_file(once)))?;
        files::remove(&self.setup_file)
    }
}

fn is_marked(file: &Path, occasion: [&str; 2]) -> Result<bool> {
    Ok(files::read_stored::<[String; 2]>(file, STORED)?.is_some_and(|marked| marked == occasion))
}
