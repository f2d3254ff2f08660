//! A trusted workspace, with what its image's metadata adds.

use std::borrow::Cow;
use std::path::Path;

use super::TrustedWorkspace;
use super::devcontainer::Place;
use super::devcontainer::metadata::{self, Metadata};
use super::error::TrustError;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Result;
use crate::host::state::trust::Records;

impl TrustedWorkspace {
    /// `None` unless the workspace has a devcontainer.json.
    pub fn read_metadata(&self, label: &str, invocation: &Invocation) -> Option<Result<Metadata>> {
        let dev = self.settings.dev_container.as_ref()?;
        Some(metadata::read(if label.is_empty() { "[]" } else { label }, &self.place(invocation), &dev.folder))
    }

    /// The workspace with the metadata merged under its settings. `label` is the one in the container's spec.
    pub fn with_metadata(&self, label: &str, invocation: &Invocation) -> Cow<'_, Self> {
        if label.is_empty() {
            return Cow::Borrowed(self);
        }
        let Some(Ok(metadata)) = self.read_metadata(label, invocation) else { return Cow::Borrowed(self) };
        let mut merged = self.clone();
        metadata.merge_under(&mut merged.settings);
        Cow::Owned(merged)
    }

    /// The image may not be there at `dual trust`, so trust goes to the first one after it. A later image
    /// of the same name gets no more access to the host than that.
    pub fn admit(&self, metadata: &Metadata) -> std::result::Result<(), TrustError> {
        let asked = metadata.access();
        let accepted =
            Records::of(&self.home, &self.root)?.image_access(&self.dir.id, &self.fingerprint, || asked.clone());
        match asked.into_iter().find(|access| !accepted.contains(access)) {
            Some(access) => Err(TrustError::UntrustedImage { access, root: self.root.clone() }),
            None => Ok(()),
        }
    }

    fn place<'a>(&'a self, invocation: &'a Invocation) -> Place<'a> {
        Place { file: Path::new(""), root: &self.root, id: &self.dir.id, invocation }
    }
}
