//! dual's own messages. They go to stderr, except for a subcommand's answer, and control characters in them are escaped.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::Write;

pub const FAILED: i32 = 125;
pub const REFUSED: i32 = 126;
pub const NOT_FOUND: i32 = 127;

pub type Result<T> = std::result::Result<T, Failure>;

/// What went wrong, the next step, and the exit code that goes with them.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: i32,
    pub message: String,
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: FAILED, message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    /// The message and its hint, as they are shown.
    pub fn text(&self) -> String {
        let hint = self.hint.as_deref().map(|hint| format!("hint: {}\n", printable(hint)));
        format!("dual: {}\n{}", printable(&self.message), hint.unwrap_or_default())
    }

    pub fn print(&self) {
        // With stderr gone there is nobody left to tell.
        let _ = std::io::stderr().write_all(self.text().as_bytes());
    }
}

/// A module's error, as the user is told of it. Callers match on its cases; a `Failure` is only shown.
pub trait Diagnostic: Display {
    /// The next step.
    fn hint(&self) -> Option<String>;

    fn code(&self) -> i32 {
        FAILED
    }
}

impl<E: Diagnostic> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { code: error.code(), message: error.to_string(), hint: error.hint() }
    }
}

/// Turns a library's error into a failure that says what dual was doing.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Failure::new(format!("cannot {doing}: {cause}")))
    }
}

/// Says something that is not a failure.
pub fn note(message: impl Into<String>) {
    Failure::new(message).print();
}

/// Tells of a failure that does not stop the command.
pub fn warn(failure: impl Into<Failure>) {
    let failure = failure.into();
    Failure { message: format!("warning: {}", failure.message), ..failure }.print();
}

/// Prints what a `dual` command was asked for, on stdout, with a line end.
pub fn answer(text: impl Display) -> Result<()> {
    writeln!(std::io::stdout(), "{text}").context("write to stdout")
}

/// Escapes what a terminal would obey or reorder instead of showing.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A command line as one would type it.
pub fn command_line(words: &[impl AsRef<OsStr>]) -> String {
    let quoted = words.iter().map(|word| {
        let word = printable(&word.as_ref().to_string_lossy());
        let plain = |c: char| c.is_alphanumeric() || "-_=+./:,@%".contains(c);
        if !word.is_empty() && word.chars().all(plain) { word } else { quote(&word) }
    });
    quoted.collect::<Vec<String>>().join(" ")
}

/// One word for a POSIX shell.
pub fn quote(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).map(String::from).unwrap_or_default()
}

/// The choice that a mistyped word was most likely meant to be.
pub fn closest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    // Each command asks this of its file's tables, which are seldom mistyped.
    if let Some(exact) = choices.iter().find(|choice| **choice == word) {
        return Some(exact);
    }
    let scored = choices.iter().map(|choice| (strsim::damerau_levenshtein(&word, choice), *choice));
    let (distance, choice) = scored.min()?;
    (distance <= (choice.len() / 3).max(1)).then_some(choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\né\u{202e}"), "a\\u{1b}[2J\\né\\u{202e}");
        assert_eq!(command_line(&["rm", "a b", "", "--x=1"]), "rm 'a b' '' --x=1");
    }

    #[test]
    fn only_near_misses_are_suggested() {
        assert_eq!(closest("imgae", &["image", "env"]), Some("image"));
        assert_eq!(closest("shared", &["guard", "env"]), None);
    }
}
