//! A dev container has the workspace twice: at its host path, and where devcontainer.json expects it. What is
//! mounted inside one must be inside the other, or the two paths to `node_modules` would lead to different files.

use std::path::{Path, PathBuf};

use crate::common::model::mount::{Mount, Source};
use crate::common::model::spec::ContainerSpec;

/// Repeats each mount that lies in one view of the workspace in all the others.
pub fn add(spec: &mut ContainerSpec) {
    let root = spec.workspace.clone();
    let is_view = |source: &Path, mount: &Mount| {
        source != mount.target
            && !mount.target.starts_with(&root)
            && (root.starts_with(source) || source.starts_with(&root))
    };
    let views: Vec<(PathBuf, PathBuf)> = spec
        .mounts
        .iter()
        .filter_map(|mount| match &mount.source {
            Source::Host(source) if is_view(source, mount) => Some((source.clone(), mount.target.clone())),
            _ => None,
        })
        .collect();
    // Each mount is repeated under the host path first, and from there in every view.
    for (from, to) in views
        .iter()
        .map(|(source, target)| (target, source))
        .chain(views.iter().map(|(source, target)| (source, target)))
    {
        for mount in spec.mounts.clone() {
            let Some(twin) =
                mount.target.strip_prefix(from).ok().filter(|rest| rest != &Path::new("")).map(|rest| to.join(rest))
            else {
                continue;
            };
            let on_host = if views.iter().any(|(source, _)| source == to) { &twin } else { &mount.target };
            let changes_nothing = !mount.read_only && mount.source == Source::Host(on_host.clone());
            let is_free = spec.mounts.iter().all(|other| other.target != twin);
            if on_host.starts_with(&root) && *on_host != root && is_free && !changes_nothing {
                spec.repeated_mounts.insert(twin.clone(), spec.original(&mount.target).into());
                spec.mounts.push(Mount { target: twin, ..mount });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::model::mount::Purpose;

    #[test]
    fn what_is_mounted_in_one_view_is_in_the_others() {
        for (given, expected) in [
            ("/p/w:/ws/w v:/ws/w/deps", "/p/w/deps"),
            ("/p/w:/ws/w v:/p/w/deps", "/ws/w/deps"),
            ("/p:/ws v:/ws/w/a/deps v:/ws/other/deps", "/p/w/a/deps"),
            ("/p/w/sub:/app v:/app/deps v:/p/w/cache", "/p/w/sub/deps"),
            ("/p/w:/a /p/w:/b v:/a/deps", "/p/w/deps /b/deps"),
            ("/p/w:/ws/w /p/w/src:/ws/w/src /data:/ws/w/data", "/p/w/data"),
            ("/p/w:/ws/w v:/ws/w/deps u:/p/w/deps v:/cache", ""),
        ] {
            let mount = |(source, target): (&str, &str)| Mount {
                source: if source.starts_with('/') {
                    Source::Host(source.into())
                } else {
                    Source::Volume(source.into())
                },
                target: target.into(),
                read_only: false,
                purpose: Purpose::Required,
                identity: None,
            };
            let mounts: Vec<Mount> =
                given.split(' ').chain(["/p/w:/p/w"]).filter_map(|pair| pair.split_once(':')).map(mount).collect();
            let mut spec = ContainerSpec { workspace: "/p/w".into(), mounts: mounts.clone(), ..Default::default() };
            add(&mut spec);
            let added: Vec<_> =
                spec.mounts[mounts.len()..].iter().map(|mount| mount.target.to_string_lossy()).collect();
            assert_eq!(added.join(" "), expected, "{given}");
        }
    }
}
