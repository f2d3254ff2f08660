//! Walks a command line down the grammar, as the tools' own parser (cobra) does.
//!
//! A flag that the grammar does not know may or may not take the next word. Both readings are
//! followed, and the line is as destructive as the worse of them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsString;

use super::Tool;
use super::grammar::{self, Condition, Node, Operands, When, is_zero_scale};
use crate::policy::Class;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Reading {
    pub classes: BTreeSet<Class>,
    /// The containers it acts on, where these are certain and are all that it acts on.
    pub containers: Vec<String>,
    pub long_flags: Vec<String>,
}

pub fn read(tool: Tool, arguments: &[OsString], removes_orphans: bool) -> Reading {
    let words: Vec<Cow<'_, str>> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let start = |root: &'static Node| Walk { path: vec![root], ..Walk::default() };
    let mut walks = vec![start(grammar::root(tool))];
    if tool == Tool::DockerCompose {
        walks.push(start(&grammar::COMPOSE_AS_PLUGIN));
    }
    let mut operands = Vec::new();
    for word in &words {
        let mut next: Vec<Walk> = Vec::new();
        for walk in walks.into_iter().flat_map(|walk| walk.step(word, &mut operands)) {
            // Readings that have met again are one, so their number stays small.
            if !next.contains(&walk) {
                next.push(walk);
            }
        }
        walks = next;
        if walks.is_empty() {
            return Reading::default();
        }
    }
    let is_certain = matches!(&walks[..], [walk] if !walk.guessed);
    let long_flags = words.iter().filter(|word| word.starts_with("--"));
    Reading {
        classes: walks.iter().flat_map(|walk| walk.classes(removes_orphans)).collect(),
        containers: if is_certain { operands } else { Vec::new() },
        long_flags: long_flags.filter_map(|word| word.split('=').next().map(String::from)).collect(),
    }
}

/// One reading of the words so far.
#[derive(Debug, Default, Clone)]
struct Walk {
    /// From the root to the command reached.
    path: Vec<&'static Node>,
    expecting: Expecting,
    /// The conditions that a flag has touched, by their flags, and whether each holds.
    switched: BTreeSet<(&'static str, bool)>,
    scaled_to_zero: bool,
    guessed: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Expecting {
    #[default]
    Anything,
    /// The value of this flag; empty for an unknown one.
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
    }
}

impl Walk {
    fn node(&self) -> &'static Node {
        self.path[self.path.len() - 1]
    }

    /// The readings that follow from one more word. None when the command is not in the grammar.
    fn step(mut self, word: &str, containers: &mut Vec<String>) -> Vec<Self> {
        let node = self.node();
        let is_group = !node.children.is_empty();
        match self.expecting {
            Expecting::Value(flag) => {
                self.expecting = Expecting::Anything;
                self.set(flag, word);
            }
            Expecting::Operands => self.operand(word, containers),
            // Looking for a verb below the root, cobra takes `--` for a flag with a value.
            Expecting::Anything if word == "--" && is_group => {
                return if self.path.len() == 1 { vec![self] } else { self.guess() };
            }
            Expecting::Anything if word == "--" => self.expecting = Expecting::Operands,
            Expecting::Anything if word.starts_with("--") => return self.long_flag(word),
            Expecting::Anything if word.len() > 1 && word.starts_with('-') => return self.cluster(&word[1..]),
            Expecting::Anything if !is_group => self.operand(word, containers),
            // And it steps over these.
            Expecting::Anything if word.is_empty() || word == "-" => {}
            Expecting::Anything => match node.children.iter().find(|child| find(child.names, word).is_some()) {
                Some(child) => self.path.push(child),
                None => return Vec::new(),
            },
        }
        vec![self]
    }

    fn operand(&mut self, word: &str, containers: &mut Vec<String>) {
        match self.node().operands {
            Operands::Containers => containers.push(word.into()),
            Operands::Scales => self.scaled_to_zero |= is_zero_scale(word),
            Operands::EndFlags => self.expecting = Expecting::Operands,
            Operands::Other => {}
        }
    }

    fn long_flag(mut self, word: &str) -> Vec<Self> {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        match (self.flag(name), value) {
            (Flag::Value(flag) | Flag::Switch(flag), Some(value)) => self.set(flag, value),
            (Flag::Value(flag), None) => self.expecting = Expecting::Value(flag),
            (Flag::Switch(flag), None) => self.set(flag, "true"),
            (Flag::Unknown, Some(_)) => self.guessed = true,
            (Flag::Unknown, None) => return self.guess(),
        }
        vec![self]
    }

    /// `-abc`: the first flag that takes a value takes the rest of the word, else the next word.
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

    fn guess(self) -> Vec<Self> {
        let switch = Self { guessed: true, ..self };
        vec![Self { expecting: Expecting::Value(""), ..switch.clone() }, switch]
    }

    /// The innermost command's meaning of a flag wins: `-f` is a file to compose, force to its `rm`.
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

    /// `None` if none of its flags was given.
    fn holds(&self, condition: &Condition) -> Option<bool> {
        self.switched.iter().find(|(flags, _)| *flags == condition.flags).map(|(_, holds)| *holds)
    }

    fn classes(&self, removes_orphans: bool) -> Vec<Class> {
        let exemptions = self.path.iter().flat_map(|node| node.harmless_with);
        if exemptions.chain([&HELP]).any(|condition| self.holds(condition) == Some(true)) {
            return Vec::new();
        }
        let node = self.node();
        let holds =
            |condition| self.holds(condition).unwrap_or(removes_orphans && condition.when == When::RemovesOrphans);
        let triggered = node.triggers.iter().filter(|trigger| holds(&trigger.condition));
        let scaled = self.scaled_to_zero.then_some(Class::Remove);
        node.class.into_iter().chain(triggered.map(|trigger| trigger.class)).chain(scaled).collect()
    }
}

fn find(list: &'static str, word: &str) -> Option<&'static str> {
    list.split_whitespace().find(|entry| *entry == word)
}
