//! Finds the paths in a variable's value. Free text, such as a script, is not searched, because it must arrive
//! unchanged.

const MAX_VALUE: usize = 8 << 10;
/// The endings of the names of variables that hold a command line, or a part of one.
const COMMAND_LINES: [&str; 7] = ["_OPTIONS", "_OPTS", "RUBYOPT", "EDITOR", "VISUAL", "_ASKPASS", "_SSH_COMMAND"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mention<'a> {
    pub path: &'a str,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The path is the whole value, but for a scheme such as `unix://`.
    Value,
    Argument,
    Json,
}

pub fn find<'a>(variable: &str, value: &'a str) -> Vec<Mention<'a>> {
    if value.len() > MAX_VALUE {
        return Vec::new();
    }
    let whole = ["unix://", "unix:", "file://", ""].iter().find_map(|scheme| value.strip_prefix(scheme));
    let mut found: Vec<Mention<'a>> = Vec::new();
    let mut add = |path: &'a str, role: Role| {
        if path.starts_with('/') && found.iter().all(|known| known.path != path) {
            found.push(Mention { path, role });
        }
    };
    add(whole.unwrap_or(value), Role::Value);
    // VS Code puts colons between its objects.
    if value.trim_start_matches(':').starts_with('{') {
        value.split('"').skip(1).step_by(2).for_each(|text| add(text, Role::Json));
    } else if COMMAND_LINES.iter().any(|ending| variable.ends_with(ending)) {
        for (index, part) in value.split(if value.contains('"') { '"' } else { '\'' }).enumerate() {
            let words = if index % 2 == 1 { vec![part] } else { part.split(' ').collect() };
            words.into_iter().filter_map(after_flag).for_each(|path| add(path, Role::Argument));
        }
    }
    found
}

fn after_flag(word: &str) -> Option<&str> {
    let (flag, path) = word.split_at(word.find('/')?);
    match path.strip_prefix("//") {
        Some(path) => flag.ends_with("file:").then_some(path),
        None => {
            (flag.is_empty() || flag == "-r" || flag.starts_with('-') && flag.ends_with(['=', ':'])).then_some(path)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_are_found_in_values_options_and_json_but_not_in_text() {
        for (variable, value, expected) in [
            ("ANY", "/a b/c", "Value /a b/c"),
            ("ANY", "unix:///run/a", "Value /run/a"),
            ("ANY", "cat /etc/a", ""),
            ("ANY", "https://host/a", ""),
            ("ANY", r#":::{"inspectorIpc":"/t/a.sock","b":1}:::{"c":"/t/a.sock"}"#, "Json /t/a.sock"),
            ("NODE_OPTIONS", r#" --require "/a b/c.js"  --inspect-publish-uid=http"#, "Argument /a b/c.js"),
            ("NODE_OPTIONS", "-r ./a.js --require=/b.js --import file:///c.mjs", "Argument /b.js, Argument /c.mjs"),
            ("JAVA_TOOL_OPTIONS", "-javaagent:/a.jar -Durl=http://host/b", "Argument /a.jar"),
            ("GIT_EDITOR", "'/a b/edit.sh'", "Argument /a b/edit.sh"),
        ] {
            let found: Vec<_> =
                super::find(variable, value).iter().map(|it| format!("{:?} {}", it.role, it.path)).collect();
            assert_eq!(found.join(", "), expected);
        }
    }
}
