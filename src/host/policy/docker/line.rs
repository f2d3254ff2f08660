//! Finds the engine and the compose project that a `docker` or `docker-compose` line is for, and what the line can
//! affect.

use std::ffi::OsString;
use std::ops::Range;

use super::{Tool, grammar, read};
use crate::host::policy::Class;

/// The files that compose looks for when a line names none, in its order.
pub const DEFAULT_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flag {
    pub name: String,
    pub value: String,
    /// The indices of the flag's words among the arguments.
    pub place: Range<usize>,
}

/// A command line, split at its verb.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Line {
    /// The flags before the command, and compose's flags before its verb.
    pub flags: Vec<Flag>,
    pub is_compose: bool,
    /// The index of the command, or of compose's verb.
    pub verb_index: usize,
    /// The words from `verb_index` on.
    pub rest: Vec<String>,
}

/// What a destructive line affects. The line touches only the workspace's own things if all of this belongs to the
/// workspace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reach {
    Containers(Vec<String>),
    Networks(Vec<String>),
    Project,
    /// A build or a prune. The workspace's socket itself limits these to the workspace's own things.
    Own,
}

impl Line {
    pub fn read(tool: Tool, arguments: &[OsString]) -> Option<Self> {
        match tool {
            Tool::Docker | Tool::DockerCompose => Some(Self::of_any_tool(tool, arguments)),
            _ => None,
        }
    }

    /// The line, if it runs compose through any tool. podman-compose is a different program, and does not count.
    pub fn of_compose(tool: Tool, arguments: &[OsString]) -> Option<Self> {
        match tool {
            Tool::PodmanCompose => None,
            Tool::Colima => {
                let inner = |(index, word)| Some((index, Tool::named(word).filter(|&tool| tool != Tool::Colima)?));
                let (index, tool) = arguments.iter().enumerate().find_map(inner)?;
                Self::of_compose(tool, &arguments[index + 1..])
            }
            // Return before copying the words, because every docker command that passes through comes here.
            _ if tool != Tool::DockerCompose && !arguments.iter().any(|word| word == "compose") => None,
            _ => Some(Self::of_any_tool(tool, arguments)).filter(|line| line.is_compose),
        }
    }

    fn of_any_tool(tool: Tool, arguments: &[OsString]) -> Self {
        let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
        let mut line = Self { is_compose: tool == Tool::DockerCompose, ..Self::default() };
        line.take_flags(tool, &words);
        if words.get(line.verb_index).is_some_and(|word| word == "compose") {
            (line.is_compose, line.verb_index) = (true, line.verb_index + 1);
            line.take_flags(Tool::DockerCompose, &words);
        }
        line.rest = words[line.verb_index..].into();
        line
    }

    /// Whether compose may ask if it should delete a volume whose definition has changed.
    pub fn may_ask_about_volumes(&self) -> bool {
        self.is_compose && ["up", "create", "run", "scale", "watch"].contains(&self.verb()) && !self.asks_for_help()
    }

    fn take_flags(&mut self, tool: Tool, words: &[String]) {
        let takes_value = |name: &str| grammar::root(tool).values.split_whitespace().any(|known| known == name);
        while let Some(word) = words.get(self.verb_index).filter(|word| word.starts_with('-')) {
            let word = without_leading_switches(word, tool);
            let (name, attached) = match word.split_at_checked(2) {
                None | Some(("--", _)) => {
                    word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)))
                }
                Some((name, "")) => (name, None),
                Some((name, rest)) => (name, Some(rest.strip_prefix('=').unwrap_or(rest))),
            };
            let next = if attached.is_none() && takes_value(name) { words.get(self.verb_index + 1) } else { None };
            let place = self.verb_index..self.verb_index + 1 + usize::from(next.is_some());
            self.verb_index = place.end;
            let value = attached.or(next.map(String::as_str)).unwrap_or_default();
            self.flags.push(Flag { name: name.into(), value: value.into(), place });
        }
    }

    pub fn verb(&self) -> &str {
        self.rest.first().map_or("", String::as_str)
    }

    /// Each use of a flag. `names` lists the flag's spellings, separated by spaces.
    pub fn uses<'a>(&'a self, names: &'a str) -> impl DoubleEndedIterator<Item = &'a Flag> {
        self.flags.iter().filter(move |flag| names.split(' ').any(|name| name == flag.name))
    }

    pub fn value<'a>(&'a self, names: &'a str) -> Option<&'a str> {
        self.uses(names).next_back().map(|flag| flag.value.as_str()).filter(|value| !value.is_empty())
    }

    /// `--version` does not count: in front of a verb, docker and compose ignore it and run the verb.
    pub fn asks_for_help(&self) -> bool {
        self.uses("-h --help").next_back().is_some_and(|flag| flag.value.is_empty())
            || self.rest.get(1).is_some_and(|word| word == "--help")
    }

    /// Whether the verb may have one of these flags. A long flag matches by its prefix.
    fn may_have(&self, short: char, long: &[&str]) -> bool {
        self.rest.iter().any(|word| match word.strip_prefix("--") {
            Some(name) => long.iter().any(|long| name.starts_with(long)),
            None => word.starts_with('-') && word.contains(short),
        })
    }
}

