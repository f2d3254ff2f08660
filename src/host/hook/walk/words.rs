//! Expands a shell word as far as that can be done without running anything.

use brush_parser::word::{WordPiece, WordPieceWithSource};

use super::parameters::Expansion;
use super::{Walk, braces};
use crate::host::hook::programs::printf::unescape;
use crate::host::hook::syntax::{self, Quoting, Substitution};
use crate::host::hook::text::{LOOSE, UNKNOWN, is_known};

/// The arguments that a word becomes, as they are put together.
#[derive(Default)]
struct Fields {
    /// The characters at which the shell splits an expansion's result. `None` where it does not split, as in an
    /// assignment.
    separators: Option<String>,
    done: Vec<String>,
    current: Option<String>,
}

impl Walk<'_> {
    pub(super) fn fields(&mut self, word: &str) -> Option<Vec<String>> {
        // zsh's `=name` is the program's path.
        if let Some(name) = word.strip_prefix('=').filter(|name| name.starts_with(char::is_alphabetic)) {
            return Some(vec![format!("{UNKNOWN}/{}", self.joined(name)?)]);
        }
        let fields = Fields { separators: Some(self.separators()), ..Fields::default() };
        let fields = self.expand(word, Quoting::Word, fields)?;
        let expanded: Option<Vec<Vec<String>>> =
            fields.into_iter().map(|field| braces::expand(field, self.budget)).collect();
        Some(expanded?.concat())
    }

    /// An argument that looks like an assignment, as `of=~/file` does.
    pub(super) fn argument(&mut self, word: &str) -> Option<Vec<String>> {
        match word.split_once('=') {
            Some((name, value)) if value.starts_with('~') => Some(vec![format!("{name}={}", self.joined(value)?)]),
            _ => self.fields(word),
        }
    }

    /// Expands a word without splitting it, as in an assignment.
    pub(super) fn joined(&mut self, word: &str) -> Option<String> {
        Some(self.words(word)?.join(" "))
    }

    /// Like `joined`, but the items of an array stay separate.
    pub(super) fn words(&mut self, word: &str) -> Option<Vec<String>> {
        self.expand(word, Quoting::Word, Fields::default())
    }

    /// A here-document, in which quotes are plain text.
    pub(super) fn document(&mut self, text: &str) -> Option<String> {
        Some(self.expand(text, Quoting::Document, Fields::default())?.join(" "))
    }

    pub(super) fn separators(&self) -> String {
        let is_set =
            |value: &&super::Value| value.get("0").is_some_and(|text| text.len() < 64) && is_known(value.first());
        self.variables.get("IFS").last().filter(is_set).map_or(" \t\n", |value| value.first()).into()
    }

    fn expand(&mut self, word: &str, quoting: Quoting, mut fields: Fields) -> Option<Vec<String>> {
        let word = if quoting == Quoting::Word { self.tilde(word, &mut fields)? } else { word };
        if !word.contains(['$', '`', '\\', '\'', '"']) {
            self.budget.spend(word.len())?;
            fields.push_written(word);
        } else if let Some((source, pieces)) = syntax::word(word, quoting, &mut self.substitutions, self.budget) {
            self.pieces(&source, &pieces, quoting == Quoting::Document, &mut fields)?;
        } else {
            self.skip_unreadable()?;
            fields.push_result(&UNKNOWN.to_string(), false);
        }
        fields.end_field();
        Some(fields.done)
    }

    /// Returns the rest of the word.
    fn tilde<'a>(&mut self, word: &'a str, fields: &mut Fields) -> Option<&'a str> {
        let Some(after) = word.strip_prefix('~') else { return Some(word) };
        let (user, rest) = after.split_at(after.find(['/', ':']).unwrap_or(after.len()));
        let variable = match user {
            "" => "HOME",
            "+" => "PWD",
            "-" => "OLDPWD",
            _ if self.latest("USER") == Some(user) => "HOME",
            _ if self.latest("HOME").is_some_and(|home| home.rsplit('/').next() == Some(user)) => "HOME",
            _ => return Some(word),
        };
        fields.push_text(&self.value(variable)?.map_or(UNKNOWN.into(), |value| value.first().to_string()));
        Some(rest)
    }

    fn pieces(
        &mut self,
        source: &str,
        pieces: &[WordPieceWithSource],
        is_quoted: bool,
        out: &mut Fields,
    ) -> Option<()> {
        for piece in pieces {
            match &piece.piece {
                WordPiece::Text(text) if !is_quoted => out.push_written(text),
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => out.push_text(text),
                WordPiece::AnsiCQuotedText(text) => out.push_text(&unescape(text)),
                WordPiece::EscapeSequence(escape) => out.push_text(escape.strip_prefix('\\').unwrap_or(escape)),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    if inner.is_empty() {
                        out.push_text("");
                    }
                    self.pieces(source, inner, true, out)?;
                }
                WordPiece::TildeExpansion(_) => out.push_result(&UNKNOWN.to_string(), true),
                WordPiece::ArithmeticExpression(sum) => out.push_result(&self.arithmetic(&sum.value)?, true),
                WordPiece::BackquotedCommandSubstitution(script) => {
                    out.push_result(&self.substitute(&script.replace("\\$", "$"))?, is_quoted);
                }
                WordPiece::CommandSubstitution(text) => match self.substitutions.get(text) {
                    Some(Substitution::Arithmetic(sum)) => out.push_result(&self.arithmetic(&sum)?, true),
                    Some(Substitution::Command(script)) => out.push_result(&self.substitute(&script)?, is_quoted),
                    None => out.push_result(&self.substitute(text)?, is_quoted),
                },
                WordPiece::ParameterExpansion(expression) => {
                    let written = source.get(piece.start_index..piece.end_index).unwrap_or_default();
                    match self.deeper(|walk| walk.parameter(expression, written))? {
                        Expansion::Text(text) => out.push_result(&text, is_quoted),
                        Expansion::List(items) => out.push_list(&items, is_quoted),
                    }
                }
            }
        }
        Some(())
    }

    /// The expression's value is left unknown. It is still expanded, because it may run a command.
    fn arithmetic(&mut self, expression: &str) -> Option<String> {
        self.deeper(|walk| walk.document(expression)).map(|_| UNKNOWN.into())
    }

    fn substitute(&mut self, script: &str) -> Option<String> {
        let output = self.subshell(|walk| walk.script(script))?;
        let texts = output.alternatives();
        Some(texts[self.choices.choose(script, texts.len())].trim_end_matches('\n').into())
    }
}

impl Fields {
    fn push_text(&mut self, text: &str) {
        self.current.get_or_insert_default().push_str(text);
    }

    /// Text that stands in the script outside quotes.
    fn push_written(&mut self, text: &str) {
        match self.separators {
            _ if text.is_empty() => {}
            Some(_) => self.push_text(&braces::mark(text)),
            None => self.push_text(text),
        }
    }

    fn push_result(&mut self, text: &str, is_quoted: bool) {
        let separators = if is_quoted { None } else { self.separators.clone() };
        let Some(separators) = separators else {
            return self.push_text(&text.replace(LOOSE, &UNKNOWN.to_string()));
        };
        for c in text.chars() {
            match c {
                _ if separators.contains(c) => self.end_field(),
                UNKNOWN => self.current.get_or_insert_default().push(LOOSE),
                _ => self.current.get_or_insert_default().push(c),
            }
        }
    }

    fn push_list(&mut self, items: &[String], is_quoted: bool) {
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.end_field();
            }
            if is_quoted { self.push_text(item) } else { self.push_result(item, false) }
        }
    }

    fn end_field(&mut self) {
        self.done.extend(self.current.take());
    }
}
