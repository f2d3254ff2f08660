//! Runs a shell to learn which variables its start-up files set. The variables come back in a file, so nothing that the
//! start-up files print, read or leave running can disturb them.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::common::model::remote_user::ShellProbe;
use crate::common::proto::calls::{PARENT, PREFIX};

const TIMEOUT: Duration = Duration::from_secs(10);

/// `request` is in JSON. So is the answer, which has the shell's variables or the reason that there are none.
pub fn run(request: &str) -> serde_json::Value {
    let probe = || variables(&serde_json::from_str(request)?, PARENT, TIMEOUT);
    serde_json::json!(probe().map_err(|error| error.to_string()))
}

fn variables(probe: &ShellProbe, scratch: &str, timeout: Duration) -> io::Result<Vec<String>> {
    let file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(scratch)?;
    let mut command = Command::new(&probe.shell);
    command.arg(&probe.flags).arg(format!("{} > {}", probe.printer, file.path().display()));
    command.envs(probe.variables.iter().cloned()).process_group(0);
    let mut shell = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let deadline = Instant::now() + timeout;
    while shell.try_wait()?.is_none() {
        if Instant::now() > deadline {
            kill_process_group(Pid::from_child(&shell), Signal::KILL)?;
            shell.wait()?;
            return Err(io::Error::other(format!("its start-up files took over {} seconds", timeout.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    serde_json::from_slice(&std::fs::read(file.path())?)
        .map_err(|_| io::Error::other("it ended before it ran a command"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_profile_does_gives_wrong_variables() {
        for (profile, seconds, expected) in [
            ("echo '[\"A=noise\"]'; echo noise >&2; read -r line", 60, "A=set"),
            ("exec >/dev/null; trap 'echo bye' EXIT; sleep 1 &", 60, "A=set"),
            ("exit 0", 60, "it ended before it ran a command"),
            ("sleep 600", 0, "its start-up files took over 0 seconds"),
        ] {
            let probe = ShellProbe {
                shell: "/bin/sh".into(),
                flags: "-c".into(),
                printer: format!("{profile}\nprintf '[\"A=%s\"]' $A"),
                variables: vec![("A".into(), "set".into())],
            };
            let found = variables(&probe, "/tmp", Duration::from_secs(seconds));
            assert_eq!(found.map_or_else(|error| error.to_string(), |all| all.join(" ")), expected, "{profile}");
        }
    }
}
