//! Copies files into and out of a container through the engine, which needs no tool in the image.

use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine as _};
use serde_json::Value;
use tar::{Builder, EntryType, Header};

use super::Engine;
use crate::common::proto::RUNTIME;
use crate::host::engine::{EngineRequest, IfFound};
use crate::host::target::bundle::Bundle;
use crate::host::target::{Result, TargetError};

/// The bit for a socket in Go's file modes, which the engine reports.
const SOCKET_BIT: u64 = 1 << 24;

/// A tar file in memory. Its paths are relative to the container's `/`.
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

    /// Adds the supervisor's files, for a container that does not mount them.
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
        let request = archive_request("put files in the container", "PUT", container, "/");
        Ok(self.call(request.tar(archive.finish()?))?)
    }

    /// The text is empty if the container has no such file.
    pub(super) fn download_text(&self, container: &str, path: &str) -> Result<String> {
        let request = archive_request("read a file of the image", "GET", container, path);
        let packed = self.wait_for(self.client.fetch(&request)).if_found()?.unwrap_or_default().into_body();
        let mut bytes = Vec::new();
        if let Some(entry) = tar::Archive::new(&packed[..]).entries().map_err(TargetError::io("unpack a file"))?.next()
        {
            entry.and_then(|mut entry| entry.read_to_end(&mut bytes)).map_err(TargetError::io("unpack a file"))?;
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub(super) fn has_file(&self, container: &str, path: &Path) -> Result<bool> {
        let request = archive_request("look for a file of the image", "HEAD", container, &path.to_string_lossy());
        Ok(self.wait_for(self.client.fetch(&request)).if_found()?.is_some())
    }

    pub(super) fn has_socket(&self, container: &str, path: &str) -> Result<bool> {
        let request = archive_request("look for a socket in the container", "HEAD", container, path);
        let Some(response) = self.wait_for(self.client.fetch(&request)).if_found()? else { return Ok(false) };
        let encoded = response.headers().get("X-Docker-Container-Path-Stat").map_or(&[][..], |value| value.as_bytes());
        // Docker and Podman encode the header with different alphabets.
        let decoded = BASE64_STANDARD.decode(encoded).or_else(|_| BASE64_URL_SAFE.decode(encoded)).unwrap_or_default();
        let found: Value = serde_json::from_slice(&decoded).unwrap_or_default();
        Ok(found["mode"].as_u64().is_some_and(|mode| mode & SOCKET_BIT != 0))
    }
}

fn archive_request(action: &'static str, method: &'static str, container: &str, path: &str) -> EngineRequest {
    EngineRequest::new(action, method, &format!("/containers/{container}/archive")).query("path", path)
}
