//! The user's own kubectl, which knows their logins. Each call is about one pod.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::KubeError;
use super::manifest::CONTAINER;
use super::phase::{self, Phase};
use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::remote::Pod;
use crate::common::sys::signals::Override;
use crate::common::sys::{descriptors, process};
use crate::host::engine::without_wrapping;
use crate::host::state::programs;
use crate::host::target::docker::{END_WITH_INPUT, ExecRequest};
use crate::host::target::{Result, TargetError};

/// dual ends kubectl after this long. kubectl itself would try a silent address five times.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Long enough to send the supervisor through an exec.
const EXEC_TIMEOUT: Duration = Duration::from_secs(300);
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
/// Reads the variables from the input, because an exec's arguments show in `ps` and in the cluster's audit log.
const RUN_FIRST_LINE: &str = "newline='\n'; IFS= read -r line && eval \"$line\" && exec \"$@\"";

pub struct Kubectl {
    program: PathBuf,
    pub pod: Pod,
}

impl Kubectl {
    pub fn for_pod(pod: &Pod, invocation: &Invocation) -> Result<Self> {
        Ok(Self { program: program(invocation)?, pod: pod.clone() })
    }

    pub fn for_record(record: &Record, invocation: &Invocation) -> Result<Self> {
        let Backend::Pod(pod) = &record.spec.backend else { unreachable!("only a pod's record leads to this site") };
        Self::for_pod(pod, invocation)
    }

    /// Completes a pod's address from the kubeconfig's defaults. No cluster is asked.
    pub fn locate(
        name: String,
        context: Option<&str>,
        namespace: Option<&str>,
        invocation: &Invocation,
    ) -> Result<Pod> {
        let mut view = outside(program(invocation)?);
        view.args(["config", "view", "--minify", "--output=json"]).args(context.map(|it| format!("--context={it}")));
        let config = json(&capture(view, &[], REQUEST_TIMEOUT)?.map_err(KubeError::NoContext)?)?;
        let text = |pointer: &str| config.pointer(pointer).and_then(Value::as_str);
        Ok(Pod {
            name,
            namespace: namespace.or(text("/contexts/0/context/namespace")).unwrap_or("default").into(),
            context: text("/contexts/0/name").unwrap_or_default().into(),
            cluster: text("/clusters/0/cluster/server").unwrap_or_default().into(),
        })
    }

    /// `None` if there is no such pod.
    pub fn get(&self) -> Result<Option<Value>> {
        let said =
            self.call("get pods", &["get", "pod", &self.pod.name, "--ignore-not-found", "--output=json"], &[])?;
        (!said.is_empty()).then(|| json(&said)).transpose()
    }

    pub fn runs(&self, id: &str) -> Result<bool> {
        Ok(self.get()?.is_some_and(|pod| pod["metadata"]["uid"] == id && phase::of(&pod) == Phase::Running))
    }

    pub fn create(&self, manifest: &Value) -> Result<Value> {
        let arguments = ["create", "--filename=-", "--validate=false", "--output=json"];
        json(&self.call("create pods", &arguments, manifest.to_string().as_bytes())?)
    }

