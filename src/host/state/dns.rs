//! A workspace's name as a part of a host name.

use std::path::Path;

/// The limit of a DNS label.
pub const MAX_LENGTH: usize = 63;

/// The text as a DNS label. That is empty if the text has no ASCII letter or digit.
pub fn label(text: &str) -> String {
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!("{:.MAX_LENGTH$}", words.join("-")).trim_end_matches('-').to_ascii_lowercase()
}

pub fn name_of_directory(root: &Path) -> String {
    let name = label(&root.file_name().unwrap_or_default().to_string_lossy());
    if name.is_empty() { "workspace".into() } else { name }
}

pub fn host(name: &str) -> String {
    format!("{name}.localhost")
}

pub fn url(name: &str, port: u16) -> String {
    format!("http://{}:{port}", host(name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_directory_becomes_a_dns_label() {
        let long = format!("/{}_b", "a".repeat(62));
        for (root, name) in
            [("/My App_2", "my-app-2"), ("/.hidden.", "hidden"), ("/日本", "workspace"), (&long, &long[1..63])]
        {
            assert_eq!(super::name_of_directory(root.as_ref()), name);
        }
    }
}
