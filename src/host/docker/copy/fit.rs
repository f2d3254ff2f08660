//! Decides whether a copy of a volume would suit the containers that are to use it. No I/O happens here.

use std::fmt;
use std::path::Path;

use serde_json::Value;

use crate::host::engine::with_tag;

/// Directories in which a tool keeps what it has built from a checkout's own code.
const BUILD_DIRECTORIES: [&str; 3] = [".venv", "target", "venv"];

/// A container that writes to a volume.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Writer {
    pub service: Option<String>,
    /// The image's name as its checkout spells it.
    pub image: String,
}

/// Why a volume is not copied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Misfit {
    /// The data lies outside the engine, perhaps in the very place where the source has its own.
    Driver,
    BuildDirectory(String),
    OtherImage {
        own: String,
        theirs: String,
    },
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver => write!(out, "it has a driver or driver options"),
            Self::BuildDirectory(path) => write!(out, "{path} would hold programs built from another checkout's code"),
            Self::OtherImage { own, theirs } => {
                write!(out, "the data was written by the image {theirs}, and this workspace runs {own}")
            }
        }
    }
}

/// `volume` is the engine's description of a volume, or its definition in a compose file.
pub fn has_driver(volume: &Value) -> bool {
    let has_other_driver = |name: &&str| volume[name].as_str().is_some_and(|driver| !["", "local"].contains(&driver));
    let has_options = |name: &&str| volume[name].as_object().is_some_and(|options| !options.is_empty());
    ["Driver", "driver"].iter().any(has_other_driver) || ["Options", "driver_opts"].iter().any(has_options)
}

/// `target` is where a service mounts the volume.
pub fn build_directory(target: &str) -> Option<Misfit> {
    let path = Path::new(target);
    let is_in_a_project = path.parent().is_some_and(|parent| parent != Path::new("/"));
    let is_built = BUILD_DIRECTORIES.iter().any(|name| path.ends_with(name));
    (is_in_a_project && is_built).then(|| Misfit::BuildDirectory(target.into()))
}

/// Two services are compared if they have one name. Other containers are compared if their images differ only by the tag,
/// because any other image may be a tool that looks at the files.
pub fn other_image(own: &[Writer], theirs: &[Writer]) -> Option<Misfit> {
    own.iter().find_map(|own| {
        let is_counterpart = |other: &&Writer| match (&own.service, &other.service) {
            (Some(one), Some(other)) => one == other,
            _ => repository(&own.image) == repository(&other.image),
        };
        let counterparts: Vec<&Writer> = theirs.iter().filter(is_counterpart).collect();
        let has_same = counterparts.iter().any(|other| short_name(&other.image) == short_name(&own.image));
        let other = counterparts.first()?;
        (!has_same).then(|| Misfit::OtherImage { own: own.image.clone(), theirs: other.image.clone() })
    })
}

/// The name with its tag and without its registry, which Podman adds to a name that has none.
pub fn short_name(image: &str) -> String {
    match image.split_once('/') {
        Some((registry, rest)) if registry == "localhost" || registry.contains(['.', ':']) => with_tag(rest),
        _ => with_tag(image),
    }
}

fn repository(image: &str) -> String {
    let tagged = short_name(image.split('@').next().unwrap_or(image));
    tagged.rsplit_once(':').map_or(tagged.as_str(), |(repository, _)| repository).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn writers(text: &str) -> Vec<Writer> {
        let read = |word: &str| match word.split_once('=') {
            Some((service, image)) => Writer { service: Some(service.into()), image: image.into() },
            None => Writer { service: None, image: word.into() },
        };
        text.split_whitespace().map(read).collect()
    }

    #[test]
    fn only_another_image_in_the_same_role_keeps_a_volume_from_being_copied() {
        for (own, theirs, fits) in [
            ("db=postgres:17", "db=postgres:16", false),
            ("db=mariadb", "db=mysql", false),
            ("db=postgres", "db=docker.io/library/postgres:latest", true),
            ("db=postgres:16", "db=postgres:16 backup=postgres:15", true),
            ("db=postgres:16", "db=postgres:15 db=postgres:16", true),
            ("db=postgres:16", "", true),
            ("db=shop/db:1", "db=localhost/shop/db:1", true),
            ("postgres:17", "db=postgres:16", false),
            ("localhost:5000/db:2", "localhost:5000/db:1", false),
            ("busybox", "postgres:16", true),
        ] {
            assert_eq!(other_image(&writers(own), &writers(theirs)).is_none(), fits, "{own} from {theirs}");
        }
    }

    #[test]
    fn a_driver_is_seen_on_the_engine_and_in_a_file() {
        for (volume, expected) in [
            (json!({ "Driver": "local", "Options": null }), false),
            (json!({ "driver": "local", "driver_opts": {} }), false),
            (json!(null), false),
            (json!({ "Driver": "local", "Options": { "o": "bind" } }), true),
            (json!({ "driver_opts": { "type": "nfs" } }), true),
            (json!({ "driver": "rclone" }), true),
        ] {
            assert_eq!(has_driver(&volume), expected, "{volume}");
        }
    }

    #[test]
    fn what_a_project_builds_is_told_by_its_directory() {
        for (target, expected) in [("/app/target/", true), ("/app/.venv", true), ("/target", false), ("/a/data", false)]
        {
            assert_eq!(build_directory(target).is_some(), expected, "{target}");
        }
    }
}
