//! What kind of process a service runs by itself. No I/O happens here.

use crate::host::compose::Service;
use crate::host::target::docker::image::ImageDetails;

/// A service's entrypoint and command, each as one line.
pub struct Process {
    entrypoint: String,
    command: String,
}

impl Process {
    pub fn of(service: Service<'_>, image: &ImageDetails) -> Self {
        let entrypoint = if service.has("entrypoint") { service.list("entrypoint") } else { image.entrypoint.clone() };
        // A service with an entrypoint of its own does not get the image's command.
        let has_own_command = service.has("command") || service.has("entrypoint");
        let command = if has_own_command { service.list("command") } else { image.command.clone() };
        Self { entrypoint: entrypoint.join(" "), command: command.join(" ") }
    }

    /// Whether it is an init system. s6 and systemd work only as PID 1.
    pub fn is_an_init(&self) -> bool {
        let program = self.entrypoint.split_whitespace().chain(self.command.split_whitespace()).next();
        let name = program.unwrap_or_default().rsplit('/').next().unwrap_or_default();
        matches!(name, "init" | "systemd" | "tini" | "dumb-init" | "s6-svscan")
    }

    /// Whether it does nothing but keep its container running.
    pub fn only_waits(&self) -> bool {
        let command = self.command.replace(['"', '\''], "");
        let mut words: &[&str] = &command.split_whitespace().collect::<Vec<&str>>();
        if let [shell, "-c", rest @ ..] = words
            && shell.ends_with("sh")
        {
            words = rest;
        }
        let waits = matches!(
            words,
            ["sleep" | "/bin/sleep", _]
                | ["tail", "-f" | "-F", "/dev/null"]
                | ["while", "sleep", _, "do", ":;", "done"]
                | ["while", "true;" | ":;", "do", "sleep", _, "done"]
        );
        waits && self.entrypoint.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_only_waits_is_told_from_one_that_works() {
        for (entrypoint, command, expected) in [
            ("", "sleep infinity", true),
            ("", "/bin/sh -c \"while sleep 1000; do :; done\"", true),
            ("", "tail -f /dev/null", true),
            ("/start.sh", "sleep infinity", false),
            ("", "sh -c migrate; sleep infinity", false),
            ("", "npm start", false),
            ("", "", false),
        ] {
            let process = Process { entrypoint: entrypoint.into(), command: command.into() };
            assert_eq!(process.only_waits(), expected, "{entrypoint} {command}");
        }
    }
}
