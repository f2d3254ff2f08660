//! Reads a settings file as text.

use std::path::Path;

use super::{Result, StateError, files};

pub const MAX_BYTES: u64 = 1 << 20;

pub fn read(file: &Path) -> Result<String> {
    let text = String::from_utf8(bytes(file)?).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        StateError::NotUtf8 { path: file.into(), line }
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn read_if_there(file: &Path) -> Result<Option<String>> {
    if files::is_absent(file) { Ok(None) } else { read(file).map(Some) }
}

pub fn bytes(file: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause: std::io::Error| StateError::Read { path: file.into(), cause };
    let metadata = file.metadata().map_err(unreadable)?;
    // Reading a FIFO or a device might never end.
    if !metadata.is_file() {
        return Err(StateError::NotAFile(file.into()));
    }
    if metadata.len() > MAX_BYTES {
        return Err(StateError::TooLarge(file.into()));
    }
    std::fs::read(file).map_err(unreadable)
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
