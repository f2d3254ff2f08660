//! Reads a settings file as text.

use std::io::ErrorKind;
use std::path::Path;

use crate::common::model::report::{Context, Failure, Hint, Result};

pub const MAX_BYTES: u64 = 1 << 20;

pub fn read(file: &Path) -> Result<String> {
    let text = String::from_utf8(bytes(file)?).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        Failure::new(format!("{}:{line}: the file is not UTF-8", file.display())).hint("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn read_if_there(file: &Path) -> Result<Option<String>> {
    match file.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        _ => read(file).map(Some),
    }
}

pub fn bytes(file: &Path) -> Result<Vec<u8>> {
    let shown = file.display();
    let check = "check that the file is there, and that you may read it";
    let metadata = file.metadata().context(format_args!("read {shown}")).hint(check)?;
    // Reading a FIFO or a device might never end.
    if !metadata.is_file() {
        return Err(Failure::new(format!("{shown} is not a regular file")).hint("put a text file there"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(Failure::new(format!("{shown} is larger than the limit of 1 MiB"))
            .hint("check that it is the right file, or shorten it"));
    }
    std::fs::read(file).context(format_args!("read {shown}")).hint(check)
}

pub fn line_at(bytes: &[u8], offset: usize) -> usize {
    bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}

/// Text pasted from a web page or a chat has faults that are hard to see, so those are named.
pub fn syntax_hint(text: &str, line: usize, language: &str) -> String {
    let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    match line.chars().find(|&c| !c.is_ascii() && !c.is_alphanumeric()) {
        _ if line.starts_with("```") => "remove the Markdown fence, the lines with ```".into(),
        Some(odd) => {
            format!("that line has U+{:04X}; if it is meant as a space or a quote, type the plain one", u32::from(odd))
        }
        None => format!("fix that line; the file is {language}"),
    }
}
