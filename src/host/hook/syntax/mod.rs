//! Parses shell text. brush-parser makes a tree of a script, and `words` splits each word of that tree into pieces.

mod tokens;
pub mod words;

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, Token};

/// The grammar may read the text in a `case` or in brackets twice, so its time doubles with each level of those.
const MAX_NESTING: usize = 12;

/// `None` if the text is not valid shell, or nests too deeply.
pub fn script(text: &str) -> Option<Program> {
    let tokens = tokens::read(text)?;
    if nesting(&tokens) > MAX_NESTING {
        return None;
    }
    caught(|| brush_parser::parse_tokens(&tokens, &ParserOptions::default()))?.ok()
}

fn nesting(tokens: &[Token]) -> usize {
    let (mut cases, mut brackets, mut deepest): (usize, usize, usize) = (0, 0, 0);
    for (index, token) in tokens.iter().enumerate() {
        match token.to_str() {
            "case" if tokens::starts_command(tokens[..index].last()) => cases += 1,
            "esac" => cases = cases.saturating_sub(1),
            "(" => brackets += 1,
            ")" => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(cases + brackets);
    }
    deepest
}

/// Catches a panic, because the parser panics on some invalid input, and the walk must keep what it found before.
fn caught<T>(parse: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).ok()
}