/// Removes the switches at the start of a cluster, because `-Dc prod` selects an engine just as `-c prod` does.
fn without_leading_switches(word: &str, tool: Tool) -> String {
    let is_switch = |name: &str| grammar::root(tool).switches.split_whitespace().any(|known| known == name);
    let mut word = word.to_string();
    while word.split_at_checked(2).is_some_and(|(name, rest)| is_switch(name) && rest.starts_with(char::is_alphabetic))
    {
        word.remove(1);
    }
    word
}

/// What the line affects. `None` if it may remove a volume or an image, or affect something that `Reach` cannot
/// describe.
pub fn reach(tool: Tool, arguments: &[OsString]) -> Option<Reach> {
    let (line, reading) = (Line::read(tool, arguments)?, read(tool, arguments, false));
    let removes_more = line.may_have('v', &["volume", "rmi"]);
    let may_renew_volumes = line.may_have('V', &["renew", "yes"]) || line.may_have('y', &[]);
    let words: Vec<&str> = line.rest.iter().map(String::as_str).filter(|word| !word.starts_with('-')).collect();
    match words[..] {
        // The guard skips an empty word, but only a line with a verb gets the workspace's socket, so this line would
        // not get it.
        ["", ..] => None,
        ["down" | "rm", ..] if line.is_compose && removes_more => None,
        ["up" | "create", ..] if line.is_compose && may_renew_volumes => None,
        _ if line.is_compose => Some(Reach::Project),
        _ if reading.classes.iter().eq(&[Class::Build]) => Some(Reach::Own),
        _ if removes_more => None,
        _ if !reading.containers.is_empty() => Some(Reach::Containers(reading.containers)),
        ["network", "rm" | "remove", ref names @ ..] => {
            Some(Reach::Networks(names.iter().map(|&name| name.into()).collect()))
        }
        ["container" | "network" | "image" | "system", "prune", ..] => Some(Reach::Own),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> (Tool, Vec<OsString>) {
        let mut words = text.split(' ').map(OsString::from);
        (Tool::named(words.next().unwrap()).unwrap(), words.collect())
    }

    #[test]
    fn the_project_and_the_verb_are_found_in_every_spelling() {
        for (text, project, verb) in [
            ("docker compose up -p x", None, "up"),
            ("docker -H compose -D compose -f up -p a --dry-run down", Some("a"), "down"),
            ("docker compose -pa --project-name=b ps", Some("b"), "ps"),
            ("docker-compose -p=a --context c exec db ls", Some("a"), "exec"),
            ("docker compose -p", None, ""),
            ("docker compose -é", None, ""),
        ] {
            let (tool, arguments) = split(text);
            let line = Line::read(tool, &arguments).unwrap();
            assert_eq!(
                (line.is_compose, line.value("-p --project-name"), line.verb()),
                (true, project, verb),
                "{text}"
            );
        }
    }

    #[test]
    fn a_line_that_runs_its_verb_does_not_ask_for_help() {
        for (text, expected) in [
            ("docker compose -h down", true),
            ("docker compose down --help", true),
            ("docker --help", true),
            ("docker compose -v down", false),
            ("docker --version system prune", false),
            ("docker --help=false rm a", false),
            ("docker exec db --help", false),
        ] {
            let (tool, arguments) = split(text);
            assert_eq!(Line::read(tool, &arguments).unwrap().asks_for_help(), expected, "{text}");
        }
    }

    #[test]
    fn an_engine_is_found_behind_a_switch_in_the_same_word() {
        for text in
            ["docker -Dc prod rm a", "docker -Dcprod rm a", "docker -Dvc=prod rm a", "docker -D=true -c prod rm a"]
        {
            let (tool, arguments) = split(text);
            let line = Line::read(tool, &arguments).unwrap();
            assert_eq!((line.value("-c --context"), line.verb()), (Some("prod"), "rm"), "{text}");
        }
    }

    #[test]
    fn no_line_that_may_remove_a_volume_is_own() {
        let names = |text: &str| text.split(' ').map(String::from).collect();
        for (text, expected) in [
            ("docker rm -f a b", Some(Reach::Containers(names("a b")))),
            ("docker container stop -t 1 a", Some(Reach::Containers(names("a")))),
            ("docker network rm -f a", Some(Reach::Networks(names("a")))),
            ("docker compose down --remove-orphans", Some(Reach::Project)),
            ("docker-compose up --build --force-recreate", Some(Reach::Project)),
            ("docker compose run --build -v a:/b app", Some(Reach::Project)),
            ("docker buildx build -t a .", Some(Reach::Own)),
            ("docker buildx bake --load", Some(Reach::Own)),
            ("docker system prune -af", Some(Reach::Own)),
            ("docker rm -fv a", None),
            ("docker  rm a", None),
            ("docker compose  down -v", None),
            ("docker rm --unknown a", None),
            ("docker compose down -v", None),
            ("docker compose down --volumes=true", None),
            ("docker compose down --rmi all", None),
            ("docker compose rm -sfv", None),
            ("docker compose up -dV", None),
            ("docker compose up --build -y", None),
            ("docker system prune --volumes", None),
            ("docker volume prune", None),
            ("docker volume rm a", None),
            ("docker rmi a", None),
            ("docker builder prune", None),
            ("docker stack rm a", None),
            ("podman rm a", None),
        ] {
            let (tool, arguments) = split(text);
            assert_eq!(reach(tool, &arguments), expected, "{text}");
        }
    }
}
