//! What bears on `host_ports`: whether the project needs sudo, and which of the host's servers it uses.

use std::collections::BTreeSet;

use super::tree::{Tree, regex};
use super::uses_docker::COMPOSE_FILES;
use crate::common::model::settings::MAX_PORTS;

/// The files that mention it, among those whose commands may run in a container.
pub fn files_with_sudo(tree: &Tree) -> Vec<String> {
    let files = tree
        .matching(r"package\.json|makefile|justfile|\.devcontainer(\.json|/.*)|(.*/)?[^/]*(docker|container)file[^/]*");
    let sudo = regex(r"(?m)^(?:[^#\n]*[^\w#\n])?sudo\b");
    files.into_iter().filter(|file| sudo.is_match(&tree.code(file))).map(String::from).collect()
}

/// The ports that the project's compose files publish, and those of the localhost URLs of its databases.
pub fn of_services(tree: &Tree) -> Vec<u16> {
    let published = r#"(?m)^(?:-|ports:\s*\[)\s*["']?(?:127\.0\.0\.1:)?(?:\$\{\w+:?-)?(\d+)\}?:\d+"#;
    let in_url = r"(?:postgres\w*|mysql|rediss?|mongodb|amqp)://\S*?(?:localhost|127\.0\.0\.1):(\d+)";
    let mut ports = BTreeSet::new();
    for (pattern, files) in [(published, COMPOSE_FILES), (in_url, r"\.env(\.local|\.development|\.example)?")] {
        let pattern = regex(pattern);
        for code in tree.matching(files).into_iter().map(|file| tree.code(file)) {
            ports.extend(pattern.captures_iter(&code).filter_map(|found| found[1].parse::<u16>().ok()));
        }
    }
    ports.into_iter().filter(|&port| port != 0).take(MAX_PORTS).collect()
}
