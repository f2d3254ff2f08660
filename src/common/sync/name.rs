//! A path, as both sides spell it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

/// Linux's limit on a path, less room for the name of a temporary file in the same directory.
const MAX_LENGTH: usize = 4000;

/// An absolute path with no empty part, `.` or `..`. A directory sorts before all that is in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct Name(Arc<[u8]>);

#[derive(Debug, thiserror::Error)]
#[error("a path is relative, has an empty part, `.` or `..`, or is longer than {MAX_LENGTH} bytes")]
pub struct BadName;

impl Name {
    pub fn of(path: &Path) -> Result<Self, BadName> {
        path.as_os_str().as_bytes().to_vec().try_into()
    }

    pub fn join(&self, part: &[u8]) -> Result<Self, BadName> {
        [&self.0[..], b"/", part].concat().try_into()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }

    pub fn file_name(&self) -> &[u8] {
        self.0.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The parent of a top-level directory is the empty name, which is its own parent.
    pub fn parent(&self) -> Self {
        Self(self.0[..(self.0.len() - self.file_name().len()).saturating_sub(1)].into())
    }

    /// The range of a sorted map that has every name below this one.
    pub fn below(&self) -> Range<Self> {
        let with = |byte: u8| Self([&self.0[..], &[byte]].concat().into());
        with(b'/')..with(b'/' + 1)
    }

    /// This path relative to `outer`. It is empty for `outer` itself, and `None` for a path outside `outer`.
    pub fn relative_to(&self, outer: &Self) -> Option<&[u8]> {
        let rest = self.0.strip_prefix(&outer.0[..])?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix(b"/") }
    }
}

pub fn parts(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/').filter(|part| !part.is_empty())
}

impl TryFrom<Vec<u8>> for Name {
    type Error = BadName;

    fn try_from(bytes: Vec<u8>) -> Result<Self, BadName> {
        let is_plain = |rest: &[u8]| rest.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
        let is_valid =
            bytes.len() <= MAX_LENGTH && !bytes.contains(&0) && bytes.strip_prefix(b"/").is_some_and(is_plain);
        if is_valid { Ok(Self(bytes.into())) } else { Err(BadName) }
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl std::fmt::Debug for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_path_is_read() {
        let read = |bytes: &[u8]| postcard::from_bytes::<Name>(&postcard::to_stdvec(bytes).unwrap()).is_ok();
        for bad in ["", "/", "w", "/w/", "/w//a", "/w/./a", "/w/../a", "/w/..", "/w/a\0", &"/a".repeat(2001)] {
            assert!(!read(bad.as_bytes()), "{bad}");
        }
        assert!(read(b"/w/..a/\xff \n"));
    }
}
