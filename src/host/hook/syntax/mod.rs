//! Wraps brush-parser, to correct its mistakes and to charge its cost to the budget before it runs.
//!
//! brush-parser has three stages. The tokenizer understands here-documents, also inside `$(...)`, and yields such a
//! substitution as part of one word. The grammar makes a tree of the tokens. The word parser splits a word into pieces.
//! It does not understand here-documents, so it is never given the inside of a `$(...)`.

mod cost;
mod substitutions;
mod tokens;

use brush_parser::ast::Program;
use brush_parser::word::{self, WordPieceWithSource};
use brush_parser::{ParserOptions, Token};
pub use substitutions::{Quoting, Substitution, Substitutions};

use super::budget::Budget;
use super::text::is_in;

const MAX_NESTING: usize = 64;

/// Parses a script. `None` if the text is not valid shell, or the budget does not cover it.
pub fn script(text: &str, budget: &mut Budget) -> Option<Program> {
    let tokens = tokens::read(text, budget)?;
    budget.spend(cost::of_grammar(&tokens)?)?;
    caught(|| brush_parser::parse_tokens(&tokens, &options()))?.ok()
}

/// A word's pieces, and the text that their positions refer to. Each `$(...)` goes into `substitutions`.
pub fn word(
    text: &str,
    quoting: Quoting,
    substitutions: &mut Substitutions,
    budget: &mut Budget,
) -> Option<(String, Vec<WordPieceWithSource>)> {
    budget.spend(text.len())?;
    let text = substitutions.take_from(text, quoting)?;
    budget.spend(cost::of_word(&text, quoting))?;
    let pieces = caught(|| match quoting {
        Quoting::Word => word::parse(&text, &options()),
        Quoting::Document => word::parse_heredoc(&text, &options()),
    })?;
    Some((text, pieces.ok()?))
}

/// Catches a panic, because each stage panics on some invalid input, and the walk must keep what it found before.
fn caught<T>(parse: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).ok()
}

/// The walk expands tildes itself, because the parser panics on `~` followed by a long number.
fn options() -> ParserOptions {
    ParserOptions { tilde_expansion_at_word_start: false, ..ParserOptions::default() }
}

fn is_operator(token: &Token, operator: &str) -> bool {
    matches!(token, Token::Operator(text, _) if text == operator)
}

/// Whether a command may start after this token.
fn starts_command(before: Option<&Token>) -> bool {
    match before {
        None => true,
        Some(Token::Operator(operator, _)) => !operator.contains(['<', '>']),
        Some(Token::Word(word, _)) => is_in(word, "if then elif else while until do { } ! time coproc fi done esac ]]"),
    }
}
