//! Finds where each `$(...)` in a word ends, by the tokenizer's rules, and leaves a number in its place.
//!
//! The word parser would read a here-document inside the substitution as shell code, and fail on `1)` or a lone quote.
//! It would also read each level twice. The text that is taken out is later parsed as a script of its own.

use std::rc::Rc;

use brush_parser::unquote_str;

use super::MAX_NESTING;

/// Marks a substitution's number, so that parsing a part of the word again does not number it a second time.
const NUMBERED: char = '\u{e002}';

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Word,
    /// A here-document, in which quotes are plain text.
    Document,
}

#[derive(Debug, Clone)]
pub enum Substitution {
    Command(Rc<str>),
    Arithmetic(Rc<str>),
}

#[derive(Debug, Default)]
pub struct Substitutions(Vec<Substitution>);

impl Substitutions {
    /// Looks a substitution up by the text that the word parser found between its brackets.
    pub fn get(&self, numbered: &str) -> Option<Substitution> {
        self.0.get(numbered.strip_prefix(NUMBERED)?.parse::<usize>().ok()?).cloned()
    }

    /// Returns the word with a number in place of each substitution. `None` if a substitution is not closed.
    pub(super) fn take_from(&mut self, word: &str, quoting: Quoting) -> Option<String> {
        let mut scanner = Scanner { text: word, at: 0, depth: 0 };
        let (mut kept, mut copied, mut is_quoted) = (String::new(), 0, quoting == Quoting::Document);
        while !scanner.rest().is_empty() {
            let start = scanner.at;
            let replacement = match scanner.rest() {
                [b'$', b'(', ..] if !word[start + 2..].starts_with(NUMBERED) => {
                    self.0.push(scanner.substitution()?);
                    format!("$({NUMBERED}{})", self.0.len() - 1)
                }
                // zsh's flags, as in `${(z)line}` and `${=line}`, say how to split the value.
                [b'$', b'{', flag @ (b'(' | b'=' | b'~' | b'^'), ..] => {
                    scanner.at += 3;
                    if *flag == b'(' {
                        scanner.skip_past(b')', false)?;
                    }
                    "${".into()
                }
                [b'\\', b'\n', ..] => {
                    scanner.at += 2;
                    String::new()
                }
                [b'"', ..] if quoting == Quoting::Word => {
                    is_quoted = !is_quoted;
                    scanner.at += 1;
                    continue;
                }
                [b'$', b'(' | b'{', ..] | [b'"', ..] => {
                    scanner.at += 1;
                    continue;
                }
                _ => {
                    // A quote that does not close is for the parser to judge.
                    if scanner.skip_one(is_quoted).is_none() {
                        break;
                    }
                    continue;
                }
            };
            kept.extend([&word[copied..start], &replacement]);
            copied = scanner.at;
        }
        Some(kept + &word[copied..])
    }
}

/// Skips over shell text. A method returns `None` if a construct is not closed, or nests too deeply.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// Reads from `$(` to just past its `)`.
    fn substitution(&mut self) -> Option<Substitution> {
        self.at += 2;
        let start = self.at;
        if self.rest().starts_with(b"(") {
            self.at += 1;
            self.skip_group(b')', false)?;
            if self.rest().starts_with(b")") {
                self.at += 1;
                return Some(Substitution::Arithmetic(self.text[start + 1..self.at - 2].into()));
            }
        }
        self.skip_commands()?;
        Some(Substitution::Command(self.text[start..self.at - 1].into()))
    }

    /// Skips one character, or the whole quotation or expansion that starts here.
    fn skip_one(&mut self, is_quoted: bool) -> Option<()> {
        let rest = self.rest();
        if rest.starts_with(b"$(") {
            return self.deeper(Self::substitution).map(drop);
        }
        self.at += 1;
        match rest {
            [] => return None,
            [b'\\', ..] => self.at += 1,
            [b'`', ..] => self.skip_past(b'`', true)?,
            [b'"', ..] => self.skip_group(b'"', true)?,
            [b'\'', ..] if !is_quoted => self.skip_past(b'\'', false)?,
            [b'$', b'\'', ..] if !is_quoted => {
                self.at += 1;
                self.skip_past(b'\'', true)?;
            }
            [b'$', b'{', ..] => self.skip_group(b'}', is_quoted)?,
            _ => {}
        }
        Some(())
    }

    fn skip_past(&mut self, end: u8, has_escapes: bool) -> Option<()> {
        loop {
            let byte = *self.rest().first()?;
            self.at += 1 + usize::from(has_escapes && byte == b'\\');
            if byte == end {
                return Some(());
            }
        }
    }

    fn skip_group(&mut self, end: u8, is_quoted: bool) -> Option<()> {
        self.deeper(|scanner| {
            loop {
                match *scanner.rest().first()? {
                    byte if byte == end => break,
                    b'(' if end == b')' => {
                        scanner.at += 1;
                        scanner.skip_group(end, false)?;
                    }
                    _ => scanner.skip_one(is_quoted)?,
                }
            }
            scanner.at += 1;
            Some(())
        })
    }

    /// Skips commands, up to and including the `)` that closes them.
    fn skip_commands(&mut self) -> Option<()> {
        let mut brackets: usize = 1;
        // The here-documents that start after this line: each one's tag, and whether tabs may precede it.
        let mut documents: Vec<(String, bool)> = Vec::new();
        while brackets > 0 {
            let starts_word = ends_word(self.text.as_bytes().get(self.at - 1)?);
            match self.rest() {
                [b'<', b'<', b'<', ..] => self.at += 3,
                [b'<', b'<', ..] => documents.push(self.tag()?),
                [b'#', comment @ ..] if starts_word => self.at += 1 + comment.iter().position(|&byte| byte == b'\n')?,
                [b'(', b'(', ..] => {
                    (self.at, brackets) = (self.at + 2, brackets + 1);
                    self.skip_group(b')', false)?;
                }
                [b'(', ..] => (self.at, brackets) = (self.at + 1, brackets + 1),
                [b')', ..] => (self.at, brackets) = (self.at + 1, brackets - 1),
                [b'\n', ..] => {
                    self.at += 1;
                    documents.drain(..).try_for_each(|(tag, strips_tabs)| self.skip_document(&tag, strips_tabs))?;
                }
                _ => self.skip_one(false)?,
            }
        }
        Some(())
    }

    /// Reads `<<` and a here-document's tag. Also returns whether tabs may precede the closing tag.
    fn tag(&mut self) -> Option<(String, bool)> {
        let strips_tabs = self.rest().starts_with(b"<<-");
        self.at += 2 + usize::from(strips_tabs);
        self.at += self.rest().iter().take_while(|byte| b" \t".contains(byte)).count();
        let start = self.at;
        while !ends_word(self.rest().first()?) {
            self.skip_one(false)?;
        }
        Some((unquote_str(&self.text[start..self.at]), strips_tabs))
    }

    fn skip_document(&mut self, tag: &str, strips_tabs: bool) -> Option<()> {
        loop {
            let start = self.at;
            self.skip_past(b'\n', false)?;
            let line = &self.text[start..self.at - 1];
            if tag == if strips_tabs { line.trim_start_matches('\t') } else { line } {
                return Some(());
            }
        }
    }

    fn deeper<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return None;
        }
        let outcome = step(self);
        self.depth -= 1;
        outcome
    }
}

fn ends_word(byte: &u8) -> bool {
    b" \t\n;&|<>()".contains(byte)
}
