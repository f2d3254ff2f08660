//! How the layers add up.

use std::ffi::{OsStr, OsString};

use wildmatch::{WildMatch, WildMatchPattern};

use super::{Action, Class, CommandRule, Layer, Origin, Route, Treatment};

#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// Weakest first.
    pub layers: Vec<Layer>,
}

/// A class's treatment once every layer has spoken.
#[derive(Debug, Clone)]
pub struct EffectiveRule<'a> {
    pub treatment: &'a Treatment,
    pub origin: Origin,
    pub locked: Option<&'a Origin>,
    /// Blocked because `origin` is a fault in a file that may have asked for it.
    pub by_fault: bool,
    pub disposable: Vec<&'a (String, Origin)>,
    /// The `own = "allow"` that holds for this class.
    pub own: Option<&'a Origin>,
    /// What keeps the socket from letting requests about the workspace's own things through.
    pub own_veto: Option<&'a Origin>,
}

impl<'a> EffectiveRule<'a> {
    pub fn disposable(&self, container: &str) -> Option<&'a (String, Origin)> {
        self.disposable.iter().copied().find(|(pattern, _)| WildMatch::new(pattern).matches(container))
    }
}

impl Policy {
    /// Whether the class is let through whatever the line or request is about.
    pub fn allows(&self, class: Class) -> bool {
        *self.effective(class).treatment == Treatment::Allow
    }

    pub(super) fn effective(&self, class: Class) -> EffectiveRule<'_> {
        let mut now = EffectiveRule {
            treatment: &Treatment::Block,
            origin: Origin::default(),
            locked: None,
            by_fault: false,
            disposable: Vec::new(),
            own: None,
            own_veto: None,
        };
        for layer in &self.layers {
            let only_tightens = layer.only_tightens || now.locked.is_some();
            for (_, treatment, origin) in layer.guard.iter().filter(|(named, ..)| *named == class) {
                let tightens = match now.treatment {
                    Treatment::Allow => true,
                    Treatment::Block => false,
                    _ => *treatment == Treatment::Block,
                };
                if tightens || !only_tightens {
                    (now.treatment, now.origin, now.by_fault) = (treatment, origin.clone(), false);
                }
                if origin.file.is_some() && matches!(treatment, Treatment::Block | Treatment::Redirect(_)) {
                    (now.own, now.own_veto) = (None, Some(origin));
                } else if !only_tightens {
                    now.own_veto = None;
                }
            }
            if !only_tightens {
                now.disposable.extend(&layer.disposable);
                now.own = layer.own.as_ref().map_or(now.own, |(is_allowed, origin)| is_allowed.then_some(origin));
            }
            if let Some(fault) = &layer.broken {
                if *now.treatment != Treatment::Block {
                    (now.treatment, now.origin, now.by_fault) = (&Treatment::Block, fault.clone(), true);
                }
                now.disposable.clear();
                (now.own, now.own_veto) = (None, Some(fault));
            }
            if now.locked.is_none() && *now.treatment != Treatment::Allow {
                now.locked = layer.locked.as_ref();
                now.own_veto = now.own_veto.or(now.locked);
            }
        }
        now
    }

    /// The block on a command line, if any, and the lock on that block.
    pub(super) fn block(&self, name: &OsStr, arguments: &[OsString]) -> Option<(&CommandRule, Option<&Origin>)> {
        let mut best: Option<&CommandRule> = None;
        let mut lock: Option<&Origin> = None;
        let is_block = |rule: &&CommandRule| rule.action == Action::Block;
        for layer in &self.layers {
            let is_held = best.filter(is_block).is_some() && (layer.only_tightens || lock.is_some());
            if !is_held {
                best = longest(best.into_iter().chain(layer.matching(name, arguments)));
            }
            if lock.is_none() && best.filter(is_block).is_some() {
                lock = layer.locked.as_ref();
            }
        }
        best.filter(is_block).map(|rule| (rule, lock))
    }

    /// The rule that says where a command runs when nothing blocks it.
    pub(super) fn route(&self, name: &OsStr, arguments: &[OsString]) -> Option<&CommandRule> {
        let rules = self.layers.iter().flat_map(|layer| layer.matching(name, arguments));
        longest(rules.filter(|rule| rule.action != Action::Block))
    }
}

impl Layer {
    /// Only what it routes into the container or blocks. A redirect runs a program of the file's
    /// choosing, so it blocks too.
    pub fn without_passes(mut self) -> Self {
        self.commands.retain(|rule| !rule.passes());
        for (_, treatment, _) in &mut self.guard {
            if matches!(treatment, Treatment::Redirect(_)) {
                *treatment = Treatment::Block;
            }
        }
        self
    }

    fn matching<'a>(&'a self, name: &OsStr, arguments: &[OsString]) -> impl Iterator<Item = &'a CommandRule> {
        self.commands.iter().filter(move |rule| {
            let rest = &rule.words[1..];
            rule.is_for(name)
                && rest.len() <= arguments.len()
                && rest.iter().zip(arguments).all(|(word, argument)| matches(word, argument))
        })
    }
}

/// In a rule's word `*` stands for any text. `?` is itself, as URLs have it.
fn matches(word: &str, given: &OsStr) -> bool {
    given == word || word.contains('*') && WildMatchPattern::<'*', '\0'>::new(word).matches(&given.to_string_lossy())
}

impl CommandRule {
    pub fn is_for(&self, name: &OsStr) -> bool {
        matches(&self.words[0], name)
    }

    /// The name that needs a shim for this rule to hold. A pattern gives none.
    pub fn shim(&self) -> Option<&String> {
        self.words.first().filter(|name| !name.contains('*'))
    }

    pub fn passes(&self) -> bool {
        self.action == Action::Route(Route::Host)
    }
}

/// By its words, then by how much of them is spelled out. Among equals the last wins, which is the stronger layer's.
fn longest<'a>(rules: impl Iterator<Item = &'a CommandRule>) -> Option<&'a CommandRule> {
    let spelled = |rule: &CommandRule| rule.words.iter().flat_map(|word| word.split('*')).map(str::len).sum::<usize>();
    rules.max_by_key(|rule| (rule.words.len(), spelled(rule), rule.words.iter().all(|word| !word.contains('*'))))
}
