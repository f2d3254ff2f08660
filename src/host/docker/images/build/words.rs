//! The flags and operands of `docker build` and `bake`. No I/O happens here.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Every other flag takes a value.
const SWITCHES: &str = "--check --compress -D --debug --detach --disable-content-trust --force-rm -h --help \
    --list-targets --list-variables --load --no-cache --print --pull --push -q --quiet --rm --squash";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Words {
    /// Each flag's name and value. A switch that was given no value has `true`.
    flags: Vec<(String, OsString)>,
    pub operands: Vec<OsString>,
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

impl Words {
    pub fn read(arguments: &[OsString]) -> Self {
        let (mut words, mut rest) = (Self::default(), arguments.iter());
        while let Some(word) = rest.next() {
            let mut bytes = word.as_bytes();
            if bytes == b"--" {
                words.operands.extend(rest.by_ref().cloned());
            } else if bytes.len() < 2 || bytes[0] != b'-' {
                words.operands.push(word.clone());
            } else {
                // One word may have several short flags, as `-qtapp` does.
                let is_long = bytes[1] == b'-';
                bytes = &bytes[1..];
                while !bytes.is_empty() {
                    let end = if is_long { bytes.iter().position(|byte| *byte == b'=') } else { Some(1) };
                    let (name, after) = bytes.split_at(end.unwrap_or(bytes.len()));
                    let name = format!("-{}", String::from_utf8_lossy(name));
                    let (value, left): (&[u8], &[u8]) = match after {
                        [b'=', value @ ..] => (value, b""),
                        _ if is_among(&name, SWITCHES) => (b"true", after),
                        [] => (rest.next().map_or(&[], |next| next.as_bytes()), b""),
                        value => (value, b""),
                    };
                    words.flags.push((name, OsStr::from_bytes(value).into()));
                    bytes = left;
                }
            }
        }
        words
    }

    /// `names` lists a flag's spellings, separated by spaces.
    pub fn last(&self, names: &str) -> Option<&OsStr> {
        self.flags.iter().rfind(|(name, _)| is_among(name, names)).map(|(_, value)| &**value)
    }

    pub fn all(&self, names: &str) -> Vec<String> {
        let uses = self.flags.iter().filter(|(name, _)| is_among(name, names));
        uses.map(|(_, value)| value.to_string_lossy().into()).collect()
    }

    /// Each use of these flags, as one word.
    pub fn written(&self, names: &str) -> Vec<String> {
        let uses = self.flags.iter().filter(|(name, _)| is_among(name, names));
        uses.map(|(name, value)| format!("{name}={}", value.display())).collect()
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.all(name).pop().is_some_and(|value| is_true(&value))
    }

    /// Puts these values in place of all that the flag has.
    pub fn set<T: Into<OsString>>(&mut self, names: &str, values: impl IntoIterator<Item = T>) {
        self.flags.retain(|(name, _)| !is_among(name, names));
        let name = names.rsplit(' ').next().unwrap_or_default();
        self.flags.extend(values.into_iter().map(|value| (name.into(), value.into())));
    }

    /// The first `command_length` operands are the command, such as `buildx build`, and come before the flags.
    pub fn to_arguments(&self, command_length: usize) -> Vec<OsString> {
        let (command, operands) = self.operands.split_at(command_length);
        let flags = self.flags.iter().map(|(name, value)| [name.as_ref(), value.as_os_str()].join(OsStr::new("=")));
        command.iter().cloned().chain(flags).chain(["--".into()]).chain(operands.iter().cloned()).collect()
    }
}

/// As Go reads a boolean.
pub fn is_true(value: &str) -> bool {
    ["1", "t", "true"].contains(&value.to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_found_in_every_spelling() {
        for (line, expected) in [
            ("build -t a . --tag b --tag=c", "build -t=a --tag=b --tag=c -- ."),
            ("build -qt a -ta -qt=a -", "build -q=true -t=a -t=a -q=true -t=a -- -"),
            ("build -ft a --target -t", "build -f=t --target=-t -- a"),
            ("build --push . --load=0 -- -t", "build --push=true --load=0 -- . -t"),
            ("--builder b build --label a=b", "build --builder=b --label=a=b --"),
        ] {
            let arguments: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(Words::read(&arguments).to_arguments(1).join(OsStr::new(" ")), expected);
        }
    }
}
