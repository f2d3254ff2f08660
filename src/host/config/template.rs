//! Templates in `[env]`: `${NAME}`, `${NAME:-default}`, and `$$` for a dollar sign.

use std::ffi::OsString;

use crate::common::model::environment::Environment;

pub const MAX_TEMPLATES: usize = 256;
/// The longest value of a variable, in bytes. Linux refuses to start a program with a longer one.
pub const MAX_VALUE: usize = 128 << 10;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable { name: &'a str, default: &'a str },
}

#[derive(Debug, PartialEq)]
pub enum SyntaxError<'a> {
    Unclosed,
    NoBraces(&'a str),
    NoName(&'a str),
}

pub fn parse(mut text: &str) -> Result<Vec<Piece<'_>>, SyntaxError<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once('$') {
        pieces.push(Piece::Text(before));
        if let Some(opened) = after.strip_prefix('{') {
            let (inner, rest) = opened.split_once('}').ok_or(SyntaxError::Unclosed)?;
            let (name, default) = inner.split_once(":-").unwrap_or((inner, ""));
            if name.is_empty() || name_length(name) != name.len() || default.contains("${") {
                return Err(SyntaxError::NoName(inner));
            }
            pieces.push(Piece::Variable { name, default });
            text = rest;
        } else if let length @ 1.. = name_length(after) {
            return Err(SyntaxError::NoBraces(&after[..length]));
        } else {
            pieces.push(Piece::Text("$"));
            text = after.strip_prefix('$').unwrap_or(after);
        }
    }
    pieces.push(Piece::Text(text));
    Ok(pieces)
}

/// The length of the variable's name at the start of the text, or 0 if there is none.
pub(super) fn name_length(text: &str) -> usize {
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { length }
}

/// Sets each variable, after the variables that its template names. A template that names its own variable gets that
/// variable's earlier value. The error is the name of a variable whose value became too long.
pub fn expand<'a>(templates: &[&'a (String, String)], variables: &mut Environment) -> Result<(), &'a str> {
    for (name, text) in in_order(templates).0 {
        let mut value = OsString::new();
        for piece in parse(text).unwrap_or_default() {
            value.push(match piece {
                Piece::Text(text) => text.as_ref(),
                Piece::Variable { name, default } => {
                    variables.get(name).filter(|value| !value.is_empty()).unwrap_or(default.as_ref())
                }
            });
            if value.len() > MAX_VALUE {
                return Err(name);
            }
        }
        variables.set(name, value);
    }
    Ok(())
}

/// A variable whose template depends on itself through another template.
pub(super) fn first_loop(templates: &[(String, String)]) -> Option<&str> {
    in_order(&templates.iter().collect::<Vec<_>>()).1
}

/// Sorts the templates so that each follows those it names, and also returns a variable that is in a loop. Two files
/// can form a loop that neither has alone, so a loop is no error here: the reference that closes it is not followed.
fn in_order<'a>(templates: &[&'a (String, String)]) -> (Vec<&'a (String, String)>, Option<&'a str>) {
    #[derive(Default)]
    struct Walk<'a> {
        entered: Vec<&'a str>,
        done: Vec<&'a (String, String)>,
        looping: Option<&'a str>,
    }
    fn visit<'a>(template: &'a (String, String), all: &[&'a (String, String)], walk: &mut Walk<'a>) {
        let (own, text) = template;
        if walk.done.iter().any(|(name, _)| name == own) {
            return;
        }
        if walk.entered.contains(&own.as_str()) {
            walk.looping.get_or_insert(own);
            return;
        }
        walk.entered.push(own);
        for piece in parse(text).unwrap_or_default() {
            let Piece::Variable { name, .. } = piece else { continue };
            all.iter().filter(|(other, _)| other == name && other != own).for_each(|other| visit(other, all, walk));
        }
        walk.done.push(template);
    }
    let mut walk = Walk::default();
    templates.iter().for_each(|template| visit(template, templates, &mut walk));
    (walk.done, walk.looping)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(templates: &[(&str, &str)]) -> Result<String, String> {
        let templates: Vec<(String, String)> =
            templates.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        let given = [("A", "old"), ("N", "n"), ("EMPTY", ""), ("TRICK", "${N}")];
        let mut variables = Environment(given.map(|(name, value)| (name.into(), value.into())).into());
        expand(&templates.iter().collect::<Vec<_>>(), &mut variables)?;
        Ok(variables.get("A").unwrap().to_str().unwrap().into())
    }

    #[test]
    fn a_template_has_the_other_variables() {
        for (templates, expected) in [
            (&[("A", "x_${N}_é")][..], "x_n_é"),
            (&[("A", "[${UNSET}] ${UNSET:-a b} ${EMPTY:-c} ${N:-d}")], "[] a b c n"),
            (&[("A", "$${N} $$N $5 $")], "${N} $N $5 $"),
            (&[("A", "${TRICK}")], "${N}"),
            (&[("A", "${A}:new")], "old:new"),
            (&[("A", "${B}a"), ("B", "${N}b")], "nba"),
            (&[("A", "${B}a"), ("B", "${A}b")], "oldba"),
        ] {
            assert_eq!(expanded(templates).unwrap(), expected);
        }
    }

    #[test]
    fn templates_that_multiply_stop_at_the_limit() {
        let (tenfold, long) = (|name: &str| format!("${{{name}}}").repeat(10), "x".repeat(2000));
        assert_eq!(expanded(&[("A", &tenfold("B")), ("B", &tenfold("C")), ("C", &long)]), Err("A".into()));
    }
}
