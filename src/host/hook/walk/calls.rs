//! What a command's name stands for: an alias, a function, a builtin or a program.

use std::rc::Rc;

use brush_parser::ast::FunctionDefinition;

use super::{ARGUMENTS, Value, Walk};
use crate::host::hook::budget::size;
use crate::host::hook::text::Output;

/// A recursive function is followed to this depth, and deeper only while its arguments get shorter.
const MAX_RECURSION: usize = 3;

/// A function or an alias that is running.
pub struct Call {
    key: String,
    arguments: Vec<String>,
    /// The values that its local variables hide.
    pub shadowed: Vec<(String, Vec<Value>)>,
}

impl Walk<'_> {
    /// Stores a function. Its body is walked at each call, because only then are its arguments known.
    pub(super) fn define(&mut self, definition: &FunctionDefinition) -> Option<Output> {
        self.budget.spend(definition.body.to_string().len())?;
        self.variables.set(&function_key(&definition.fname.value), Value::scalar(self.functions.len().to_string()));
        self.functions.push(Rc::new(definition.body.clone()));
        Some(Output::empty())
    }

    pub fn call(&mut self, argv: &[String]) -> Option<Output> {
        let Some((name, arguments)) = argv.split_first() else { return Some(Output::empty()) };
        let (alias, function) = (alias_key(name), function_key(name));
        let texts = self.variables.get(&alias).to_vec();
        if !texts.is_empty() && self.calls.iter().all(|call| call.key != alias) {
            return self.branches(texts, |walk, text| {
                walk.enter(&alias, arguments, |walk| walk.script(&format!("{} \"$@\"", text.first())))
            });
        }
        let definitions = self.variables.get(&function).iter();
        let bodies: Vec<_> =
            definitions.filter_map(|index| self.functions.get(index.first().parse::<usize>().ok()?).cloned()).collect();
        if bodies.is_empty() {
            return self.builtin_or_program(argv);
        }
        let running: Vec<&Call> = self.calls.iter().filter(|call| call.key == function).collect();
        let is_endless = |last: &&Call| running.len() >= MAX_RECURSION && size(arguments) >= size(&last.arguments);
        if running.iter().any(|call| call.arguments == arguments) || running.last().is_some_and(is_endless) {
            return Some(Output::unknown());
        }
        self.branches(bodies, |walk, body| {
            walk.enter(&function, arguments, |walk| walk.with_redirects(&body.1, |walk| walk.compound(&body.0)))
        })
    }

    pub fn builtin_or_program(&mut self, argv: &[String]) -> Option<Output> {
        let Some((name, arguments)) = argv.split_first() else { return Some(Output::empty()) };
        if let Some(output) = self.builtin(argv)? {
            return Some(output);
        }
        match self.latest(&hash_key(name)) {
            Some(path) => self.program(&[&[path.into()], arguments].concat()),
            None => self.program(argv),
        }
    }

    fn enter(
        &mut self,
        key: &str,
        arguments: &[String],
        step: impl FnOnce(&mut Self) -> Option<Output>,
    ) -> Option<Output> {
        self.budget.spend(size(arguments))?;
        let shadowed = vec![(ARGUMENTS.into(), self.variables.get(ARGUMENTS).to_vec())];
        self.calls.push(Call { key: key.into(), arguments: arguments.into(), shadowed });
        self.variables.set(ARGUMENTS, Value::list(arguments.to_vec()));
        let output = self.with_exits(true, step)?;
        let call = self.calls.pop()?;
        self.restore(call.shadowed);
        Some(output)
    }
}

pub fn function_key(name: &str) -> String {
    format!("function {name}")
}

pub fn alias_key(name: &str) -> String {
    format!("alias {name}")
}

/// The key under which the path from `hash -p` is stored among the variables.
pub fn hash_key(name: &str) -> String {
    format!("hash {name}")
}
