//! Combines the layers of all config files into the rule that applies to one class or one command.

use std::ffi::{OsStr, OsString};

use wildmatch::{WildMatch, WildMatchPattern};

use super::{Action, Class, CommandRule, Layer, Origin, Route, Treatment};

#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// A later layer overrides an earlier one.
    pub layers: Vec<Layer>,
}

/// How one class is treated, after every layer has been applied.
#[derive(Debug, Clone)]
pub struct EffectiveRule<'a> {
    pub treatment: &'a Treatment,
    pub origin: Origin,
    pub locked: Option<&'a Origin>,
    /// The class is blocked because its file has a fault at `origin`, and the unreadable part may have been a block.
    pub is_due_to_fault: bool,
    pub disposable: Vec<&'a (String, Origin)>,
    /// Where the `own = "allow"` that applies to this class is written.
    pub own: Option<&'a Origin>,
    /// The rule that keeps the workspace's socket from allowing this class on the workspace's own containers.
    pub own_veto: Option<&'a Origin>,
    /// A `config.toml` names the class, or has `own = "block"`.
    is_machines: bool,
}

impl<'a> EffectiveRule<'a> {
    /// Whether `own = "allow"` in a workspace's file applies to the class. A lock, a fault and a block are each a veto.
    fn is_left_to_workspace(&self) -> bool {
        !self.is_machines && self.own_veto.is_none()
    }

    pub fn disposable(&self, container: &str) -> Option<&'a (String, Origin)> {
        self.disposable.iter().copied().find(|(pattern, _)| WildMatch::new(pattern).matches(container))
    }
}

impl Policy {
    /// Whether the class is allowed for every command line and request.
    pub fn allows(&self, class: Class) -> bool {
        *self.effective(class).treatment == Treatment::Allow
    }

    /// Whether a workspace's `own = "allow"` would let a line with these classes through, and is not in force yet.
    pub fn would_allow_own(&self, classes: &[Class]) -> bool {
        let rules = classes.iter().map(|&class| (class, self.effective(class)));
        let mut held = rules.filter(|(_, rule)| *rule.treatment != Treatment::Allow);
        let would_pass = |(class, rule): (Class, EffectiveRule<'_>)| {
            class != Class::Volumes && (rule.own.is_some() || rule.is_left_to_workspace())
        };
        held.clone().all(would_pass) && held.any(|(_, rule)| rule.own.is_none())
    }

    /// Whether the last `config.toml` that has the key `own` allows it, so that a workspace's can add nothing.
    pub fn machine_allows_own(&self) -> bool {
        let mut values = self.layers.iter().filter(|layer| !layer.only_tightens).filter_map(|layer| layer.own.as_ref());
        values.next_back().is_some_and(|(is_allowed, _)| *is_allowed)
    }

