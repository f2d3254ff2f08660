//! Finds the facts that decide `host_ports`: whether the project needs sudo, and which of the host's servers it uses.

use std::collections::BTreeSet;

use serde_json::Value;

use super::tree::{Tree, regex};
use super::uses_docker::COMPOSE_FILES;
use crate::common::model::settings::MAX_PORTS;

/// The files that mention sudo, among those whose commands may run in a container.
pub fn files_with_sudo(tree: &Tree) -> Vec<String> {
    let files = tree
        .matching(r"package\.json|makefile|justfile|\.devcontainer(\.json|/.*)|(.*/)?[^/]*(docker|container)file[^/]*");
    let sudo = regex(r"(?m)^(?:[^#\n]*[^\w#\n])?sudo\b");
    files.into_iter().filter(|file| sudo.is_match(&tree.code(file))).map(String::from).collect()
}

/// The ports that the project's compose files publish, and those of the localhost URLs of its databases.
pub fn of_services(tree: &Tree) -> Vec<u16> {
    let in_url = regex(r"(?:postgres\w*|mysql|rediss?|mongodb|amqp)://\S*?(?:localhost|127\.0\.0\.1):(\d+)");
    let mut ports = BTreeSet::new();
    for file in tree.matching(COMPOSE_FILES).into_iter().map(|file| tree.data(file)) {
        let services = file["services"].as_object().into_iter().flat_map(|services| services.values());
        ports.extend(services.filter_map(|service| service["ports"].as_array()).flatten().filter_map(published));
    }
    for code in tree.matching(r"\.env(\.local|\.development|\.example)?").into_iter().map(|file| tree.code(file)) {
        ports.extend(in_url.captures_iter(&code).filter_map(|found| found[1].parse::<u16>().ok()));
    }
    ports.into_iter().filter(|&port| port != 0).take(MAX_PORTS).collect()
}

/// The host's port in an entry of `ports`, in the short or the long syntax. A variable counts as its default value.
fn published(entry: &Value) -> Option<u16> {
    let written = match &entry["published"] {
        Value::Number(port) => format!("{port}:"),
        Value::String(port) => format!("{port}:"),
        _ => entry.as_str()?.into(),
    };
    regex(r"^(?:127\.0\.0\.1:|0\.0\.0\.0:)?(?:\$\{\w+:?-)?(\d+)\}?:").captures(&written)?[1].parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_published_port_counts() {
        let compose = "services:
  a: {ports: ['1:10', 2:20, '127.0.0.1:3:30/tcp', '${P:-4}:40', '5:${Q:-50}', 60, '70', '${R}:80']}
  b:
    ports: [{target: 90, published: 6}, {target: 90, published: '7'}, {target: 90}]
    command:
      - 8:00";
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("compose.yaml"), compose).unwrap();
        assert_eq!(super::of_services(&super::Tree::list(root.path())), [1, 2, 3, 4, 5, 6, 7]);
    }
}
