//! Brace expansion, as in `{a,b}` and `{1..3}`. The parser's own is not used, because it takes exponential time on
//! unclosed braces.

use crate::host::hook::budget::Budget;

/// Markers for the braces and commas that are written outside quotes.
const OPEN: char = '\u{e003}';
const COMMA: char = '\u{e004}';
const CLOSE: char = '\u{e005}';

/// Only this many numbers of a range are kept, plus the last.
const MAX_NUMBERS: usize = 3;
const MAX_WORDS: usize = 256;

pub fn mark(unquoted: &str) -> String {
    let marked = |c: char| match c {
        '{' => OPEN,
        ',' => COMMA,
        '}' => CLOSE,
        _ => c,
    };
    unquoted.chars().map(marked).collect()
}

pub fn expand(field: String, budget: &mut Budget) -> Option<Vec<String>> {
    let (mut pending, mut words): (Vec<String>, Vec<String>) = (vec![field], Vec::new());
    while words.len() < MAX_WORDS
        && let Some(word) = pending.pop()
    {
        budget.spend(word.len())?;
        let innermost = word.split_once(CLOSE).map(|(before, after)| (before.rsplit_once(OPEN), after));
        match innermost {
            None => words.extend(Some(unmark(&word)).filter(|word| !words.contains(word))),
            Some((None, _)) => pending.push(word.replacen(CLOSE, "}", 1)),
            Some((Some((before, inside)), after)) => {
                let members = members(inside);
                budget.spend(members.len() * word.len())?;
                pending.extend(members.iter().rev().map(|member| format!("{before}{member}{after}")));
            }
        }
    }
    Some(words)
}

fn members(inside: &str) -> Vec<String> {
    let number = |text: &str| text.parse::<i64>().ok();
    match inside.split_once("..").and_then(|(first, last)| number(first).zip(number(last))) {
        _ if inside.contains(COMMA) => inside.split(COMMA).map(String::from).collect(),
        Some((first, last)) => (first..last).take(MAX_NUMBERS).chain([last]).map(|n| n.to_string()).collect(),
        None => vec![format!("{{{inside}}}")],
    }
}

fn unmark(word: &str) -> String {
    word.replace(OPEN, "{").replace(COMMA, ",")
}
