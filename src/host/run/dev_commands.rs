//! devcontainer.json's life-cycle commands, as command lines. No I/O happens here.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::common::model::dev_container::Stage;
use crate::common::model::report::quote;
use crate::common::model::settings::shell_command;
use crate::common::model::spec::ContainerSpec;

/// A shell starts its background jobs with Ctrl-C ignored, so this trap ends them through their process group.
const END_JOBS_WHEN_INTERRUPTED: &str = "trap 'trap \"\" TERM; kill -s TERM 0; trap - INT; kill -s INT $$' INT\n";
const TICKS_A_SECOND: u64 = 20;

/// One command line that fails if any of the stage's does, once all have ended.
pub fn together(stage: &Stage) -> Vec<String> {
    if let [(_, argv)] = &stage.commands[..] {
        return argv.clone();
    }
    let mut script = format!("{END_JOBS_WHEN_INTERRUPTED}code=0\n");
    for (index, (_, argv)) in stage.commands.iter().enumerate() {
        script += &format!("{} & job{index}=$!\n", line(argv));
    }
    for (index, (name, _)) in stage.commands.iter().enumerate() {
        let said =
            quote(&format!("dual: `{}` of {} failed", crate::common::model::report::printable(name), stage.hook.key()));
        script += &format!("wait $job{index} || {{ code=$?; printf '%s\\n' {said} >&2; }}\n");
    }
    shell_command(&(script + "exit $code"))
}

/// For commands that may start a server, or be one. They write to `log` and not to the caller's stderr, which
/// they would hold open. If they have not ended in time, they are left to run and `notice` is shown.
pub fn in_background(commands: &[Vec<String>], log: &Path, timeout: Option<Duration>, notice: &str) -> Vec<String> {
    let (log, notice) = (quote(&log.to_string_lossy()), quote(notice));
    let all: Vec<String> = commands.iter().map(|argv| line(argv)).collect();
    let is_late =
        timeout.map_or("false".into(), |timeout| format!("[ $ticks -ge {} ]", timeout.as_secs() * TICKS_A_SECOND));
    shell_command(&format!(
        "{END_JOBS_WHEN_INTERRUPTED}: > {log}; ({}) >> {log} 2>&1 & job=$! ticks=0
while kill -0 $job 2>/dev/null; do
    if {is_late}; then cat {log}; printf '%s\\n' {notice}; exit 0; fi
    sleep {}; ticks=$((ticks + 1))
done
wait $job; code=$?; cat {log}; exit $code",
        all.join(" && "),
        1.0 / TICKS_A_SECOND as f64,
    ))
}

/// Where `workspaceFolder` is in the workspace, commands run at its host path, as later ones will: tools
/// write their directory into what they make. Returns the directory to start in, and the command line.
pub fn in_folder(argv: Vec<String>, folder: &Path, spec: &ContainerSpec) -> (PathBuf, Vec<String>) {
    match spec.in_workspace(folder).filter(|directory| directory.is_dir()) {
        Some(directory) => (directory, argv),
        None => {
            let enter = shell_command("cd \"$0\" && exec \"$@\"").into_iter().chain([folder.display().to_string()]);
            (spec.workspace.clone(), enter.chain(argv).collect())
        }
    }
}

fn line(argv: &[String]) -> String {
    argv.iter().map(|word| quote(word)).collect::<Vec<String>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::common::model::dev_container::Hook;

    #[test]
    fn names_and_arguments_stay_text_and_a_failure_is_named() {
        let commands = vec![
            ("'; echo $(no)".into(), shell_command("exit 3")),
            ("b".into(), vec!["printf".into(), "%s".into(), "$HOME 'x' ;".into()]),
        ];
        let argv = together(&Stage { hook: Hook::PostCreate, commands });
        let output = Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"$HOME 'x' ;"[..]));
        assert_eq!(output.stderr, b"dual: `'; echo $(no)` of postCreateCommand failed\n");
    }
}
