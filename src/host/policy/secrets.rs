//! Masks what may be secret in a command line, before it is logged or shown.
//!
//! A secret cannot be recognized by its form, so `mask` keeps only the parts that say what a command does: the program,
//! its verbs and flags, and the names that it acts on. The result has as many words as the input, in the same order.

use std::ffi::OsStr;

use super::docker::Tool;
use super::options::is_in;

const MASK: &str = "***";
/// A flag or variable takes a secret if its name contains one of these.
const SECRET_WORDS: &str = "pass pwd token secret cred auth key otp cookie header bearer sig-v";
/// For a program that is not a container tool, a long flag that contains one of these also takes a secret.
const PAYLOAD_WORDS: &str = "user data json form body eval";
/// For a program that is not a container tool, the word after a short flag is masked unless the flag is one of these.
/// They are usually switches, or take a file.
const HARMLESS_LETTERS: &str = "CDILSXfghilnoqrsvy";
/// Flags whose value is `NAME=value`. The name is kept.
const ASSIGNING: &str = "-e --env --build-arg --env-add --set";
/// A container tool's flags whose value is a path or a filter, which may have spaces or `=` in it.
const DESCRIBING: &str = "-f --file --env-file --project-directory --filter";
/// A container tool's flags whose value is a part of a container's command.
const COMMAND_FLAGS: &str = "--args --health-cmd --health-startup-cmd --healthcheck-command";
/// After one of these verbs come an image, a container or a service, and then a command for it.
const RUNNING_VERBS: &str = "run exec create debug runlabel ssh";
/// The usual flags of `RUNNING_VERBS` that take a value. The value of an unlisted flag is mistaken for the image, which
/// only causes more to be masked.
const RUN_VALUES: &str = "-e -h -l -m -p -u -v -w --add-host --cap-add --cap-drop --cpus --device --entrypoint --env \
    --env-file --env-from-file --health-cmd --hostname --index --label --memory --mount --name --net --network \
    --platform --pod --profile --publish --pull --restart --user --volume --volumes-from --workdir";

/// The kind of command line, which decides how much of it is masked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Tool {
        is_login: bool,
    },
    OtherProgram,
    /// Only the values of flags and variables whose names suggest a secret are masked.
    Named,
}

/// Masks a command line for the audit log or for a message.
pub fn mask(argv: &[impl AsRef<OsStr>]) -> Vec<String> {
    let words = strings(argv);
    let Some(tool) = words.first().and_then(Tool::named) else { return mask_words(&words, Style::OtherProgram) };
    let style = Style::Tool { is_login: words.iter().any(|word| word == "login") };
    let mut masked = mask_words(&words[..before_containers_arguments(tool, &words)], style);
    masked.resize(words.len(), MASK.into());
    masked
}

/// Masks only the named secrets, for words that a person must read in order to approve them or to type them again.
pub fn mask_named(words: &[impl AsRef<OsStr>]) -> Vec<String> {
    mask_words(&strings(words), Style::Named)
}

fn strings(words: &[impl AsRef<OsStr>]) -> Vec<String> {
    words.iter().map(|word| word.as_ref().to_string_lossy().into()).collect()
}

/// The number of words before the arguments of the container's own command. That command's program is counted.
fn before_containers_arguments(tool: Tool, words: &[String]) -> usize {
    // colima takes a command with no image before it. If that command is a container tool, reading starts there.
    let inner_tool = words.iter().skip(1).position(|word| Tool::named(word).is_some());
    let start = if tool == Tool::Colima { inner_tool.map_or(0, |index| index + 1) } else { 0 };
    let is_on_colima = tool == Tool::Colima && start == 0;
    let is_verb = |word: &String| is_in(word, RUNNING_VERBS) || is_on_colima && word == "x";
    let Some(verb) = words[start..].iter().position(is_verb) else { return words.len() };
    let (mut index, mut has_program) = (start + verb + 1, is_on_colima);
    while let Some(flag) = words.get(index).filter(|word| word.starts_with('-')) {
        has_program |= flag.starts_with("--entrypoint");
        let is_cluster = flag[1..].chars().rev().skip(1).all(|letter| "ditT".contains(letter));
        let name = if is_cluster { last_flag(flag) } else { flag.clone() };
        index += 1 + usize::from(is_in(&name, RUN_VALUES));
    }
    let names_program = !has_program && words.get(index + 1).is_some_and(|word| !word.starts_with('-'));
    words.len().min(index + 1 + usize::from(names_program))
}

