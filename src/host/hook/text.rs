//! Text of which only a part is known before the command runs.

use regex_lite::{Regex, RegexBuilder};

use super::budget::Budget;

/// Stands for text that only the running shell knows.
pub const UNKNOWN: char = '\u{e000}';
/// Stands for unknown text outside quotes, which may become any number of words, or none.
pub const LOOSE: char = '\u{e001}';
/// The private-use characters that the hook uses as markers. Any that the command itself contains are replaced.
pub const RESERVED: std::ops::RangeInclusive<char> = UNKNOWN..='\u{e00f}';

/// The most alternatives that are kept for one value, or for one command's output.
pub const MAX_ALTERNATIVES: usize = 8;

pub fn is_known(text: &str) -> bool {
    !text.contains([UNKNOWN, LOOSE])
}

pub fn is_all_unknown(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c == UNKNOWN || c == LOOSE)
}

/// Marks a wholly unknown item as loose, because it may stand for any number of items.
pub fn list_item(item: &str) -> String {
    if is_all_unknown(item) { LOOSE.into() } else { item.into() }
}

/// The text for a message, with `...` for each unknown part.
pub fn shown(text: &str) -> String {
    text.replace([UNKNOWN, LOOSE], "...")
}

/// Whether `word` is in a list of words with spaces between them.
pub fn is_in(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Compiles a pattern. `None` if it is not valid, or so large that matching would be slow.
pub fn regex(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).size_limit(1 << 14).dot_matches_new_line(true).build().ok()
}

/// Replaces up to `limit` matches. Each search is charged for all of the remaining text, because it may read all of it.
pub fn replace(regex: &Regex, text: &str, replacement: &str, limit: usize, budget: &mut Budget) -> Option<String> {
    let cost = |from: usize| (text.len() - from + 1).saturating_mul(1 + regex.as_str().len() + replacement.len());
    let (mut replaced, mut copied) = (String::new(), 0);
    budget.spend(cost(0))?;
    for captures in regex.captures_iter(text).take(limit) {
        let found = captures.get(0)?;
        replaced.push_str(&text[copied..found.start()]);
        captures.expand(replacement, &mut replaced);
        copied = found.end();
        budget.spend(cost(copied))?;
    }
    Some(replaced + &text[copied..])
}

/// A shell pattern as a regular expression's text, with no anchors.
pub fn glob_source(pattern: &str) -> Option<String> {
    brush_parser::pattern::pattern_to_regex_str(Some(pattern).filter(|pattern| pattern.len() <= 256)?, false).ok()
}

/// Whether a shell pattern matches all of the text. `None` if the pattern cannot be read.
pub fn glob_matches(pattern: &str, text: &str) -> Option<bool> {
    if !pattern.contains(['*', '?', '[']) {
        return Some(pattern == text);
    }
    Some(regex(&format!("^(?:{})$", glob_source(pattern)?))?.is_match(text))
}

/// What a command prints, with one text for each path that the command may take.
#[derive(Debug, Clone)]
pub struct Output(Vec<String>);

impl Output {
    pub fn empty() -> Self {
        String::new().into()
    }

    pub fn unknown() -> Self {
        Self::line(UNKNOWN)
    }

    pub fn line(text: impl std::fmt::Display) -> Self {
        format!("{text}\n").into()
    }

    pub fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        lines.into_iter().map(|line| format!("{}\n", line.as_ref())).collect::<String>().into()
    }

    pub fn any_of(outputs: impl IntoIterator<Item = Self>) -> Self {
        outputs.into_iter().reduce(Self::or).unwrap_or_else(Self::empty)
    }

    pub fn or(mut self, other: Self) -> Self {
        for text in other.0 {
            match self.0.len() {
                _ if self.0.contains(&text) => {}
                MAX_ALTERNATIVES => self.0[MAX_ALTERNATIVES - 1].extend(["\n", &text]),
                _ => self.0.push(text),
            }
        }
        self
    }

    pub fn append(&mut self, next: Self) {
        if next.0.len() > 1 && self.0.len() * next.0.len() <= MAX_ALTERNATIVES {
            self.0 = self.0.iter().flat_map(|first| next.0.iter().map(move |last| format!("{first}{last}"))).collect();
        } else {
            let last = next.into_text();
            self.0.iter_mut().for_each(|first| first.push_str(&last));
        }
    }

    pub fn alternatives(&self) -> &[String] {
        &self.0
    }

    /// All the alternatives, one after another. That suits a program that reads its input line by line.
    pub fn into_text(self) -> String {
        self.0.join("\n")
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self(vec![text])
    }
}
