//! A script's tokens, corrected where brush-parser differs from bash and zsh.

use std::borrow::Cow;
use std::ops::Range;

use brush_parser::{Token, TokenizerError, TokenizerOptions, uncached_tokenize_str, unquote_str};
use regex_lite::Captures;

use super::caught;
use crate::host::hook::text::{is_in, regex};

/// Each unclosed here-document costs one more pass of the tokenizer.
const MAX_UNCLOSED_DOCUMENTS: usize = 3;

pub fn read(script: &str) -> Option<Vec<Token>> {
    // The tokenizer loops for ever if the text ends on the line of a `<<''`.
    let mut source = format!("{}\n\n", with_opened_patterns(script)?);
    for _ in 0..=MAX_UNCLOSED_DOCUMENTS {
        match caught(|| uncached_tokenize_str(&source, &TokenizerOptions::default()))? {
            Ok(tokens) => return Some(for_the_grammar(as_written(tokens, &source))),
            Err(TokenizerError::UnterminatedHereDocuments(tag, _)) => source = closed(&source, &unquote_str(&tag)),
            Err(_) => return None,
        }
    }
    None
}

/// Rewrites each pattern `b)` as `(b)`, because the tokenizer would end `$(case $a in b) c;; esac)` at the pattern's
/// bracket.
fn with_opened_patterns(script: &str) -> Option<Cow<'_, str>> {
    if !script.contains("esac") {
        return Some(script.into());
    }
    let (clause, pattern) = (regex(r"\$\(\s*case\s.*?\besac\b")?, regex(r"(\sin\s|;;)(\s*)([^()\s;][^()\n;]*\))")?);
    Some(clause.replace_all(script, |clause: &Captures<'_>| pattern.replace_all(&clause[0], "$1$2($3").into_owned()))
}

/// Adds the line that closes a here-document, because bash also ends one at `TAG)` and at the end of the script.
fn closed(source: &str, tag: &str) -> String {
    match source.replace(&format!("\n{tag})"), &format!("\n{tag}\n)")) {
        changed if changed.len() > source.len() => changed,
        _ => format!("{source}{tag}\n"),
    }
}

/// Restores the source text of each word that has `$(...)` or `${...}`. The tokenizer builds such a word from the
/// tokens inside it, but after a `<<` on the same line it yields those tokens before the word. The word's position is
/// still right, so the text is taken from there.
fn as_written(tokens: Vec<Token>, source: &str) -> Vec<Token> {
    let offsets: Vec<usize> = source.char_indices().map(|(offset, _)| offset).chain([source.len()]).collect();
    let mut kept: Vec<Token> = Vec::with_capacity(tokens.len());
    for mut token in tokens {
        let span = span(&token);
        let is_document =
            matches!(&kept[..], [.., Token::Operator(operator, _), _] if operator == "<<" || operator == "<<-");
        if let Token::Word(word, _) = &mut token
            && !is_document
            && ["$(", "${", "$["].iter().any(|opener| word.contains(opener))
            && let Some(&[start, .., end]) = offsets.get(span.start..=span.end)
        {
            // The word's span also covers any line continuations before the word.
            let mut written = source[start..end].trim_start_matches([' ', '\t', '\n']);
            while let Some(rest) = written.strip_prefix("\\\n") {
                written = rest.trim_start_matches([' ', '\t']);
            }
            *word = written.into();
            while kept.pop_if(|inner| span.contains(&inner.location().start.index)).is_some() {}
        }
        kept.push(token);
    }
    kept
}

fn for_the_grammar(tokens: Vec<Token>) -> Vec<Token> {
    let mut kept: Vec<Token> = Vec::with_capacity(tokens.len());
    let mut is_in_test = false;
    for token in tokens {
        match (&kept[..], &token) {
            (_, Token::Word(word, _)) if word == "[[" && starts_command(kept.last()) => is_in_test = true,
            (_, Token::Word(word, _)) if word == "]]" => is_in_test = false,
            _ if is_in_test => {}
            // Drop zsh's qualifier after a pattern, as in `*.yml(N)`, because it only narrows the pattern.
            ([.., Token::Word(pattern, _), open, Token::Word(..)], close)
                if is_operator(open, "(")
                    && is_operator(close, ")")
                    && pattern.contains(['*', '?', '/'])
                    && touches(&kept[kept.len() - 3], open) =>
            {
                kept.truncate(kept.len() - 2);
                continue;
            }
            // The grammar takes `( (a) )` for arithmetic.
            ([.., before], open)
                if is_operator(before, "(")
                    && is_operator(open, "(")
                    && !touches(before, open)
                    && starts_command(kept.iter().nth_back(1)) =>
            {
                kept.push(Token::Operator("\n".into(), open.location().clone()));
            }
            // The grammar lacks `select`, which has the shape of `for`.
            (_, Token::Word(word, location)) if word == "select" && starts_command(kept.last()) => {
                kept.push(Token::Word("for".into(), location.clone()));
                continue;
            }
            _ => {}
        }
        kept.push(token);
    }
    kept
}

/// Whether a command may start after this token.
pub fn starts_command(before: Option<&Token>) -> bool {
    match before {
        None => true,
        Some(Token::Operator(operator, _)) => !operator.contains(['<', '>']),
        Some(Token::Word(word, _)) => is_in(word, "if then elif else while until do { } ! time coproc fi done esac ]]"),
    }
}

fn is_operator(token: &Token, operator: &str) -> bool {
    matches!(token, Token::Operator(text, _) if text == operator)
}

fn touches(first: &Token, second: &Token) -> bool {
    span(first).end == span(second).start
}

/// The token's position, counted in characters and not in bytes.
fn span(token: &Token) -> Range<usize> {
    token.location().start.index..token.location().end.index
}