fn mask_words(words: &[String], style: Style) -> Vec<String> {
    let mut masked = Vec::with_capacity(words.len());
    // The flag that the next word may be the value of.
    let mut previous = String::new();
    for word in words {
        let (head, flag, value) = split(word, style);
        let follows_secret = takes_secret(&previous, style) && !(word.starts_with('-') && is_guess(&previous, style));
        let is_address = word.contains("://") && is_guess(&previous, style);
        masked.push(match value {
            _ if follows_secret && !is_address => MASK.into(),
            Some(_) if takes_secret(&flag, style) || style == Style::OtherProgram && head.len() == 2 => {
                format!("{head}{MASK}")
            }
            Some(value) => format!("{head}{}", mask_value(&flag, value, style)),
            None => mask_value(&previous, word, style),
        });
        previous = if value.is_some() { String::new() } else { flag };
    }
    masked
}

/// Splits a word into the text before its attached value, the name of its flag or variable, and that value.
fn split(word: &str, style: Style) -> (&str, String, Option<&str>) {
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let at = |end: usize, flag: String| (&word[..end], flag, Some(&word[end..]));
    match word.split_once('=') {
        Some((flag, _)) if is_name(flag) && (flag.starts_with("--") || flag.starts_with('-') && flag.len() == 2) => {
            return at(flag.len() + 1, flag.into());
        }
        _ if word.starts_with("--") => return (word, word.into(), None),
        // As in `npm config set _authToken VALUE`.
        None if !word.starts_with('-') && !word.contains("://") && style == Style::OtherProgram => {
            return (word, word.rsplit('/').next().unwrap_or(word).into(), None);
        }
        _ if !word.starts_with('-') => return (word, String::new(), None),
        _ => {}
    }
    let letters = word.char_indices().skip(1).take_while(|(_, letter)| letter.is_ascii_alphabetic());
    for (index, letter) in letters.filter(|(index, _)| index + 1 < word.len()) {
        let flag = format!("-{letter}");
        if takes_secret(&flag, style) || is_in(&flag, ASSIGNING) {
            return at(index + 1, flag);
        }
    }
    (word, last_flag(word), None)
}

/// The last flag in a cluster of short flags, such as `-e` in `-ite`.
fn last_flag(cluster: &str) -> String {
    cluster.chars().next_back().filter(char::is_ascii_alphabetic).map(|letter| format!("-{letter}")).unwrap_or_default()
}

fn takes_secret(flag: &str, style: Style) -> bool {
    match (flag.strip_prefix('-'), style) {
        (Some(letter), Style::OtherProgram) if letter.len() == 1 => !HARMLESS_LETTERS.contains(letter) && letter != "-",
        (Some("p"), Style::Tool { is_login }) => is_login,
        _ if flag.ends_with("-stdin") => false,
        (Some(_), Style::OtherProgram) if has_word(flag, PAYLOAD_WORDS) => true,
        (Some(_), _) | (None, Style::OtherProgram) => has_word(flag, SECRET_WORDS) || is_in(flag, COMMAND_FLAGS),
        _ => false,
    }
}

/// Whether the flag is only guessed to take a secret. A flag or a URL after such a flag is not masked.
fn is_guess(flag: &str, style: Style) -> bool {
    style == Style::OtherProgram && !(flag.starts_with("--") && has_word(flag, SECRET_WORDS)) && !is_in(flag, "-H -d")
}

/// Keeps the name of a `NAME=value`, and the first word of a script or any other text.
fn mask_value(flag: &str, value: &str, style: Style) -> String {
    let value = mask_url(value);
    let end = match style {
        Style::Tool { .. } if is_in(flag, DESCRIBING) => None,
        // `service=0` scales a service to zero, which is the reason that the line is guarded.
        Style::Tool { .. } if value.split_once('=').is_some_and(|(_, count)| count == "0") => None,
        Style::Named => value.find('=').filter(|&end| is_in(flag, ASSIGNING) || has_word(&value[..end], SECRET_WORDS)),
        _ => value.find(['=', ' ', '\t', '{', '"']),
    };
    end.map_or(value.clone(), |end| format!("{}{MASK}", &value[..=end]))
}

