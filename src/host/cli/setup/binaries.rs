//! Installs dual's binary, and the supervisors that came with it.

use std::path::{Path, PathBuf};

use crate::common::model::report::{self, Context, Failure, Result};
use crate::host::state::{Home, files, programs};
use crate::host::target::bundle::{Bundle, FOREIGN_PREFIX};

const ARCHITECTURES: [&str; 2] = ["aarch64", "x86_64"];

/// An identical file is left untouched, because rewriting it would make running containers take it for a new build.
pub fn install(home: &Home) -> Result<()> {
    let own = programs::own_binary();
    let binary = read(&own)?;
    let is_another_build = !has_bytes(&home.binary(), &binary);
    // Another build's supervisor may speak another protocol.
    if is_another_build {
        supervisors_in(&home.libexec()).try_for_each(|stale| files::remove(&stale))?;
    }
    let resolved = own.canonicalize().unwrap_or_default();
    for supervisor in supervisors_in(resolved.parent().unwrap_or(&resolved)) {
        let (target, bytes) = (home.libexec().join(supervisor.file_name().unwrap_or_default()), read(&supervisor)?);
        if !has_bytes(&target, &bytes) {
            files::write(&target, &bytes, 0o755)?;
        }
    }
    if is_another_build {
        files::write(&home.binary(), &binary, 0o755)?;
    }
    Ok(())
}

/// Says which supervisors this installation lacks, and how to get them.
pub fn report_missing(home: &Home) {
    let missing: Vec<&str> = ARCHITECTURES.into_iter().filter(|it| Bundle::for_engine(home, it).is_err()).collect();
    // `cargo install` keeps the source that it built.
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("install.sh");
    if let Some(failure) = describe(&missing, std::env::consts::ARCH, script.is_file().then_some(&script)) {
        failure.print();
    }
}

fn describe(missing: &[&str], own_architecture: &str, script: Option<&Path>) -> Option<Failure> {
    let (loss, flag) = match missing {
        [] => return None,
        _ if missing.contains(&own_architecture) => ("so routed commands will have no ports, signals or docker", ""),
        _ => ("which matters only for an engine or a pod with that processor", " --all-cpus"),
    };
    let command = match script {
        Some(script) => format!("`sh {}{flag}`", report::quote(&script.to_string_lossy())),
        None => format!("`./install.sh{flag}` in a clone of dual"),
    };
    let message = format!("this build has no supervisor for Linux on {}, {loss}", missing.join(" or "));
    Some(Failure::new(message).hint(format!("to add that, run {command}, or install from a release archive")))
}

fn supervisors_in(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    files::entries(directory).into_iter().filter(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(FOREIGN_PREFIX) && !name.contains('.') && file.is_file()
    })
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).context(format_args!("read {}", file.display()))
}

fn has_bytes(file: &Path, bytes: &[u8]) -> bool {
    std::fs::read(file).is_ok_and(|found| found == bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_supervisor_is_named_with_what_is_lost_and_the_way_on() {
        let script = Some(Path::new("/my code/install.sh"));
        assert!(describe(&[], "aarch64", script).is_none());
        for (missing, script, message, hint) in [
            (&ARCHITECTURES[..], script, "aarch64 or x86_64, so routed commands", "`sh '/my code/install.sh'`"),
            (&["aarch64"], None, "no ports, signals or docker", "`./install.sh` in a clone"),
            (&["x86_64"], None, "x86_64, which matters only", "`./install.sh --all-cpus` in a clone"),
        ] {
            let said = describe(missing, "aarch64", script).unwrap();
            assert!(said.message.contains(message) && said.hint.as_ref().unwrap().contains(hint), "{said:?}");
        }
    }
}
