//! Reads an env file as compose does.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::interpolation::{Lookup, expand};
use crate::host::state::files;

const MAX_BYTES: u64 = 64 << 20;

pub type Variables = HashMap<String, String>;

/// The file's text, which is empty where compose finds no file. A byte that is not UTF-8 spoils only its own value. A
/// pipe is an error, because reading it would take its contents away from compose.
pub fn read(path: &Path) -> io::Result<String> {
    let metadata = match path.metadata() {
        Err(error) if files::is_absence(&error) => return Ok(String::new()),
        found => found?,
    };
    if !metadata.is_file() {
        // A directory called `.env` is usually a virtualenv.
        let is_empty = metadata.is_dir() || path.canonicalize().is_ok_and(|real| real == Path::new("/dev/null"));
        return if is_empty { Ok(String::new()) } else { Err(io::Error::other("it is not a regular file")) };
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it is over 64 MiB"));
    }
    let mut bytes = Vec::new();
    files::open_regular(path, File::options().read(true))?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Adds the file's entries to `variables`, and returns their names. In a value, a name means the variable that `outer`
/// gives, or else an earlier entry. A line that compose would reject is skipped.
pub fn parse<'a>(text: &'a str, outer: Lookup<'_>, variables: &mut Variables) -> io::Result<Vec<&'a str>> {
    let (mut rest, mut names) = (text, Vec::new());
    loop {
        rest = rest.trim_start();
        let Some(end) = rest.find(['=', ':', '\n', '#']) else { return Ok(names) };
        // A name with no value only passes on a variable that is set already.
        if rest[end..].starts_with(['\n', '#']) {
            rest = split_line(rest).1;
            continue;
        }
        // `export` may come before the name.
        let name = rest[..end].split_whitespace().next_back().unwrap_or_default();
        let (template, after) = split_value(&rest[end + 1..]);
        let lookup = |name: &str| outer(name).or_else(|| variables.get(name).cloned());
        let value = expand(&template, &lookup).ok_or_else(|| io::Error::other("a value is too deep or too large"))?;
        variables.insert(name.into(), value);
        names.push(name);
        rest = after;
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The value at the start of the text, with `$$` for each literal dollar sign, and the text after the value.
fn split_value(text: &str) -> (String, &str) {
    let text = text.trim_start_matches(|c: char| c != '\n' && c.is_whitespace());
    if let Some((quoted, after)) = split_quoted(text, b'"') {
        return (unescape(quoted), after);
    }
    if let Some((quoted, after)) = split_quoted(text, b'\'') {
        return (quoted.replace("\\'", "'").replace('$', "$$"), after);
    }
    let (line, after) = split_line(text);
    (line.split_once(" #").map_or(line, |(value, _)| value).trim_end().into(), after)
}

/// What is within the quotes that the text starts with, and what follows them.
fn split_quoted(text: &str, quote: u8) -> Option<(&str, &str)> {
    let (inner, mut is_escaped) = (text.strip_prefix(char::from(quote))?, false);
    for (index, byte) in inner.bytes().enumerate() {
        if byte == quote && !is_escaped {
            return Some((&inner[..index], &inner[index + 1..]));
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    None
}

/// Replaces the escapes that compose knows within double quotes. Any other backslash stays.
fn unescape(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = text.split_once('\\') {
        let (meaning, length) = match after.bytes().next() {
            Some(b'0') if let Some(code) = after.get(1..4).and_then(|octal| u8::from_str_radix(octal, 8).ok()) => {
                (char::from(code).to_string(), 4)
            }
            Some(b'$') => ("$$".into(), 1),
            Some(letter) if let Some(index) = b"abfnrtv\"\\".iter().position(|&known| known == letter) => {
                (char::from(b"\x07\x08\x0c\n\r\t\x0b\"\\"[index]).to_string(), 1)
            }
            _ => ("\\".into(), 0),
        };
        plain.extend([before, &meaning]);
        text = &after[length..];
    }
    plain + text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where compose accepts the text, the value is what `compose config --environment` prints.
    #[test]
    fn a_value_is_read_as_compose_reads_it() {
        let outer = Variables::from([("SET".into(), "outer".into()), ("EMPTY".into(), String::new())]);
        let outer = |name: &str| outer.get(name).cloned();
        for (text, expected) in [
            ("A=1\r\nB=2\r\n", Some("1")),
            ("  export  A = 1 # why", Some("1")),
            ("A: 1", Some("1")),
            ("A=two words", Some("two words")),
            ("A=x#y\t#z", Some("x#y\t#z")),
            ("A=0\nA=\"1\" # why", Some("1")),
            ("B=Joe's\nA='$SET'", Some("$SET")),
            ("B=\"x\" A=1", Some("1")),
            ("B=\nA=1\nA", Some("1")),
            ("B=\"open\nA=1", Some("1")),
            ("A=a.yaml\nA=\"$A:more files/b.yaml\"", Some("a.yaml:more files/b.yaml")),
            ("SET=inner\nB=b\nA=$SET${B}$$B$", Some("outerb$B$")),
            ("A=$1 $-", Some("$1 $-")),
            ("A=${NO:-${EMPTY:-1}}${EMPTY-2}${SET:+3}${EMPTY:+4}${NO+5}${SET:?why}", Some("13outer")),
            ("A=${NO:-a b}${NO-{x}}|${SET:-a}b}", Some("a b{x}|outerb}")),
            (r#"A="a\nb\t\"q\" \\ \$SET \x \0101 \'""#, Some("a\nb\t\"q\" \\ $SET \\x A \\'")),
            (r"A='a\'b\n\\'", Some(r"a'b\n\\")),
            (r"A=a\nb\$SET", Some(r"a\nb\outer")),
            ("# A=1", None),
            ("B=\"one\\\"\nA=1\n\"", None),
            ("BA=1\nB=A=1\nexportA=1", None),
        ] {
            let mut variables = Variables::new();
            parse(text, &outer, &mut variables).unwrap();
            assert_eq!(variables.get("A").map(String::as_str), expected, "{text}");
        }
        let deep = format!("A={}1{}", "${NO:-".repeat(100), "}".repeat(100));
        assert!(parse(&deep, &outer, &mut Variables::new()).is_err());
    }
}