/// Masks a login, a query and a fragment. The scheme may be missing, as in `user:password@host/path?query`.
fn mask_url(word: &str) -> String {
    let (scheme, rest) = word.split_at(word.find("://").map_or(0, |index| index + 3));
    let authority = rest.split('/').next().unwrap_or(rest);
    // If the text after the colon is not a port, the authority was cut short by a slash in the password.
    let is_cut = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let at = match authority.rfind('@') {
        None if is_cut => rest.rfind('@'),
        at => at,
    };
    let is_login = |&at: &usize| (!scheme.is_empty() || rest[..at].contains(':')) && !rest[at..].starts_with("@sha");
    let (login, place) = match at.filter(is_login) {
        Some(at) if rest[..at].contains(['?', '#']) => return format!("{scheme}{MASK}"),
        Some(at) => (MASK, &rest[at..]),
        None => ("", rest),
    };
    let masked = match place.find(['?', '#']) {
        Some(end) => format!("{}{MASK}", &place[..=end]),
        None => place.into(),
    };
    format!("{scheme}{login}{masked}")
}

fn has_word(name: &str, words: &str) -> bool {
    let name = name.to_lowercase();
    words.split(' ').any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    /// Each line has `SECRET` where the masked one has `***`.
    #[test]
    fn a_secret_is_masked_and_the_rest_is_kept() {
        for line in [
            "docker build --build-arg A=SECRET --build-arg=B=SECRET --label a=SECRET -f 'My App/Dockerfile' .",
            "docker run -e A=SECRET -eB=SECRET -e=C=SECRET -ite D=SECRET -e E x",
            "docker login -p SECRET -pSECRET --password SECRET --password=SECRET --password-stdin h",
            "docker run -p 80:80 -u me --rm app:1@sha256:ab mysql SECRET SECRET",
            "docker exec -it db redis-cli SECRET SECRET",
            "docker compose run --build --entrypoint login db SECRET",
            "docker run --health-cmd SECRET --novel value app SECRET",
            "docker service update --args SECRET web",
            "docker build https://SECRET@h.invalid/a.git#SECRET",
            "docker -H tcp://h.invalid:2376 compose -p shop up --scale web=0 a b c",
            "docker system prune --filter until=24h",
            "docker secret rm token other",
            "colima ssh -- sudo docker rm a b c",
            "colima ssh -- mysql SECRET",
            "mysql -uSECRET -pSECRET -p SECRET -h db shop",
            "curl -fsSL -u SECRET -H SECRET --header=SECRET -d SECRET -X DELETE https://SECRET@h.invalid/a@b?SECRET",
            "curl -k https://h.invalid:8443/a@b h.invalid/x?SECRET --json SECRET",
            "migrate SECRET@h.invalid DB=SECRET 'alter SECRET' {SECRET",
            "npm config set //h.invalid/:_authToken SECRET",
            "npm install -g @scope/name@1 --otp SECRET --tag beta",
        ] {
            let secret = if line.starts_with("migrate") { "me:hunter2" } else { "hunter2" };
            let words = |value: &str| shlex::split(&line.replace("SECRET", value)).unwrap();
            assert_eq!(super::mask(&words(secret)), words("***"));
        }
    }

    #[test]
    fn no_part_of_an_odd_secret_is_left() {
        for line in [
            "psql postgres://me:hun/ter2@h.invalid/shop",
            "psql postgres://me:hun?ter2@h.invalid/shop",
            "psql 'postgres://me:hun ter2@h.invalid' 'host=db password=hunter2'",
            "curl https://h.invalid?a=hun@ter2 -sSu me:hunter2 --oauth2-bearer -hunter2",
            "docker compose run --build db -phunter2",
            "docker compose run --build db sh -c 'mysql -phunter2'",
            "docker run -e 'A=hun ter2' -ehun_A=ter2 --mount type=volume,volume-opt=o=password=hunter2 app",
            "sh -c 'docker login -p hunter2'",
        ] {
            let masked = super::mask(&shlex::split(line).unwrap()).join(" ").replace("hun_A", "");
            assert!(!masked.contains("hun") && !masked.contains("ter2"), "{masked}");
        }
    }

    #[test]
    fn words_to_approve_lose_only_named_secrets() {
        let words = |text: &str| shlex::split(text).unwrap();
        let line = "--build-arg A=SECRET --build-context a=/etc --token SECRET API_KEY=SECRET -c 'make b=c'";
        assert_eq!(super::mask_named(&words(line)), words(&line.replace("SECRET", "***")));
    }
}
