//! Reads `[env]`: plain values, which are literal, and templates.

use toml::de::DeValue;

use super::template::{self, MAX_TEMPLATES, SyntaxError};
use super::values::{Checked, Problems, TomlEntry, integer};
use crate::common::model::settings::Settings;

pub fn read(table: &TomlEntry<'_>, settings: &mut Settings, problems: &mut Problems) -> Checked<()> {
    let entries = table.entries()?;
    for entry in &entries {
        let value = if entry.value.is_table() { template_of(entry)? } else { plain(entry)? };
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) || value.contains('\0') {
            return Err(entry.fault(
                format!("`{}` cannot be a variable", entry.key),
                "a name cannot have `=`, and neither a name nor a value can have a NUL",
            ));
        }
        if entry.value.is_table() {
            settings.env_templates.push((entry.key.into(), value));
        } else {
            if let Some(warning) = warning(entry.key, &value) {
                problems.warn(entry, warning);
            }
            settings.env.push((entry.key.into(), value));
        }
    }
    let templates = &settings.env_templates;
    if templates.len() > MAX_TEMPLATES {
        return Err(table.fault(format!("`env` has more than the limit of {MAX_TEMPLATES} templates"), "use fewer"));
    }
    let looping = template::first_loop(templates);
    match entries.iter().find(|entry| Some(entry.key) == looping) {
        Some(entry) => Err(entry.fault(
            format!("the template of `{}` needs itself, by way of another", entry.key),
            "give one of them a plain value",
        )),
        None => Ok(()),
    }
}

fn plain(entry: &TomlEntry<'_>) -> Checked<String> {
    Ok(match entry.value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(_) => integer(entry).ok_or_else(|| entry.mistyped("text in quotes", "\"1\""))?.to_string(),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(flag) => flag.to_string(),
        _ => {
            return Err(
                entry.mistyped("text", "NODE_ENV = \"development\"; keys that are not variables go above [env]")
            );
        }
    })
}

fn template_of(variable: &TomlEntry<'_>) -> Checked<String> {
    let (entries, mut seen) = (variable.entries()?, Vec::new());
    entries.iter().try_for_each(|entry| entry.name(&["template"], &mut seen).map(drop))?;
    let example = format!("{} = {{ template = \"shop_${{DUAL_WORKSPACE}}\" }}", variable.key);
    let absent = || variable.fault(format!("`{}` has no `template`", variable.key), format!("for example: {example}"));
    let entry = entries.first().ok_or_else(absent)?;
    let text = entry.value.as_str().ok_or_else(|| entry.mistyped("text in quotes", &example))?;
    let (cause, hint) = match template::parse(text) {
        Ok(_) => return Ok(text.into()),
        Err(SyntaxError::Unclosed) => ("a `${` with no `}`".into(), "close it, as in `${NAME}`;".into()),
        Err(SyntaxError::NoBraces(name)) => {
            (format!("`${name:.80}` with no braces"), format!("did you mean `${{{name:.80}}}`?"))
        }
        Err(SyntaxError::NoName(inner)) => (
            format!("`${{{inner:.80}}}`, which names no variable"),
            "write `${NAME}` or `${NAME:-default}`, and do not nest them;".to_string(),
        ),
    };
    Err(entry.fault(format!("the template of `{}` has {cause}", variable.key), format!("{hint} `$$` is a dollar sign")))
}

/// The warning for a plain value that a shell would have expanded.
fn warning(name: &str, value: &str) -> Option<String> {
    let meant = as_template(value)?;
    let way = if name == "PATH" {
        let directories: Vec<&str> = value.split(':').filter(|part| !part.is_empty() && !part.contains('$')).collect();
        format!("to put directories first, use the `path` key above [env]: path = {directories:?}")
    } else if value.contains("$(") {
        "no command is run for a value, but a template can use other variables".into()
    } else {
        format!("to expand it, write {name} = {{ template = {meant:?} }}")
    };
    Some(format!("the value of `{name}` is literal, and nothing in it is expanded; {way}"))
}

/// The template that the value was probably meant to be, if it seems to use variables. Without braces only a name in
/// capitals counts, so that a password or a hash with `$` in it does not.
fn as_template(value: &str) -> Option<String> {
    let value = value.strip_prefix("~/").map_or(value.into(), |rest| format!("${{HOME}}/{rest}"));
    let mut pieces = value.split('$');
    let (mut meant, mut uses_variables) = (pieces.next()?.to_string(), false);
    for piece in pieces {
        let (name, rest) = piece.split_at(template::name_length(piece));
        let is_bare = name.len() > 1 && !name.contains(char::is_lowercase);
        let is_enclosed =
            [('{', '}'), ('(', ')')].iter().any(|&(open, close)| piece.starts_with(open) && piece.contains(close));
        uses_variables |= is_bare || is_enclosed;
        meant += &match (is_bare, is_enclosed) {
            (true, _) => format!("${{{name}}}{rest}"),
            (_, true) => format!("${piece}"),
            _ => format!("$${piece}"),
        };
    }
    uses_variables.then_some(meant)
}
