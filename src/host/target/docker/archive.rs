//! Files into and out of a container, which needs no tool in its image.

use std::io::Read;
use std::path::Path;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;
use tar::{Builder, EntryType, Header};

use super::Engine;
use crate::common::proto::RUNTIME;
use crate::host::target::bundle::Bundle;
use crate::host::target::{Result, TargetError};

/// A tar file in memory. Its paths are given from `/`.
pub struct Archive(Builder<Vec<u8>>);

impl Archive {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    pub fn file(&mut self, path: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> Result<()> {
        let mut header = header(EntryType::Regular, mode, (0, 0));
        header.set_size(bytes.len() as u64);
        self.0.append_data(&mut header, relative(path.as_ref()), bytes).map_err(TargetError::io("pack a file"))
    }

    pub fn directory(&mut self, path: impl AsRef<Path>, mode: u32, owner: (u32, u32)) -> Result<()> {
        let mut header = header(EntryType::Directory, mode, owner);
        self.0
            .append_data(&mut header, relative(path.as_ref()), std::io::empty())
            .map_err(TargetError::io("pack a directory"))
    }

    pub fn symlink(&mut self, path: impl AsRef<Path>, target: &Path) -> Result<()> {
        self.0
            .append_link(&mut header(EntryType::Symlink, 0o777, (0, 0)), relative(path.as_ref()), target)
            .map_err(TargetError::io("pack a link"))
    }

    /// The supervisor, for a container that does not mount it.
    pub fn bundle(&mut self, bundle: &Bundle) -> Result<()> {
        for directory in [format!("{RUNTIME}/lib"), bundle.inside()] {
            self.directory(directory, 0o755, (0, 0))?;
        }
        bundle.contents().try_for_each(|file| file.and_then(|(path, bytes)| self.file(path, 0o755, &bytes)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.get_ref().is_empty()
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.0.into_inner().map_err(TargetError::io("pack files"))
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn header(kind: EntryType, mode: u32, (uid, gid): (u32, u32)) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(uid.into());
    header.set_gid(gid.into());
    header.set_size(0);
    header
}

impl Engine {
    pub(super) fn upload(&self, container: &str, archive: Archive) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let body = bollard::body_full(archive.finish()?.into());
        self.call("put files in the container", self.docker.upload_to_container(container, Some(options), body))
    }

    /// Empty if there is no such file.
    pub(super) fn download_text(&self, container: &str, path: &str) -> Result<String> {
        let pieces =
            self.docker.download_from_container(container, Some(DownloadFromContainerOptions { path: path.into() }));
        let packed =
            self.call_if_there("read a file of the image", pieces.map_ok(Vec::from).try_concat())?.unwrap_or_default();
        let mut bytes = Vec::new();
        if let Some(entry) = tar::Archive::new(&packed[..]).entries().map_err(TargetError::io("unpack a file"))?.next()
        {
            entry.and_then(|mut entry| entry.read_to_end(&mut bytes)).map_err(TargetError::io("unpack a file"))?;
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