    /// Deletes the pod, and says whether there was one. It polls until the name is free, because kubectl's own wait needs
    /// more rights.
    pub fn delete(&self) -> Result<bool> {
        let arguments = ["delete", "pod", &self.pod.name, "--ignore-not-found", "--wait=false", "--output=name"];
        let (was_there, deadline) =
            (!self.call("delete pods", &arguments, &[])?.is_empty(), Instant::now() + DELETE_TIMEOUT);
        while was_there && self.get()?.is_some() {
            if Instant::now() > deadline {
                let cause = "it is still terminating, as it does when its node is down".into();
                return Err(KubeError::Failed { action: "delete the pod", cause }.into());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(was_there)
    }

    /// Whether the user may do that in the namespace.
    pub fn may(&self, verb: &str, subresource: Option<&str>) -> Result<bool> {
        let mut command = self.command();
        command
            .args(["auth", "can-i", "--quiet", verb, "pods"])
            .args(subresource.map(|it| format!("--subresource={it}")));
        match capture(command, &[], REQUEST_TIMEOUT)? {
            Err(cause) if !cause.is_empty() => Err(self.failure("ask for your rights", cause)),
            answer => Ok(answer.is_ok()),
        }
    }

    /// Runs a command to its end, as the pod's own user, and returns its output.
    pub fn exec(&self, argv: &[impl AsRef<str>], input: &[u8]) -> Result<Vec<u8>> {
        let command = self.exec_command(argv, !input.is_empty());
        capture(command, input, EXEC_TIMEOUT)?.map_err(|cause| self.failure("exec in pods", cause))
    }

    /// As `exec`, but with no time limit, and with all of the output on stderr. Returns its exit code.
    pub fn run(&self, request: ExecRequest) -> Result<i64> {
        let shells = ["/bin/sh", "-c", RUN_FIRST_LINE, "sh", "/bin/sh", "-c", END_WITH_INPUT, "sh"];
        let argv: Vec<&str> = shells.into_iter().chain(request.argv.iter().map(String::as_str)).collect();
        let line = first_line(request.directory.as_deref().unwrap_or("/"), &request.environment);
        let (mut command, _waitable) = (self.exec_command(&argv, true), Override::reset(libc::SIGCHLD));
        let ran = command.stdin(Stdio::piped()).stdout(io::stderr()).spawn().and_then(|mut child| {
            let (mut open_until_the_end, _survivable) = (child.stdin.take(), Override::ignore(libc::SIGPIPE));
            // If kubectl has ended, its code says so.
            let _ = open_until_the_end.as_mut().map(|input| input.write_all(line.as_bytes()));
            child.wait()
        });
        Ok(ran.map_err(TargetError::io("run kubectl"))?.code().unwrap_or(1).into())
    }

    /// A socket that leads to a new supervisor, and the file that has kubectl's stderr.
    pub fn link(&self, record: &Record) -> Result<(OwnedFd, File)> {
        let supervisor = record.transport.supervisor().unwrap_or_default();
        let as_user = record.user.iter().flat_map(|user| [supervisor, &["as".into(), user.clone()]].concat());
        let argv: Vec<String> = as_user.chain(supervisor.iter().cloned()).chain(["link".into()]).collect();
        let start = || {
            let ((ours, theirs), stderr) = (UnixStream::pair()?, tempfile::tempfile()?);
            [&ours, &theirs].into_iter().for_each(|socket| descriptors::widen_socket(socket.as_fd()));
            let mut command = self.exec_command(&argv, true);
            command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(stderr.try_clone()?);
            process::in_own_session(&mut command);
            // kubectl ends when our end of the socket closes.
            drop(command.spawn()?);
            Ok((ours.into(), stderr))
        };
        start().map_err(TargetError::io("run kubectl"))
    }

    fn exec_command(&self, argv: &[impl AsRef<str>], has_input: bool) -> Command {
        let mut command = self.command();
        command.args(["exec", &self.pod.name, "--container", CONTAINER]).args(has_input.then_some("--stdin"));
        command.arg("--").args(argv.iter().map(AsRef::as_ref));
        command
    }

    fn call(&self, action: &'static str, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = self.command();
        command.args(arguments);
        capture(command, input, REQUEST_TIMEOUT)?.map_err(|cause| self.failure(action, cause))
    }

    fn command(&self) -> Command {
        let mut command = outside(self.program.clone());
        command.arg(format!("--context={}", self.pod.context)).arg(format!("--namespace={}", self.pod.namespace));
        command
    }

    fn failure(&self, action: &'static str, cause: String) -> TargetError {
        KubeError::of(action, cause, &self.pod.cluster, &self.pod.namespace).into()
    }
}

/// The line that `RUN_FIRST_LINE` reads. Names such as `a.b` are left out, because a shell cannot set them.
fn first_line(directory: &str, environment: &[String]) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''").replace('\n', r#"'"$newline"'"#));
    let is_shells = |entry: &&String| {
        let name = entry.split('=').next().unwrap_or_default();
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let entries: String = environment.iter().filter(is_shells).map(|entry| format!(" {}", quote(entry))).collect();
    format!("cd {} && export PWD{entries}\n", quote(directory))
}

fn program(invocation: &Invocation) -> Result<PathBuf> {
    Ok(programs::real("kubectl".as_ref(), invocation).next().ok_or(KubeError::NoKubectl)?)
}

/// A command that starts outside the workspace, so that a login's helper is not routed back into the pod.
fn outside(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env_remove("PWD");
    command
}

/// Runs kubectl, and returns its output or its error message. The streams are files, so that nothing waits on a pipe.
fn capture(mut command: Command, input: &[u8], timeout: Duration) -> Result<std::result::Result<Vec<u8>, String>> {
    let _waitable = Override::reset(libc::SIGCHLD);
    let mut run = || {
        let (mut stdin, mut stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        let mut child = command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        let deadline = Instant::now() + timeout;
        while child.try_wait()?.is_none() {
            if Instant::now() > deadline {
                child.kill().and_then(|()| child.wait())?;
                return Ok(Err(format!("Unable to connect within {} seconds", timeout.as_secs())));
            }
            std::thread::sleep(Duration::from_millis(3));
        }
        let mut output = Vec::new();
        stdout.rewind().and_then(|()| io::Read::read_to_end(&mut stdout, &mut output))?;
        Ok(if child.wait()?.success() { Ok(output) } else { Err(last_words(&stderr)) })
    };
    run().map_err(TargetError::io("run kubectl"))
}

/// The line of kubectl's stderr that gives the cause, without its log lines and its closing summary.
pub fn last_words(mut stderr: &File) -> String {
    let mut bytes = Vec::new();
    let _ = stderr.rewind().and_then(|()| io::Read::read_to_end(&mut stderr, &mut bytes));
    let said = String::from_utf8_lossy(&bytes);
    let is_cause = |line: &&str| !line.trim().is_empty() && !line.starts_with("command terminated with exit code");
    let line = said.lines().rfind(is_cause).or(said.lines().next()).unwrap_or_default();
    without_wrapping(&line.trim_start_matches("error: ").replace("error when creating \"STDIN\": ", ""))
}

fn json(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes).map_err(io::Error::from).map_err(TargetError::io("read kubectl's answer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_carries_any_value_and_no_more_is_read() {
        let value = "it's\n$(exit) \\ \"a\"\n";
        let line = first_line("/usr", &[format!("A={value}"), "a.b=c".into(), "1=c".into(), "newline=x".into()]);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", RUN_FIRST_LINE, "sh", "/bin/sh", "-c", r#"printf %s "$PWD $A"; /bin/cat"#]);
        let said = capture(shell, format!("{line}rest").as_bytes(), REQUEST_TIMEOUT).unwrap().unwrap();
        assert_eq!(String::from_utf8(said).unwrap(), format!("/usr {value}rest"));
    }
}
