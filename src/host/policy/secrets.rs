//! Masks what may be secret in a command line, before it is logged or shown.

use std::ffi::OsStr;

const MASK: &str = "***";
/// Their value is `NAME=value`, and the name is worth keeping.
const ASSIGNING: [&str; 5] = ["-e", "--env", "--build-arg", "--env-add", "--set"];
/// A flag or variable whose name has one of these in it takes a secret.
const SECRET_WORDS: [&str; 7] = ["password", "passwd", "token", "secret", "creds", "auth", "key"];

pub fn mask(argv: &[impl AsRef<OsStr>]) -> Vec<String> {
    let words: Vec<String> = argv.iter().map(|word| word.as_ref().to_string_lossy().into_owned()).collect();
    let is_login = words.iter().any(|word| word == "login");
    let is_curl = words.first().is_some_and(|name| name.ends_with("curl"));
    let takes_secret = |flag: &str| match flag {
        "-p" => is_login,
        "-u" | "--user" | "-H" | "--header" => is_curl,
        _ => flag.starts_with("--") && is_secret_name(flag) && !flag.ends_with("-stdin"),
    };
    let hide = |flag: &str, value: &str| {
        if ASSIGNING.contains(&flag) {
            return Some(value.split_once('=').map_or(value.into(), |(name, _)| format!("{name}={MASK}")));
        }
        takes_secret(flag).then(|| MASK.into())
    };

    let mut masked = Vec::with_capacity(words.len());
    let mut previous = String::new();
    for word in &words {
        let (flag, head, value) = split(word, &|flag| hide(flag, "").is_some());
        masked.push(if let Some(hidden) = hide(&previous, word) {
            hidden
        } else if let Some(hidden) = hide(&flag, value).filter(|_| !value.is_empty()) {
            format!("{head}{hidden}")
        } else if let Some((name, _)) = word.split_once('=').filter(|(name, _)| is_secret_name(name)) {
            format!("{name}={MASK}")
        } else {
            without_login(word)
        });
        previous = if value.is_empty() { flag } else { String::new() };
    }
    masked
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|sign| name.contains(sign))
}

/// A word's flag, the text up to its value, and the value: `--env=A=1`, or `-iteA=1`.
fn split<'a>(word: &'a str, is_sensitive: &dyn Fn(&str) -> bool) -> (String, &'a str, &'a str) {
    if word.starts_with("--") {
        let end = word.find('=').map_or(word.len(), |index| index + 1);
        return (word[..end].trim_end_matches('=').into(), &word[..end], &word[end..]);
    }
    let letters = word.strip_prefix('-').unwrap_or_default().char_indices();
    for (index, letter) in letters.take_while(|(_, letter)| letter.is_ascii_alphabetic()) {
        let flag = format!("-{letter}");
        if is_sensitive(&flag) {
            let end = index + 2 + usize::from(word[index + 2..].starts_with('='));
            return (flag, &word[..end], &word[end..]);
        }
    }
    (String::new(), word, "")
}

/// `https://user:password@host` keeps its scheme and host.
fn without_login(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    match rest.split('/').next().and_then(|authority| authority.rfind('@')) {
        Some(at) => format!("{scheme}://{MASK}{}", &rest[at..]),
        None => word.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_masked_in_every_spelling() {
        for (line, expected) in [
            ("docker build --build-arg A=s --build-arg=B=s .", "docker build --build-arg A=*** --build-arg=B=*** ."),
            (
                "docker run -e A=s -eB=s -e=C=s -ite D=s -e E x",
                "docker run -e A=*** -eB=*** -e=C=*** -ite D=*** -e E x",
            ),
            (
                "docker login -p s -ps --password s --password=s h",
                "docker login -p *** -p*** --password *** --password=*** h",
            ),
            ("docker login --password-stdin h", "docker login --password-stdin h"),
            ("docker run -p 80:80 -u me x", "docker run -p 80:80 -u me x"),
            ("curl -u me:s https://me:s@h.invalid/a@b", "curl -u *** https://***@h.invalid/a@b"),
            ("npm config set _authToken=s", "npm config set _authToken=***"),
        ] {
            assert_eq!(super::mask(&line.split(' ').collect::<Vec<_>>()).join(" "), expected);
        }
    }
}
