//! Finds the mounts through which a container has the engine's socket, and puts another socket in their place.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::owner::real_path;
use super::writers::Container;
use crate::common::model::file_id::FileId;
use crate::host::policy::api::{field, field_mut, set_field};
use crate::host::target::docker::socket_container;

/// Where an engine in a virtual machine has its socket.
const IN_MACHINE: &str = "/run/docker.sock";
/// These mean "the engine's socket" in a project's files, wherever that really is. The last two are Docker Desktop's.
const USUAL: [&str; 3] = [IN_MACHINE, "/run/docker.sock.raw", "/run/host-services/docker.proxy.sock"];

/// A mount of a path on the engine's machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

/// Where an engine's socket is.
pub struct Engine<'a> {
    /// The socket on the host that dual reaches the engine through.
    pub socket: Option<&'a Path>,
    pub is_in_machine: bool,
    /// The paths at which the user's other set-ups would have an engine, such as a rootless one.
    pub other_paths: &'a dyn Fn() -> Vec<PathBuf>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An entry of `Binds` or of `Mounts`. Its source is empty if it is not a path.
fn read(entry: &Value) -> Option<Bind> {
    let text = |name: &str| field(entry, name).as_str();
    let (source, target) = match entry.as_str() {
        Some(bind) => bind.split(':').next().zip(bind.split(':').nth(1))?,
        None if text("Type") == Some("bind") => (text("Source")?, text("Target").or(text("Destination"))?),
        None => ("", text("Target").or(text("Destination"))?),
    };
    Some(Bind { source: if source.starts_with('/') { source.into() } else { PathBuf::new() }, target: target.into() })
}

fn mounts(container: &Value) -> impl Iterator<Item = Bind> {
    let config = field(container, "HostConfig");
    [field(config, "Binds"), field(config, "Mounts"), field(container, "Mounts")]
        .into_iter()
        .flat_map(items)
        .filter_map(read)
}

/// The container may be a request in Docker's form or Podman's, an inspection, or an entry in a list.
pub fn binds(container: &Value) -> Vec<Bind> {
    mounts(container).filter(|bind| bind.source.is_absolute()).collect()
}

/// Whether dual has added that mount to a dev container's service, as it does HOME, where some engines keep their socket.
/// The project has not asked for the socket then.
fn is_duals_own(container: &Value, target: &Path) -> bool {
    Container(container).spec().is_some_and(|spec| {
        spec.mounts.iter().any(|mount| mount.target == target)
            && spec.backend.service_mounts().iter().all(|asked| asked.target != target)
    })
}

/// /var/run is a link to /run on every Linux, and in nearly every image.
fn in_run(path: &Path) -> PathBuf {
    path.strip_prefix("/var/run").map_or_else(|_| path.into(), |rest| Path::new("/run").join(rest))
}

impl Engine<'_> {
    /// Where the container has this engine's own socket, each with the source of the mount that puts it there.
    pub fn sockets_in(&self, container: &Value) -> Vec<Bind> {
        let mut found: Vec<Bind> = Vec::new();
        for Bind { source, target } in binds(container) {
            let target = match self.below(&source) {
                _ if self.is_socket(&source) => target,
                Some(_) if is_duals_own(container, &target) => continue,
                Some(below) => {
                    let (socket, directory) = (target.join(below), in_run(&target));
                    let hides_it = |other: Bind| {
                        let other = in_run(&other.target);
                        in_run(&socket).starts_with(&other) && !directory.starts_with(&other)
                    };
                    if mounts(container).any(hides_it) {
                        continue;
                    }
                    socket
                }
                None => continue,
            };
            if found.iter().all(|known| known.target != target) {
                found.push(Bind { source, target });
            }
        }
        found
    }

    pub fn is_socket(&self, source: &Path) -> bool {
        let is_usual = |path: &Path| USUAL.iter().any(|usual| in_run(path) == Path::new(usual));
        match FileId::of(source) {
            _ if is_usual(source) || Some(source) == self.socket => true,
            Some(file) => self.socket.and_then(FileId::of) == Some(file) || is_usual(&real_path(source)),
            // The engine would make a directory there.
            None if source.extension().is_some_and(|ending| ending == "sock") => {
                source.read_link().is_ok_and(|next| is_usual(&next))
                    || (self.other_paths)().iter().any(|it| it == source)
            }
            None => false,
        }
    }

    /// The socket's path within that directory, if it lies there.
    fn below(&self, directory: &Path) -> Option<PathBuf> {
        let (socket, directory) = if self.is_in_machine {
            (IN_MACHINE.into(), in_run(directory))
        } else {
            (real_path(self.socket.unwrap_or(IN_MACHINE.as_ref())), real_path(directory))
        };
        socket.strip_prefix(directory).ok().map(Into::into)
    }
}

