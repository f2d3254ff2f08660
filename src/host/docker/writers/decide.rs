//! Decides whether a container may run beside another one. No I/O happens here.

use std::path::{Path, PathBuf};

use crate::common::model::settings::Shared;

/// Something that two containers cannot both use without disturbing each other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    /// A writable volume, or the part of it below `subpath`.
    Volume {
        name: String,
        subpath: PathBuf,
    },
    /// The disk or network share behind a writable volume, and the name that the project has for that volume.
    Device {
        address: String,
        volume: String,
    },
    /// A writable host path, with its symlinks resolved.
    Path {
        path: PathBuf,
        is_in_checkout: bool,
    },
    /// A host name to which the container answers on a network.
    Name {
        network: String,
        name: String,
    },
    /// A fixed IP address on a network.
    Address {
        network: String,
        address: String,
    },
    HostNetwork,
}

/// What a container is, and what it uses.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    pub service: Option<String>,
    /// Its image's id and name, as far as they are known.
    pub images: Vec<String>,
    /// The fixed ports that it asks for on the host.
    pub ports: Vec<u16>,
    pub resources: Vec<Resource>,
}

/// Who owns the running container. A sibling is another worktree or clone of the same repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Sibling,
    /// The container's owner is unknown, and a sibling may have started it before dual was in use.
    PossibleSibling,
    /// The container belongs to another repository, or to this workspace.
    Other,
}

impl Usage {
    pub fn is_same_program(&self, other: &Self) -> bool {
        match (&self.service, &other.service) {
            (Some(one), Some(other)) => one == other,
            _ => self.images.iter().any(|image| other.images.contains(image)),
        }
    }
}

/// The first thing that `new` may not use while `running` does.
pub fn conflict(new: &Usage, running: &Usage, relation: Relation, shared: &Shared) -> Option<Resource> {
    let is_same_program = new.is_same_program(running);
    // Without dual the port would have stopped the second container, whoever started the first.
    let has_same_port = new.ports.iter().any(|port| running.ports.contains(port));
    let is_second_writer = is_same_program && (relation != Relation::Other || has_same_port);
    let is_refused = |common: &Resource| match common {
        Resource::Volume { name, .. } | Resource::Device { volume: name, .. } => {
            is_second_writer && !shared.has_name(name)
        }
        Resource::Path { path, .. } => is_second_writer && !shared.has_path(path),
        // A caller would get either container, whatever the two run.
        Resource::Name { network, .. } => relation != Relation::Other && !shared.has_name(network),
        Resource::Address { .. } => relation != Relation::Other,
        Resource::HostNetwork => is_same_program && relation == Relation::Sibling && !shared.has_name("host"),
    };
    // A container of unknown origin that mounts this checkout's files most likely belongs to this checkout.
    let is_compared = |own: &&Resource| {
        relation == Relation::Sibling || has_same_port || !matches!(own, Resource::Path { is_in_checkout: true, .. })
    };
    let pairs = new
        .resources
        .iter()
        .filter(is_compared)
        .flat_map(|own| running.resources.iter().map(move |other| (own, other)));
    pairs.filter_map(|(own, other)| in_common(own, other)).find(|common| is_refused(common)).cloned()
}

