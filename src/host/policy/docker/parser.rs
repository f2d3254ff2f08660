//! Matches a command line against the grammar, in the way that the tool's own parser does. That parser is cobra, or
//! argparse for podman-compose.
//!
//! A flag that the grammar does not know may or may not take the next word. The parser follows both readings, and the
//! line gets the classes of both.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsString;

use super::Tool;
use super::grammar::{self, Condition, Node, Operands, When, is_zero_scale};
use crate::host::policy::Class;

/// Each unknown flag can double the number of readings. A line with more readings than this gets every class.
const MAX_READINGS: usize = 128;

/// What a command line would destroy.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Reading {
    pub classes: BTreeSet<Class>,
    /// The containers that the line acts on. Empty unless the list is certain and the line acts on nothing else.
    pub containers: Vec<String>,
    pub long_flags: Vec<String>,
    /// The verb's index, if the line removes `containers` together with their anonymous volumes. Such a line has the
    /// class `volumes` only if compose made one of the containers, and only the engine can tell that.
    pub removal_with_volumes: Option<usize>,
}

pub fn read(tool: Tool, arguments: &[OsString], removes_orphans: bool) -> Reading {
    let words: Vec<Cow<'_, str>> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let mut walks = vec![Walk::start(grammar::root(tool))];
    if tool == Tool::DockerCompose {
        walks.push(Walk::start(&grammar::COMPOSE_AS_PLUGIN));
    }
    let (mut operands, mut verb_index) = (Vec::new(), None);
    for (index, word) in words.iter().enumerate() {
        let mut next: Vec<Walk> = Vec::new();
        for walk in walks.into_iter().flat_map(|walk| walk.step(word, &mut operands)) {
            // Merge readings that have reached the same state.
            if !next.contains(&walk) {
                next.push(walk);
            }
            if next.len() > MAX_READINGS {
                return Reading { classes: Class::ALL.into(), ..Reading::default() };
            }
        }
        walks = next;
        if walks.is_empty() {
            return Reading::default();
        }
        if verb_index.is_none() && walks[0].takes_containers() {
            verb_index = Some(index);
        }
    }
    let is_certain = matches!(&walks[..], [walk] if !walk.guessed);
    let long_flags = words.iter().filter(|word| word.starts_with("--"));
    let mut reading = Reading {
        classes: walks.iter().flat_map(|walk| walk.classes(removes_orphans)).collect(),
        containers: if is_certain { operands } else { Vec::new() },
        long_flags: long_flags.filter_map(|word| word.split('=').next().map(String::from)).collect(),
        removal_with_volumes: None,
    };
    if !reading.containers.is_empty() && reading.classes.remove(&Class::Volumes) {
        reading.removal_with_volumes = verb_index;
    }
    reading
}

