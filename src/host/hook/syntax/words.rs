//! Splits a word into pieces, and finds the end of each `$(...)` by the tokenizer's rules.
//!
//! brush-parser's own parser of words reads a here-document inside `$(...)` as shell code, so it fails on most commit
//! messages that an agent writes. Its time also doubles with each level of `${...}`.

use std::borrow::Cow;

use brush_parser::unquote_str;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    None,
    Double,
    /// A here-document, in which quotes are plain text.
    Document,
}

pub enum Piece<'a> {
    Text(&'a str),
    /// The inside of `$'...'`.
    Escapes(&'a str),
    /// The inside of `{a,b}`.
    Braces(&'a str),
    /// A variable's name, or the inside of `${...}`.
    Parameter(&'a str),
    Command(Cow<'a, str>),
    Arithmetic(&'a str),
}

/// Each piece of the word, with its quoting. `None` if a quotation or an expansion is not closed.
pub fn pieces(word: &str, mut quoting: Quoting) -> Option<Vec<(Piece<'_>, Quoting)>> {
    let (mut scanner, mut pieces) = (Scanner { text: word, at: 0, depth: 0 }, Vec::new());
    loop {
        match (scanner.rest(), quoting) {
            ([], _) => return Some(pieces),
            ([b'\\', b'\n', ..], _) => scanner.at += 2,
            ([b'"', b'"', ..], Quoting::None) => {
                scanner.at += 2;
                pieces.push((Piece::Text(""), quoting));
            }
            ([b'"', ..], Quoting::None) => (scanner.at, quoting) = (scanner.at + 1, Quoting::Double),
            ([b'"', ..], Quoting::Double) => (scanner.at, quoting) = (scanner.at + 1, Quoting::None),
            _ => pieces.push((scanner.piece(quoting)?, quoting)),
        }
    }
}

pub fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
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

    /// Reads the piece that starts here.
    fn piece(&mut self, quoting: Quoting) -> Option<Piece<'a>> {
        let (text, is_quoted) = (&self.text[self.at..], quoting != Quoting::None);
        let end_of = |is_part: fn(char) -> bool| text[1..].find(|c| !is_part(c)).map_or(text.len(), |end| end + 1);
        let (piece, length) = match text.as_bytes() {
            [b'$', b'(', ..] => return self.substitution(),
            [b'`', ..] => return Some(Piece::Command(self.enclosed(1, is_quoted)?.replace("\\$", "$").into())),
            [b'$', b'{', ..] => return self.enclosed(2, is_quoted).map(Piece::Parameter),
            [b'$', b'\'', ..] if !is_quoted => return self.enclosed(2, false).map(Piece::Escapes),
            [b'\'', ..] if !is_quoted => return self.enclosed(1, false).map(Piece::Text),
            [b'$', b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
                let end = end_of(is_in_name);
                (Piece::Parameter(&text[1..end]), end)
            }
            [b'$', sign, ..] if b"0123456789@*#?$!-".contains(sign) => (Piece::Parameter(&text[1..2]), 2),
            [b'\\', next, ..]
                if !is_quoted || b"$`\\".contains(next) || *next == b'"' && quoting == Quoting::Double =>
            {
                let end = text.ceil_char_boundary(2);
                (Piece::Text(&text[1..end]), end)
            }
            [b'{', ..] if !is_quoted => match text.split_at(end_of(|c| !"{}$`'\"\\".contains(c))) {
                (list, rest) if list.contains(',') && rest.starts_with('}') => {
                    (Piece::Braces(&list[1..]), list.len() + 1)
                }
                (plain, _) => (Piece::Text(plain), plain.len()),
            },
            bytes => {
                let end = 1 + bytes[1..].iter().take_while(|byte| !b"{$`'\"\\".contains(byte)).count();
                (Piece::Text(&text[..end]), end)
            }
        };
        self.at += length;
        Some(piece)
    }

    /// Skips a quotation or an expansion whose opening is that long, and returns its inside.
    fn enclosed(&mut self, opening: usize, is_quoted: bool) -> Option<&'a str> {
        let start = self.at + opening;
        self.skip_one(is_quoted)?;
        Some(&self.text[start..self.at - 1])
    }

    /// Reads from `$(` to just past its `)`.
    fn substitution(&mut self) -> Option<Piece<'a>> {
        self.at += 2;
        let start = self.at;
        if self.rest().starts_with(b"(") {
            self.at += 1;
            self.skip_group(b')', false)?;
            if self.rest().starts_with(b")") {
                self.at += 1;
                return Some(Piece::Arithmetic(&self.text[start + 1..self.at - 2]));
            }
        }
        self.skip_commands()?;
        Some(Piece::Command(self.text[start..self.at - 1].into()))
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
        if self.depth > MAX_DEPTH {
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