/// The mounts of any workspace's guarded socket.
pub fn guarded(container: &Value) -> Vec<Bind> {
    let mut all = binds(container);
    all.retain(|bind| socket_container::volume_of(&bind.source).is_some());
    all
}

/// Mounts the socket at that target in a request, in place of any mount that is there. It goes in `Mounts`, because for
/// `Binds` the engine makes a directory wherever it finds no source.
pub fn mount(body: &mut Value, socket: &Path, target: &Path, is_libpod: bool) {
    let (parent, list, entry) = if is_libpod {
        (body, "mounts", json!({ "type": "bind", "source": socket, "destination": target, "options": ["bind", "ro"] }))
    } else {
        let Some(config) = field_mut(body, "HostConfig") else { return };
        (config, "Mounts", json!({ "Type": "bind", "Source": socket, "Target": target, "ReadOnly": true }))
    };
    for name in ["Binds", list] {
        if let Some(entries) = field_mut(parent, name).and_then(Value::as_array_mut) {
            entries.retain(|entry| read(entry).is_none_or(|known| known.target != target));
        }
    }
    let entries: Value = items(field(parent, list)).cloned().chain([entry]).collect();
    set_field(parent, list, entries);
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn the_socket_is_found_however_it_is_spelled() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().canonicalize().unwrap().join(name);
        std::fs::create_dir(path("run")).unwrap();
        let _sockets = ["run/engine", "other.sock"].map(|name| UnixListener::bind(path(name)).unwrap());
        symlink(path("run/engine"), path("link")).unwrap();
        symlink(path("run"), path("linked")).unwrap();
        let (socket, other_paths) = (path("link"), || vec![path("absent.sock"), path("other.sock")]);
        // Where the container has it with an engine on this machine, and with one in a virtual machine.
        for (binds, expected) in [
            ("/var/run/docker.sock:/s:ro", ["/s", "/s"]),
            ("//run/./docker.sock:/s /var/run/docker.sock.raw:/t", ["/s /t", "/s /t"]),
            ("TOP/link:/s TOP/run/engine:/t TOP/linked/engine:/u", ["/s /t /u", "/s /t /u"]),
            ("TOP/absent.sock:/s", ["/s", "/s"]),
            ("TOP/other.sock:/s TOP/typo.sock:/t docker.sock:/u /var/run/docker.sock", ["", ""]),
            ("TOP/linked:/d TOP:/e", ["/d/engine /e/run/engine", ""]),
            ("/var/run/:/d", ["", "/d/docker.sock"]),
            ("TOP:/e cache:/e/run", ["", ""]),
            ("TOP/run:/var/run /dev/null:/run/engine", ["", ""]),
            ("TOP/run:/d TOP/link:/d/engine", ["/d/engine", "/d/engine"]),
        ] {
            let binds = binds.replace("TOP/", path("").to_str().unwrap()).replace("TOP", path("").to_str().unwrap());
            let body = json!({ "HostConfig": { "Binds": binds.split(' ').collect::<Vec<&str>>() } });
            let found = [false, true].map(|is_in_machine| {
                let all = Engine { socket: Some(&socket), is_in_machine, other_paths: &other_paths }.sockets_in(&body);
                all.iter().map(|bind| bind.target.to_str().unwrap()).collect::<Vec<&str>>().join(" ")
            });
            assert_eq!(found, expected, "{binds}");
        }
    }

    #[test]
    fn the_guarded_socket_takes_the_place_of_any_kind_of_mount() {
        let socket = Path::new("/data/volumes/dual-shop-1-socket/_data/docker.sock");
        let engine = Engine { socket: None, is_in_machine: true, other_paths: &Vec::new };
        for (mut body, is_libpod, count) in [
            (json!({ "HostConfig": { "Binds": ["/run/docker.sock:/s", "/a:/a"], "Mounts": null } }), false, 2),
            (
                json!({ "hostconfig": { "mounts": [{ "type": "bind", "source": "/run/docker.sock", "target": "/s" }] } }),
                false,
                1,
            ),
            (json!({ "HostConfig": { "Binds": ["/var/run:/var/run:ro"] } }), false, 2),
            (json!({ "mounts": [{ "type": "bind", "source": "/run/docker.sock", "destination": "/s" }] }), true, 1),
        ] {
            let target = engine.sockets_in(&body).remove(0).target;
            mount(&mut body, socket, &target, is_libpod);
            assert_eq!(guarded(&body), [Bind { source: socket.into(), target }]);
            assert_eq!((engine.sockets_in(&body), binds(&body).len()), (Vec::new(), count), "{body}");
        }
    }
}
