//! Text of which only a part is known before the command runs.

use regex_lite::{Regex, RegexBuilder};

pub use crate::host::policy::options::is_in;

/// Stands for text that only the running shell knows.
pub const UNKNOWN: char = '\u{e000}';
/// Stands for unknown text outside quotes, which may become any number of words, or none.
pub const LOOSE: char = '\u{e001}';

pub fn is_known(text: &str) -> bool {
    !text.contains([UNKNOWN, LOOSE])
}

pub fn is_all_unknown(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c == UNKNOWN || c == LOOSE)
}

/// The text for a message, with `...` for each unknown part.
pub fn shown(text: &str) -> String {
    text.replace([UNKNOWN, LOOSE], "...")
}

/// Compiles a pattern. `None` if it is not valid, or so large that matching would be slow.
pub fn regex(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).size_limit(1 << 14).dot_matches_new_line(true).build().ok()
}

/// Whether a shell pattern matches all of the text. `None` if the pattern cannot be read.
pub fn glob_matches(pattern: &str, text: &str) -> Option<bool> {
    if !pattern.contains(['*', '?', '[']) {
        return Some(pattern == text);
    }
    let source = brush_parser::pattern::pattern_to_regex_str(pattern, false).ok()?;
    Some(regex(&format!("^(?:{source})$"))?.is_match(text))
}
