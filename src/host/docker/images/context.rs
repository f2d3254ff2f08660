//! A build's context that comes as an archive with the Dockerfile in it. These functions block.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::host::state::paths::resolve;

const BLOCK: u64 = 512;
const MAX_LINKS: usize = 8;
const MAX_DOCKERFILE: u64 = 16 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
/// How bzip2, xz and zstd begin.
const OTHER_COMPRESSIONS: [&[u8]; 3] = [b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];

pub struct Context {
    /// A tar file without compression, or else the bytes as they came.
    file: File,
    pub dockerfile: Option<String>,
    /// The Dockerfile's entry, and the offset at which the last entry ends. `None` if this is no archive.
    entry: Option<(PathBuf, tar::Header, u64)>,
}

impl Context {
    /// Input that is no archive is itself the Dockerfile, as for `docker build - < Dockerfile`.
    pub fn read(mut file: File, name: &str) -> io::Result<Self> {
        if head(&mut file, BLOCK)?.starts_with(GZIP) {
            let mut plain = tempfile::tempfile()?;
            io::copy(&mut decompressed(&mut file)?, &mut plain)?;
            file = plain;
        }
        check_compression(&head(&mut file, BLOCK)?)?;
        if !matches!(tar::Archive::new(&file).entries()?.next(), Some(Ok(_))) {
            let dockerfile = Some(String::from_utf8_lossy(&head(&mut file, MAX_DOCKERFILE)?).into());
            return Ok(Self { file, dockerfile, entry: None });
        }
        let mut context = Self { file, dockerfile: None, entry: None };
        context.find(name)?;
        if context.dockerfile.is_none() && name == "Dockerfile" {
            context.find("dockerfile")?;
        }
        Ok(context)
    }

    fn find(&mut self, name: &str) -> io::Result<()> {
        let mut wanted = resolve(Path::new("/"), name);
        for _ in 0..MAX_LINKS {
            self.file.rewind()?;
            let (mut found, mut link, mut end) = (None, None, 0);
            for entry in tar::Archive::new(&self.file).entries_with_seek()? {
                let mut entry = entry?;
                end = entry.raw_file_position() + entry.size().next_multiple_of(BLOCK);
                let path = resolve(Path::new("/"), &entry.path()?.to_string_lossy());
                let Ok(below) = wanted.strip_prefix(&path) else { continue };
                if let Some(target) = entry.link_name()? {
                    let is_hard = entry.header().entry_type().is_hard_link();
                    let from = path.parent().filter(|_| !is_hard).unwrap_or(Path::new("/"));
                    link = Some(resolve(from, &target.join(below).to_string_lossy()));
                } else if path == wanted {
                    let mut bytes = Vec::new();
                    entry.by_ref().take(MAX_DOCKERFILE).read_to_end(&mut bytes)?;
                    found = Some((bytes, entry.header().clone()));
                }
            }
            if let Some((bytes, header)) = found {
                self.dockerfile = Some(String::from_utf8_lossy(&bytes).into());
                self.entry = Some((wanted.components().skip(1).collect(), header, end));
                break;
            }
            let Some(link) = link else { break };
            wanted = link;
        }
        Ok(())
    }

    /// The context, ready to be read, with this text in its Dockerfile. Of two entries with one name, the later counts.
    pub fn with_dockerfile(mut self, text: Option<&str>) -> io::Result<File> {
        if let Some(text) = text {
            let end = self.entry.as_ref().map_or(0, |(_, _, end)| *end);
            self.file.set_len(end)?;
            self.file.seek(SeekFrom::Start(end))?;
            match self.entry {
                Some((path, mut header, _)) => {
                    let mut archive = tar::Builder::new(&self.file);
                    header.set_size(text.len() as u64);
                    archive.append_data(&mut header, path, text.as_bytes())?;
                    archive.finish()?;
                }
                None => io::Write::write_all(&mut self.file, text.as_bytes())?,
            }
        }
        self.file.rewind()?;
        Ok(self.file)
    }
}

/// Reads the file from its start, as it was before gzip.
pub(super) fn decompressed(file: &mut File) -> io::Result<Box<dyn Read + '_>> {
    let start = head(file, BLOCK)?;
    check_compression(&start)?;
    Ok(if start.starts_with(GZIP) { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) })
}

fn check_compression(start: &[u8]) -> io::Result<()> {
    if OTHER_COMPRESSIONS.iter().any(|magic| start.starts_with(magic)) {
        return Err(io::Error::other("only a plain tar file or gzip can be read"));
    }
    Ok(())
}

/// Reads the file's start, and leaves its offset there.
fn head(file: &mut File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(length).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(bytes)
}

/// A copy of the rest of standard input.
pub fn save_stdin() -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut io::stdin(), &mut file)?;
    file.rewind()?;
    Ok(file)
}
