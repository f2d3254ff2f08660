//! Reads an env file as compose does, so that the guard knows the settings that compose takes from it.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;

use crate::host::state::files;

const MAX_BYTES: u64 = 64 << 20;
/// How deep `${A:-${B:-...}}` may nest.
const MAX_DEPTH: usize = 32;

pub type Variables = HashMap<String, String>;

/// The file's text, which is empty where compose finds no file. A pipe is an error, because reading it would take
/// its contents away from compose.
pub fn read(path: &Path) -> io::Result<String> {
    let metadata = match path.metadata() {
        Err(error) if files::is_absence(&error) => return Ok(String::new()),
        found => found?,
    };
    // A directory called `.env` is usually a virtualenv.
    if metadata.is_dir() || path == Path::new("/dev/null") {
        return Ok(String::new());
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it is over 64 MiB"));
    }
    let mut bytes = Vec::new();
    files::open_regular(path, std::fs::File::options().read(true))?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Adds the file's entries to `variables`. In a value, a name means the variable in `environment`, or else an
/// earlier entry. A line that compose would reject is skipped. `None` if a value nests too deeply.
pub fn parse(text: &str, environment: &Variables, variables: &mut Variables) -> Option<()> {
    let mut rest = text.trim_start_matches('\u{feff}');
    loop {
        rest = rest.trim_start();
        let Some(end) = rest.find(['=', ':', '\n', '#']) else { return Some(()) };
        if rest[end..].starts_with(['\n', '#']) {
            rest = split_line(rest).1;
            continue;
        }
        let name = rest[..end].split_whitespace().next_back().unwrap_or_default();
        let (value, is_literal, after) = split_value(&rest[end + 1..]);
        let lookup = |name: &str| environment.get(name).or(variables.get(name)).cloned();
        let value = if is_literal { value.into() } else { expand(value, &lookup, MAX_DEPTH)? };
        variables.insert(name.into(), value);
        rest = after;
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The value at the start of the text, whether it is in single quotes, and the text after it.
fn split_value(text: &str) -> (&str, bool, &str) {
    let text = text.trim_start_matches(|c: char| c != '\n' && c.is_whitespace());
    if let Some(quote @ (b'"' | b'\'')) = text.bytes().next() {
        let mut is_escaped = false;
        for (index, byte) in text.bytes().enumerate().skip(1) {
            if byte == quote && !is_escaped {
                return (&text[1..index], quote == b'\'', &text[index + 1..]);
            }
            is_escaped = byte == b'\\' && !is_escaped;
        }
    }
    let (line, after) = split_line(text);
    (line.split_once(" #").map_or(line, |(value, _)| value).trim_end(), false, after)
}

/// Replaces `$NAME`, `${NAME}`, and the forms with `-`, `+` or `?`, each with or without a colon.
fn expand(mut text: &str, lookup: &dyn Fn(&str) -> Option<String>, depth: usize) -> Option<String> {
    let name_length = |text: &str| text.find(|c: char| c != '_' && !c.is_ascii_alphanumeric()).unwrap_or(text.len());
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        if let Some((inner, rest)) = split_braces(after) {
            let (name, operation) = inner.split_at(name_length(inner));
            let value = lookup(name).filter(|value| !value.is_empty() || !operation.starts_with(':'));
            expanded.push_str(&match (operation.trim_start_matches(':').split_at_checked(1), value) {
                (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                    expand(other, lookup, depth.checked_sub(1)?)?
                }
                (_, value) => value.unwrap_or_default(),
            });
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
        if expanded.len() as u64 > MAX_BYTES {
            return None;
        }
    }
    Some(expanded + text)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_compose_reads_it() {
        let environment = Variables::from([("SET".into(), "outer".into()), ("EMPTY".into(), String::new())]);
        for (text, expected) in [
            ("\u{feff}A=1\r\nB=2\r\n", Some("1")),
            ("  export  A = 1 # why", Some("1")),
            ("A: 1", Some("1")),
            ("A=0\nA=\"1\" # why", Some("1")),
            ("B=Joe's\nA='$SET'", Some("$SET")),
            ("B=\"x\" A=1", Some("1")),
            ("B=\nA=1\nA", Some("1")),
            ("B=\"open\nA=1", Some("1")),
            ("SET=inner\nB=b\nA=$SET${B}$$B$", Some("outerb$B$")),
            ("A=${NO:-${EMPTY:-1}}${EMPTY-2}${SET:+3}${EMPTY:+4}${NO+5}${SET:?why}", Some("13outer")),
            ("# A=1", None),
            ("B=\"one\\\"\nA=1\n\"", None),
            ("BA=1\nB=A=1", None),
        ] {
            let mut variables = Variables::new();
            parse(text, &environment, &mut variables).unwrap();
            assert_eq!(variables.get("A").map(String::as_str), expected, "{text}");
        }
        let deep = format!("A={}1{}", "${NO:-".repeat(100), "}".repeat(100));
        assert_eq!(parse(&deep, &environment, &mut Variables::new()), None);
    }
}
