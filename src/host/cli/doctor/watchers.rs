//! Checks that a file watcher in the container sees the host's edits, when the engine is in a virtual machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::capture::routed;
use super::{Check, capture};
use crate::common::model::report::quote;
use crate::host::config::TrustedWorkspace;
use crate::host::state::text;
use crate::host::target::docker::Engine;

const NAME: &str = "watchers";
const POLLING: &str =
    "have the watcher poll, as with CHOKIDAR_USEPOLLING = \"1\" or WATCHPACK_POLLING = \"true\" under [env]";

struct Platform {
    colima: Option<Colima>,
    /// Whether the container saw a trial edit. `None` if the trial could not be run.
    saw_edit: Option<bool>,
}

struct Colima {
    /// The `colima.yaml` of the profile that runs the engine.
    file: PathBuf,
    relays_writes: bool,
}

pub fn check(workspace: &TrustedWorkspace, engine: &Engine) -> Option<Check> {
    if engine.facts().ok()?.is_local {
        return None;
    }
    let colima = Colima::behind(engine.address());
    // Colima takes some seconds to notice a new container's mounts.
    let seconds = if colima.as_ref().is_some_and(|colima| colima.relays_writes) { 8 } else { 3 };
    judge(&Platform { colima, saw_edit: try_edit(workspace, seconds) })
}

fn judge(platform: &Platform) -> Option<Check> {
    let unseen = "a watcher in the container does not see edits made on the host";
    Some(match (&platform.colima, platform.saw_edit) {
        (Some(Colima { file, relays_writes: false }), Some(false) | None) => {
            let profile = file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
            let restart = format!("dual allow colima restart --profile {}", quote(&profile));
            Check::warn(
                NAME,
                format!("{unseen}, because Colima's mountInotify is off"),
                format!(
                    "set `mountInotify: true` in {} and run `{restart}`, which stops every container; or {POLLING}",
                    file.display()
                ),
            )
        }
        (_, Some(false)) => Check::warn(NAME, unseen, POLLING),
        (Some(Colima { relays_writes: true, .. }), _) => {
            Check::ok(NAME, "Colima passes on the host's writes, but not that a file was removed or renamed")
        }
        (_, Some(true)) => Check::ok(NAME, "an edit made on the host was seen in the container"),
        (None, None) => return None,
    })
}

impl Colima {
    /// The Colima profile behind an engine's address, if there is one. A profile keeps its settings next to its socket.
    fn behind(address: &str) -> Option<Self> {
        let file = Path::new(address.strip_prefix("unix://")?).canonicalize().ok()?.with_file_name("colima.yaml");
        Some(Self { relays_writes: has_mount_inotify(&text::read(&file).ok()?), file })
    }
}

fn has_mount_inotify(yaml: &str) -> bool {
    let value = yaml.lines().find_map(|line| line.strip_prefix("mountInotify:")?.split('#').next());
    value.is_some_and(|value| ["true", "yes", "on"].iter().any(|word| word.eq_ignore_ascii_case(value.trim())))
}

/// Writes a file in the workspace again and again, while the supervisor's binary watches for it inside.
fn try_edit(workspace: &TrustedWorkspace, seconds: u8) -> Option<bool> {
    let record = workspace.dir.record()?;
    let directory = tempfile::Builder::new().prefix(".dual-doctor-").tempdir_in(&workspace.root).ok()?;
    let mut command = routed(record.transport.supervisor()?);
    command.arg("watch").arg(directory.path()).arg(seconds.to_string());
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| capture(&mut command));
        while !watcher.is_finished() {
            std::fs::write(directory.path().join("edit"), "edit").ok()?;
            std::thread::sleep(Duration::from_millis(100));
        }
        watcher.join().ok()??.stdout.trim().parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_decides_and_colimas_settings_explain() {
        for (relays_writes, saw_edit, expected) in [
            (None, None, None),
            (None, Some(true), Some(("was seen", ""))),
            (None, Some(false), Some(("does not see", "have the watcher poll"))),
            (Some(false), None, Some(("mountInotify is off", "colima restart --profile work"))),
            (Some(false), Some(false), Some(("mountInotify is off", "/Users/a/.colima/work/colima.yaml"))),
            (Some(false), Some(true), Some(("was seen", ""))),
            (Some(true), None, Some(("not that a file was removed", ""))),
            (Some(true), Some(true), Some(("not that a file was removed", ""))),
            (Some(true), Some(false), Some(("does not see", "have the watcher poll"))),
        ] {
            let file = "/Users/a/.colima/work/colima.yaml".into();
            let colima = relays_writes.map(|relays_writes| Colima { file, relays_writes });
            let check = judge(&Platform { colima, saw_edit });
            assert_eq!(check.is_some(), expected.is_some());
            if let Some((check, (detail, fix))) = check.zip(expected) {
                assert!(check.detail.contains(detail), "{}", check.detail);
                assert_eq!(check.fix.map(|given| given.contains(fix)), (!fix.is_empty()).then_some(true), "{detail}");
            }
        }
    }

    #[test]
    fn mount_inotify_is_off_unless_it_is_set() {
        for (yaml, expected) in [
            ("cpu: 2\nmountInotify: true\n", true),
            ("mountInotify:   True # for vite", true),
            ("mountInotify: false # true", false),
            ("# mountInotify: true", false),
            ("env:\n  mountInotify: true", false),
            ("", false),
        ] {
            assert_eq!(has_mount_inotify(yaml), expected, "{yaml}");
        }
    }
}
