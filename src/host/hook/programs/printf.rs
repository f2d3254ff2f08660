//! What echo and printf print.

use crate::host::hook::budget::Budget;

/// Escapes count without `-e` too, as they do in zsh and dash.
pub fn echo(arguments: &[String]) -> String {
    let is_flag =
        |word: &&String| word.len() > 1 && word.starts_with('-') && word[1..].chars().all(|c| "neE".contains(c));
    let (flags, words) = arguments.split_at(arguments.iter().take_while(is_flag).count());
    let (flags, text) = (flags.concat(), words.join(" "));
    (if flags.contains('E') { text } else { unescape(&text) }) + if flags.contains('n') { "" } else { "\n" }
}

/// The format is used again for as long as arguments are left.
pub fn printf(arguments: &[String], budget: &mut Budget) -> Option<String> {
    let arguments = arguments.strip_prefix(&["--".to_string()]).unwrap_or(arguments);
    let Some((format, values)) = arguments.split_first() else { return Some(String::new()) };
    let (format, mut values, mut text) = (unescape(format), values.iter(), String::new());
    loop {
        budget.spend(format.len())?;
        let (mut rest, left) = (format.as_str(), values.len());
        while let Some((before, after)) = rest.split_once('%') {
            text.push_str(before);
            let mut after = after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c)).chars();
            let mut value = || values.next().map_or("", String::as_str);
            match after.next() {
                Some('%') | None => text.push('%'),
                Some('b') => text.push_str(&unescape(value())),
                Some('q') => text.push_str(&quote(value())),
                Some(_) => text.push_str(value()),
            }
            rest = after.as_str();
        }
        text.push_str(rest);
        if values.len() == 0 || values.len() == left {
            return Some(text);
        }
    }
}

/// As one word of a script.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// C's backslash escapes. One that is not known stays as it is.
pub fn unescape(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let number = |skipped: usize, radix: u32, most: usize| {
            let digits = after[skipped..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
            let code = u8::from_str_radix(&after[skipped..skipped + digits], radix).ok()?;
            Some((char::from(code), skipped + digits))
        };
        let escape = match after.chars().next() {
            Some('n') => Some(('\n', 1)),
            Some('t') => Some(('\t', 1)),
            Some('r') => Some(('\r', 1)),
            Some(c @ ('\\' | '\'' | '"')) => Some((c, 1)),
            Some('x') => number(1, 16, 2),
            Some('0'..='7') => number(0, 8, 3),
            _ => None,
        };
        let (c, length) = escape.unwrap_or(('\\', 0));
        plain.push(c);
        rest = &after[length..];
    }
    plain + rest
}