    pub(super) fn effective(&self, class: Class) -> EffectiveRule<'_> {
        let mut rule = EffectiveRule {
            treatment: &Treatment::Block,
            origin: Origin::default(),
            locked: None,
            is_due_to_fault: false,
            disposable: Vec::new(),
            own: None,
            own_veto: None,
            is_machines: false,
        };
        for layer in &self.layers {
            let only_tightens = layer.only_tightens || rule.locked.is_some();
            for (_, treatment, origin) in layer.guard.iter().filter(|(named, ..)| *named == class) {
                rule.is_machines |= origin.file.is_some() && !layer.only_tightens;
                let tightens = match rule.treatment {
                    Treatment::Allow => true,
                    Treatment::Block => false,
                    _ => *treatment == Treatment::Block,
                };
                if tightens || !only_tightens {
                    (rule.treatment, rule.origin, rule.is_due_to_fault) = (treatment, origin.clone(), false);
                }
                if origin.file.is_some() && matches!(treatment, Treatment::Block | Treatment::Redirect(_)) {
                    (rule.own, rule.own_veto) = (None, Some(origin));
                } else if !only_tightens {
                    rule.own_veto = None;
                }
            }
            if !only_tightens {
                rule.disposable.extend(&layer.disposable);
            }
            match &layer.own {
                Some((false, _)) if layer.only_tightens => rule.own = None,
                Some((false, _)) if !only_tightens => (rule.own, rule.is_machines) = (None, true),
                Some((true, origin)) if !only_tightens => rule.own = Some(origin),
                Some((true, origin)) if rule.is_left_to_workspace() => rule.own = rule.own.or(Some(origin)),
                _ => {}
            }
            if let Some(fault) = &layer.broken {
                if *rule.treatment != Treatment::Block {
                    (rule.treatment, rule.origin, rule.is_due_to_fault) = (&Treatment::Block, fault.clone(), true);
                }
                rule.disposable.clear();
                (rule.own, rule.own_veto) = (None, Some(fault));
            }
            if rule.locked.is_none() && *rule.treatment != Treatment::Allow {
                rule.locked = layer.locked.as_ref();
                rule.own_veto = rule.own_veto.or(rule.locked);
            }
        }
        rule
    }

    /// The block on a command line, if any, and the lock on that block.
    pub(super) fn block(&self, name: &OsStr, arguments: &[OsString]) -> Option<(&CommandRule, Option<&Origin>)> {
        let mut best: Option<&CommandRule> = None;
        let mut lock: Option<&Origin> = None;
        let is_block = |rule: &&CommandRule| rule.action == Action::Block;
        for layer in &self.layers {
            let cannot_be_lifted = best.filter(is_block).is_some() && (layer.only_tightens || lock.is_some());
            if !cannot_be_lifted {
                best = most_specific(best.into_iter().chain(layer.matching(name, arguments)));
            }
            if lock.is_none() && best.filter(is_block).is_some() {
                lock = layer.locked.as_ref();
            }
        }
        best.filter(is_block).map(|rule| (rule, lock))
    }

    pub fn is_auto(&self, name: &OsStr, arguments: &[OsString]) -> bool {
        self.route(name, arguments).is_some_and(|rule| rule.action == Action::Route(Route::Auto))
    }

    /// The rule that says where a command runs when nothing blocks it.
    pub fn route(&self, name: &OsStr, arguments: &[OsString]) -> Option<&CommandRule> {
        let rules = self.layers.iter().flat_map(|layer| layer.matching(name, arguments));
        most_specific(rules.filter(|rule| rule.action != Action::Block))
    }
}

impl Layer {
    /// Keeps only the rules that route into the container or block. A redirect becomes a block, because it would run a
    /// program that the file chose.
    pub fn without_passes(mut self) -> Self {
        self.commands.retain(|rule| !rule.passes());
        for (_, treatment, _) in &mut self.guard {
            if matches!(treatment, Treatment::Redirect(_)) {
                *treatment = Treatment::Block;
            }
        }
        self.without_own()
    }

    /// Takes away an `own = "allow"`, and keeps an `own = "block"`.
    pub fn without_own(self) -> Self {
        Self { own: self.own.filter(|(is_allowed, _)| !is_allowed), ..self }
    }

    /// The classes for which this layer, as a workspace's, asks for `own = "allow"`.
    pub fn own_classes(&self) -> Vec<Class> {
        let policy = Policy { layers: vec![self.clone()] };
        Class::ALL
            .into_iter()
            .filter(|&class| class != Class::Volumes && policy.effective(class).own.is_some())
            .collect()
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

/// In a rule's word, `*` matches any text. `?` matches only itself, because URLs contain it.
fn matches(word: &str, given: &OsStr) -> bool {
    given == word || word.contains('*') && WildMatchPattern::<'*', '\0'>::new(word).matches(&given.to_string_lossy())
}

impl CommandRule {
    pub fn is_for(&self, name: &OsStr) -> bool {
        matches(&self.words[0], name)
    }

    /// The name that needs a shim for this rule to apply. `None` if the name is a pattern.
    pub fn shim(&self) -> Option<&String> {
        self.words.first().filter(|name| !name.contains('*'))
    }

    /// Whether the rule passes its command through to the host.
    pub fn passes(&self) -> bool {
        self.action == Action::Route(Route::Host)
    }
}

/// The most specific rule: the one with the most words, then the one with the most literal text. Among equals the last
/// wins, because it comes from the later layer.
fn most_specific<'a>(rules: impl Iterator<Item = &'a CommandRule>) -> Option<&'a CommandRule> {
    let spelled = |rule: &CommandRule| rule.words.iter().flat_map(|word| word.split('*')).map(str::len).sum::<usize>();
    rules.max_by_key(|rule| (rule.words.len(), spelled(rule), rule.words.iter().all(|word| !word.contains('*'))))
}
