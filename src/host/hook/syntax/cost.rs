//! Estimates the cost of each stage of the parser. The stages recurse, and for some constructs they read the same text
//! again at each level. A result of `None` means that the text nests too deeply.

use brush_parser::Token;

use super::{MAX_NESTING, Quoting, is_operator, starts_command};

/// This limit is generous, because the count includes brackets in quoted text, which may never close.
const MAX_OPEN_EXPANSIONS: usize = 512;
/// Each operator in a `[[ ]]` adds a level to the tree.
const MAX_TEST_TOKENS: usize = 1024;
const PER_TOKEN: usize = 8;

pub fn of_tokenizer(source: &str) -> Option<usize> {
    let mut open: usize = 0;
    for pair in source.as_bytes().windows(2) {
        match pair {
            [b'$', b'(' | b'{' | b'['] => open += 1,
            [_, b')' | b'}' | b']'] => open = open.saturating_sub(1),
            _ => {}
        }
        if open > MAX_OPEN_EXPANSIONS {
            return None;
        }
    }
    // The tokens that follow a `<<` on its line wait in a queue that is shifted for each of them.
    let queued = source.split('\n').filter_map(|line| line.split_once("<<"));
    let queues = queued.map(|(_, rest)| rest.matches([' ', '\t', ';', '&', '|', '<', '>', '(', ')']).count());
    Some(queues.fold(source.len(), |cost, length| cost.saturating_add(length.saturating_mul(length) / 16)))
}

pub fn of_grammar(tokens: &[Token]) -> Option<usize> {
    // What closes each open construct, and how many times the grammar may read a token in it.
    let mut open: Vec<(&str, usize)> = Vec::new();
    let (mut cost, mut test_tokens, mut coprocesses): (usize, usize, usize) = (0, 0, 0);
    for (index, token) in tokens.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| &tokens[index]);
        let (closer, readings) = open.last().copied().unwrap_or(("", 1));
        let is_in_test = open.iter().any(|&(closer, _)| closer == "]]");
        let is_keyword = matches!(token, Token::Operator(..)) || starts_command(before) && !is_in_test;
        match token.to_str() {
            text if text == closer && (is_keyword || text == "]]") => drop(open.pop()),
            _ if !is_keyword => {}
            // A bracket in arithmetic or in a regular expression is tried as a group, and then as a character.
            "(" if is_in_test || readings > 1 || before.is_some_and(|before| is_operator(before, "(")) => {
                open.push((")", readings.saturating_mul(2)))
            }
            "(" => open.push((")", readings)),
            // The last item is tried with a `;;`, and then without.
            "case" => open.push(("esac", readings.saturating_mul(2))),
            "if" => open.push(("fi", readings)),
            "for" | "while" | "until" => open.push(("done", readings)),
            "{" => open.push(("}", readings)),
            "[[" => open.push(("]]", readings)),
            "coproc" => coprocesses += 1,
            _ => {}
        }
        test_tokens = if is_in_test { test_tokens + 1 } else { 0 };
        if open.len() + coprocesses > MAX_NESTING || test_tokens > MAX_TEST_TOKENS {
            return None;
        }
        cost = cost.saturating_add(readings.saturating_mul(PER_TOKEN + of_subscript(token.to_str())));
    }
    Some(cost)
}

/// The grammar tries each word as `name[subscript]=value`, with the word parser.
fn of_subscript(word: &str) -> usize {
    let rest = word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_subscript = rest.starts_with('[') && rest.len() < word.len();
    if is_subscript { of_brackets(rest.as_bytes()).0.min(usize::MAX / 2) } else { 0 }
}

pub fn of_word(word: &str, quoting: Quoting) -> usize {
    let (mut rest, mut cost, mut is_quoted) = (word.as_bytes(), word.len(), false);
    while !rest.is_empty() {
        let length = match rest {
            [b'\\', ..] => 2,
            [b'"', ..] => {
                is_quoted = !is_quoted;
                1
            }
            [b'\'', after @ ..] if quoting == Quoting::Word && !is_quoted => {
                after.iter().position(|&byte| byte == b'\'').map_or(rest.len(), |length| length + 2)
            }
            [b'$', b'{' | b'[', ..] => {
                let (inner, length) = of_brackets(&rest[1..]);
                cost = cost.saturating_add(inner);
                length + 1
            }
            _ => 1,
        };
        rest = rest.get(length..).unwrap_or_default();
    }
    cost
}

/// The cost and the length of the text up to the first bracket's match. Each level is read several times.
fn of_brackets(text: &[u8]) -> (usize, usize) {
    let (mut depth, mut cost): (u32, usize) = (0, 0);
    for (index, byte) in text.iter().enumerate() {
        match byte {
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' if depth <= 1 => return (cost, index + 1),
            b'}' | b']' | b')' => depth -= 1,
            _ => {}
        }
        cost = cost.saturating_add(4_usize.saturating_pow(depth));
    }
    (cost, text.len())
}