/// The resource that both containers use, if there is one. Where one path holds the other, it is the inner path.
fn in_common<'a>(own: &'a Resource, other: &'a Resource) -> Option<&'a Resource> {
    let inner = |own_path: &Path, other_path: &Path| {
        if own_path.starts_with(other_path) { Some(own) } else { other_path.starts_with(own_path).then_some(other) }
    };
    match (own, other) {
        _ if own == other => Some(own),
        (Resource::Volume { name, subpath }, Resource::Volume { name: theirs, subpath: their_subpath })
            if name == theirs =>
        {
            inner(subpath, their_subpath)
        }
        (Resource::Device { address, .. }, Resource::Device { address: theirs, .. }) if address == theirs => Some(own),
        // A worktree may lie in the main checkout, and each may still have its own files.
        (Resource::Path { is_in_checkout: true, .. }, Resource::Path { is_in_checkout: true, .. }) => None,
        (Resource::Path { path, .. }, Resource::Path { path: theirs, .. }) => inner(path, theirs),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Relation::*;
    use super::*;

    /// The words are `service=NAME`, `image=NAME`, `port=NUMBER`, and resources.
    fn usage(text: &str) -> Usage {
        let mut usage = Usage::default();
        for word in text.split(' ') {
            match word.split_once('=') {
                Some(("service", name)) => usage.service = Some(name.into()),
                Some(("image", name)) => usage.images.push(name.into()),
                Some(("port", number)) => usage.ports.push(number.parse().unwrap()),
                _ => usage.resources.push(resource(word)),
            }
        }
        usage
    }

    fn resource(word: &str) -> Resource {
        let (kind, value) = word.split_once('=').unwrap_or((word, ""));
        let (first, second) = value.split_once(':').unwrap_or((value, ""));
        match kind {
            "volume" => Resource::Volume { name: first.into(), subpath: second.into() },
            "device" => Resource::Device { address: first.into(), volume: second.into() },
            "outside" | "inside" => Resource::Path { path: value.into(), is_in_checkout: kind == "inside" },
            "name" => Resource::Name { network: first.into(), name: second.into() },
            "address" => Resource::Address { network: first.into(), address: second.into() },
            _ => Resource::HostNetwork,
        }
    }

    #[test]
    fn a_siblings_service_keeps_what_cannot_be_kept_apart() {
        let shared = Shared { names: vec!["cache".into(), "proxy".into()], paths: vec!["/home/.m2".into()] };
        for (new, running, expected) in [
            ("volume=rows", "volume=rows", Some("volume=rows")),
            ("volume=rows-fix", "volume=rows", None),
            ("volume=cache", "volume=cache", None),
            ("volume=cache volume=rows", "volume=rows volume=cache", Some("volume=rows")),
            ("volume=rows:a", "volume=rows:b", None),
            ("volume=rows", "volume=rows:b", Some("volume=rows:b")),
            ("device=nfs:a", "device=nfs:b", Some("device=nfs:a")),
            ("device=nfs:a", "device=disk:a", None),
            ("outside=/srv/pg", "outside=/srv/pg", Some("outside=/srv/pg")),
            ("outside=/srv", "outside=/srv/pg", Some("outside=/srv/pg")),
            ("outside=/srv/pg/base", "outside=/srv/pg", Some("outside=/srv/pg/base")),
            ("outside=/srv/pg2", "outside=/srv/pg", None),
            ("outside=/home/.m2/repository", "outside=/home", None),
            ("outside=/home", "outside=/home", Some("outside=/home")),
            ("inside=/shop/trees/fix", "inside=/shop", None),
            ("outside=/shop/pg", "inside=/shop/pg", Some("outside=/shop/pg")),
            ("inside=/shop/pg", "outside=/shop/pg", Some("inside=/shop/pg")),
            ("name=edge:db", "name=edge:db", Some("name=edge:db")),
            ("name=edge:db", "name=edge:web name=back:db", None),
            ("name=proxy:db", "name=proxy:db", None),
            ("address=proxy:10.0.0.2", "address=proxy:10.0.0.2", Some("address=proxy:10.0.0.2")),
            ("address=proxy:10.0.0.2", "address=proxy:10.0.0.3", None),
            ("host", "host", Some("host")),
        ] {
            let [own, theirs] = [new, running].map(|text| usage(&format!("service=db {text}")));
            assert_eq!(conflict(&own, &theirs, Sibling, &shared), expected.map(resource), "{new} beside {running}");
        }
        let host = Shared { names: vec!["host".into()], paths: Vec::new() };
        assert_eq!(conflict(&usage("image=a host"), &usage("image=a host"), Sibling, &host), None);
    }

    #[test]
    fn only_the_same_program_is_a_second_writer() {
        // Beside a sibling's container, beside a possible sibling's, and beside any other.
        for (new, running, common, expected) in [
            ("service=db image=a", "service=db image=b", "volume=v", [true, true, false]),
            ("service=db image=a", "service=backup image=a", "volume=v", [false, false, false]),
            ("image=a", "service=db image=a", "volume=v", [true, true, false]),
            ("image=a", "image=id image=a", "outside=/v", [true, true, false]),
            ("image=a", "image=b", "volume=v", [false, false, false]),
            ("image=a port=1", "image=a port=1", "volume=v", [true, true, true]),
            ("image=a port=1", "image=a port=1", "inside=/shop/pg", [true, true, true]),
            ("image=a", "image=a", "inside=/shop/pg", [true, false, false]),
            ("image=a port=1", "image=a port=2", "volume=v", [true, true, false]),
            ("image=a", "image=a", "host", [true, false, false]),
            ("image=a", "image=b", "host", [false, false, false]),
            ("image=a", "image=b", "name=edge:db", [true, true, false]),
        ] {
            let [own, theirs] = [new, running].map(|text| usage(&format!("{text} {common}")));
            let refused = [Sibling, PossibleSibling, Other]
                .map(|relation| conflict(&own, &theirs, relation, &Shared::default()).is_some());
            assert_eq!(refused, expected, "{new} beside {running}, with {common}");
        }
    }
}
