//! Opens a URL in the host's browser.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Failure, Result};
use crate::common::sys::process;
use crate::host::state::{programs, user_home};

/// An opener that still runs after this long is taken to be the browser itself.
const OPENER_TIMEOUT: Duration = Duration::from_secs(2);

pub fn open(url: &str, invocation: &Invocation) -> Result<()> {
    let next = format!("open {url} yourself, or set BROWSER");
    let mut argv = opener(invocation).ok_or_else(|| Failure::new("found no browser").hint(&next))?;
    if argv.iter().all(|word| !word.contains("%s")) {
        argv.push("%s".into());
    }
    let mut command = Command::new(&argv[0]);
    // A browser that started in a workspace would count as that workspace's caller, on every port.
    command
        .args(argv[1..].iter().map(|word| word.replace("%s", url)))
        .current_dir(user_home()?)
        .env("PWD", user_home()?);
    process::in_own_session(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
    let mut child = command.spawn().context(format!("run {}", argv[0])).map_err(|failure| failure.hint(&next))?;
    let deadline = Instant::now() + OPENER_TIMEOUT;
    while Instant::now() < deadline {
        match child.try_wait() {
            Ok(Some(status)) if !status.success() => {
                return Err(Failure::new(format!("{} failed ({status})", argv[0])).hint(next));
            }
            Ok(None) => std::thread::sleep(Duration::from_millis(10)),
            _ => break,
        }
    }
    Ok(())
}

/// The command that opens a URL. `$BROWSER` is a list of commands separated by colons, and each may have arguments.
fn opener(invocation: &Invocation) -> Option<Vec<String>> {
    let system = if cfg!(not(linux)) { "open" } else { "xdg-open" };
    invocation.text_variable("BROWSER").unwrap_or_default().split(':').chain([system]).find_map(|entry| {
        let mut argv = if Path::new(entry).is_file() { vec![entry.into()] } else { shlex::split(entry)? };
        let name: OsString = argv.first()?.into();
        let program = if argv[0].contains('/') {
            Path::new(&name).canonicalize().ok()
        } else {
            programs::real(&name, invocation).next()
        }?;
        argv[0] = program.to_str()?.into();
        Some(argv)
    })
}
