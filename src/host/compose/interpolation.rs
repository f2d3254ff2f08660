//! Fills in variables as compose does, in an env file's values and in a compose file's. No I/O happens here.

/// How deep `${A:-${B:-...}}` may nest.
const MAX_DEPTH: usize = 32;
/// Each entry of an env file can double the length of the one before.
const MAX_BYTES: usize = 64 << 20;

/// Gives a variable's value, or `None` if the variable is not set.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Replaces `$$`, `$NAME`, `${NAME}`, and the forms with `-`, `+` or `?`, each with or without a colon. `None` if the
/// text nests too deeply, or the result is too long.
pub fn expand(text: &str, lookup: Lookup<'_>) -> Option<String> {
    expand_within(text, lookup, MAX_DEPTH)
}

fn expand_within(mut text: &str, lookup: Lookup<'_>, depth: usize) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        if let Some((inner, rest)) = split_braces(after) {
            expanded.push_str(&expand_braces(inner, lookup, depth)?);
            text = rest;
        } else if after.starts_with('{') {
            return Some(expanded + "$" + after);
        } else if name_length(after) == 0 {
            expanded.push('$');
            text = after.strip_prefix('$').unwrap_or(after);
        } else {
            let (name, rest) = after.split_at(name_length(after));
            expanded.push_str(&lookup(name).unwrap_or_default());
            text = rest;
        }
        if expanded.len() > MAX_BYTES {
            return None;
        }
    }
    Some(expanded + text)
}

fn expand_braces(inner: &str, lookup: Lookup<'_>, depth: usize) -> Option<String> {
    let (name, operation) = inner.split_at(name_length(inner));
    // With a colon, an empty variable counts as one that is not set.
    let value = lookup(name).filter(|value| !value.is_empty() || !operation.starts_with(':'));
    match (operation.trim_start_matches(':').split_at_checked(1), value) {
        (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
            expand_within(other, lookup, depth.checked_sub(1)?)
        }
        (_, value) => Some(value.unwrap_or_default()),
    }
}

/// The length of the variable's name that the text starts with.
fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.find(|c: char| c != '_' && !c.is_ascii_alphanumeric()).unwrap_or(text.len())
}

/// What is within the braces that the text starts with, and what follows them.
fn split_braces(text: &str) -> Option<(&str, &str)> {
    let (inner, mut open) = (text.strip_prefix('{')?, 0);
    for (index, byte) in inner.bytes().enumerate() {
        match byte {
            b'}' if open == 0 => return Some((&inner[..index], &inner[index + 1..])),
            b'}' => open -= 1,
            b'{' => open += 1,
            _ => {}
        }
    }
    None
}