/// One reading of the words so far.
#[derive(Debug, Default, Clone)]
struct Walk {
    /// The commands from the grammar's root to the one that this reading has reached.
    path: Vec<&'static Node>,
    expecting: Expecting,
    /// Each condition whose flag has appeared, identified by its `flags`, and whether it holds.
    switched: BTreeSet<(&'static str, bool)>,
    scaled_to_zero: bool,
    /// This reading depends on a guess about an unknown flag.
    guessed: bool,
    /// The reading of the operands, if they are themselves a command line.
    inner: Option<Box<Walk>>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Expecting {
    #[default]
    Anything,
    /// The value of this flag. The name is empty for an unknown flag.
    Value(&'static str),
    Operands,
}

#[derive(Clone, Copy)]
enum Flag {
    Value(&'static str),
    Switch(&'static str),
    Unknown,
}

const HELP: Condition = Condition { flags: "-h --help", when: When::On };

impl PartialEq for Walk {
    fn eq(&self, other: &Self) -> bool {
        self.path.len() == other.path.len()
            && self.path.iter().zip(&other.path).all(|(a, b)| std::ptr::eq(*a, *b))
            && (self.expecting, &self.switched, self.scaled_to_zero, self.guessed)
                == (other.expecting, &other.switched, other.scaled_to_zero, other.guessed)
            && self.inner == other.inner
    }
}

impl Walk {
    fn start(root: &'static Node) -> Self {
        Self { path: vec![root], ..Self::default() }
    }

    fn node(&self) -> &'static Node {
        self.path[self.path.len() - 1]
    }

    fn takes_containers(&self) -> bool {
        match &self.inner {
            Some(inner) => inner.takes_containers(),
            None => matches!(self.node().operands, Operands::Containers),
        }
    }

    /// The readings that follow from one more word. There are none if the command is not in the grammar.
    fn step(mut self, word: &str, containers: &mut Vec<String>) -> Vec<Self> {
        let node = self.node();
        let is_group = !node.children.is_empty();
        match self.expecting {
            Expecting::Value(flag) => {
                self.expecting = Expecting::Anything;
                // If the flag's value is optional, argparse reads this word as the next flag.
                let mut walks = Vec::new();
                if word.starts_with("--") && self.uses_argparse() {
                    walks = self.clone().long_flag(word);
                }
                self.set(flag, word);
                walks.push(self);
                return walks;
            }
            Expecting::Operands => return self.operand(word, containers),
            // While cobra looks for a verb below the root, it treats `--` as a flag that takes a value.
            Expecting::Anything if word == "--" && is_group => {
                return if self.path.len() == 1 { vec![self] } else { self.guess() };
            }
            Expecting::Anything if word == "--" => self.expecting = Expecting::Operands,
            Expecting::Anything if word.starts_with("--") => return self.long_flag(word),
            Expecting::Anything if word.len() > 1 && word.starts_with('-') => return self.cluster(&word[1..]),
            Expecting::Anything if !is_group => return self.operand(word, containers),
            // While cobra looks for a verb, it skips an empty word and a lone `-`.
            Expecting::Anything if word.is_empty() || word == "-" => {}
            Expecting::Anything => match node.children.iter().find(|child| find(child.names, word).is_some()) {
                Some(child) => self.path.push(child),
                None => return Vec::new(),
            },
        }
        vec![self]
    }

    fn operand(mut self, word: &str, containers: &mut Vec<String>) -> Vec<Self> {
        match self.node().operands {
            Operands::Containers => containers.push(word.into()),
            Operands::Scales => self.scaled_to_zero |= is_zero_scale(word),
            Operands::EndFlags => self.expecting = Expecting::Operands,
            Operands::Line(root) => {
                let inner = self.inner.take().map_or_else(|| Self::start(root), |inner| *inner);
                let around = |inner: Self| Self {
                    guessed: self.guessed || inner.guessed,
                    inner: Some(inner.into()),
                    ..self.clone()
                };
                return inner.step(word, containers).into_iter().map(around).collect();
            }
            Operands::Other => {}
        }
        vec![self]
    }

    fn long_flag(self, word: &str) -> Vec<Self> {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let flag = self.flag(name);
        if matches!(flag, Flag::Unknown) && self.uses_argparse() {
            // argparse accepts a prefix of a flag. An ambiguous prefix is an error, but may be unique in a release with
            // fewer flags, so every completion is followed.
            let completions = self.completions(name).into_iter();
            let walks: Vec<Self> =
                completions.flat_map(|full| self.clone().with_flag(self.flag(full), value)).collect();
            if !walks.is_empty() {
                return walks;
            }
        }
        self.with_flag(flag, value)
    }

    fn with_flag(mut self, flag: Flag, value: Option<&str>) -> Vec<Self> {
        match (flag, value) {
            (Flag::Value(flag) | Flag::Switch(flag), Some(value)) => self.set(flag, value),
            (Flag::Value(flag), None) => self.expecting = Expecting::Value(flag),
            (Flag::Switch(flag), None) => self.set(flag, "true"),
            (Flag::Unknown, Some(_)) => self.guessed = true,
            (Flag::Unknown, None) => return self.guess(),
        }
        vec![self]
    }

    fn uses_argparse(&self) -> bool {
        self.path.iter().any(|node| node.uses_argparse)
    }

    /// The flags that start with `prefix`, of the innermost command that has any.
    fn completions(&self, prefix: &str) -> Vec<&'static str> {
        let lists = self.path.iter().rev().map(|node| [node.values, node.switches]).chain([[HELP.flags, ""]]);
        let matching = |lists: [&'static str; 2]| -> Vec<&'static str> {
            lists.into_iter().flat_map(str::split_whitespace).filter(|flag| flag.starts_with(prefix)).collect()
        };
        lists.map(matching).find(|flags| !flags.is_empty()).unwrap_or_default()
    }

    /// Reads a cluster such as `-abc`. The first flag that takes a value takes the rest of the word, or else the next
    /// word.
    fn cluster(mut self, letters: &str) -> Vec<Self> {
        let mut others: Vec<Self> = Vec::new();
        for (index, letter) in letters.char_indices() {
            let rest = &letters[index + letter.len_utf8()..];
            match (self.flag(&format!("-{letter}")), rest.strip_prefix('=')) {
                (Flag::Value(flag) | Flag::Switch(flag), Some(value)) => self.set(flag, value),
                (Flag::Value(flag), None) if rest.is_empty() => self.expecting = Expecting::Value(flag),
                (Flag::Value(flag), None) => self.set(flag, rest),
                (Flag::Switch(flag), None) => {
                    self.set(flag, "true");
                    continue;
                }
                (Flag::Unknown, Some(_)) => self.guessed = true,
                (Flag::Unknown, None) => {
                    self.guessed = true;
                    let expecting = if rest.is_empty() { Expecting::Value("") } else { Expecting::Anything };
                    let with_value = Self { expecting, ..self.clone() };
                    if !others.contains(&with_value) {
                        others.push(with_value);
                    }
                    continue;
                }
            }
            break;
        }
        others.push(self);
        others
    }

    /// Both readings of an unknown flag: with a value, and as a switch.
    fn guess(self) -> Vec<Self> {
        let switch = Self { guessed: true, ..self };
        vec![Self { expecting: Expecting::Value(""), ..switch.clone() }, switch]
    }

    /// The innermost command's meaning of a flag wins. `-f` means `--file` to compose, and `--force` to compose's `rm`.
    fn flag(&self, name: &str) -> Flag {
        let known = self.path.iter().rev().find_map(|node| {
            find(node.values, name).map(Flag::Value).or_else(|| find(node.switches, name).map(Flag::Switch))
        });
        known.or_else(|| find(HELP.flags, name).map(Flag::Switch)).unwrap_or(Flag::Unknown)
    }

    fn set(&mut self, flag: &'static str, value: &str) {
        let is_about = |condition: &&Condition| find(condition.flags, flag).is_some();
        let owner = self.path.iter().rev().find(|node| find(node.values, flag).or(find(node.switches, flag)).is_some());
        let condition = match owner {
            Some(node) => node.conditions().find(is_about),
            None => Some(&HELP).filter(is_about),
        };
        if let Some(condition) = condition {
            let holds = condition.holds(flag, value, self.holds(condition) == Some(true));
            self.switched.remove(&(condition.flags, !holds));
            self.switched.insert((condition.flags, holds));
        }
    }

    /// Whether the condition holds. `None` if the line has none of the condition's flags.
    fn holds(&self, condition: &Condition) -> Option<bool> {
        self.switched.iter().find(|(flags, _)| *flags == condition.flags).map(|(_, holds)| *holds)
    }

    fn classes(&self, removes_orphans: bool) -> Vec<Class> {
        let exemptions = self.path.iter().flat_map(|node| node.harmless_with);
        if exemptions.chain([&HELP]).any(|condition| self.holds(condition) == Some(true)) {
            return Vec::new();
        }
        if let Some(inner) = &self.inner {
            return inner.classes(removes_orphans);
        }
        let node = self.node();
        let holds =
            |condition| self.holds(condition).unwrap_or(removes_orphans && condition.when == When::RemovesOrphans);
        let triggered = node.triggers.iter().filter(|trigger| holds(&trigger.condition));
        let scaled = self.scaled_to_zero.then_some(Class::Remove);
        let volumes = node.deletes_volumes.then_some(Class::Volumes);
        node.class.into_iter().chain(triggered.map(|trigger| trigger.class)).chain(scaled).chain(volumes).collect()
    }
}

fn find(list: &'static str, word: &str) -> Option<&'static str> {
    list.split_whitespace().find(|entry| *entry == word)
}
