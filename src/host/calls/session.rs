//! The host's session for one call, from the greeting until the caller disconnects. The connection is this process's
//! stdin.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::admission::{Service, admit};
use super::{SERVICE_ROLE, credentials, environment};
use crate::common::command::runner::{self, Job};
use crate::common::model::backend::Backend;
use crate::common::model::environment::Environment;
use crate::common::model::invocation::{Invocation, assignment};
use crate::common::model::logs::{self, OrLog};
use crate::common::model::record::Record;
use crate::common::model::report::{self, Context, FAILED, REFUSED, Result};
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::calls::Directory;
use crate::common::proto::link::HEAD_TIMEOUT;
use crate::common::proto::{Command, Framed, Greeting, Outcome, Refusal, Relay, SessionRequest, ToCaller, ToRunner};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::process::{self, Forker};
use crate::common::sys::signals::SignalPipe;
use crate::host::config::grants;
use crate::host::policy::secrets;
use crate::host::run::calls::engine_address;
use crate::host::run::sync::Synced;
use crate::host::state::audit::{self, AuditEntry};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, programs};

/// An argument after the workspace's id. It turns off the logging of a refusal, because too many were logged recently.
pub const UNLOGGED: &str = "unlogged";

struct Session<'a> {
    home: Home,
    dir: WorkspaceDir,
    record: Record,
    invocation: &'a Invocation,
}

/// Ends with `REFUSED` if the call was not offered.
pub fn main(invocation: &Invocation) -> Result<i32> {
    process::set_name("dual");
    let (home, dir, record) = super::workspace(invocation)?;
    logs::to_file(dir.log("broker"));
    Session { home, dir, record, invocation }
        .serve()
        .context("serve a call")
        .inspect_err(|failure| log::warn!("{failure}"))
}

impl Session<'_> {
    fn serve(&self) -> io::Result<i32> {
        let mut relay = Relay::new(Framed::new(Inherited::STDIN.as_fd().try_clone_to_owned()?, false)?);
        let (signal_pipe, _ignored) = (SignalPipe::new([libc::SIGCHLD])?, runner::ignore_terminal_signals());
        relay.send(&Greeting::CURRENT);
        let Ok(SessionRequest::Run(command)) = relay.receive(HEAD_TIMEOUT) else {
            self.log_refusal(vec!["an unreadable call".into()], "not offered to a container");
            return Ok(REFUSED);
        };
        relay.widen_when_busy();
        let argv: Vec<OsString> = command.argv.iter().cloned().map(OsString::from_vec).collect();
        let grants = grants::of_container(&self.home, &self.record, self.invocation);
        let admitted = admit(&argv, &grants, credentials::has_docker_config(&self.record.spec));
        let mut synced: Option<Synced> = None;
        let started = admitted.map_err(|why| self.refuse(&argv, why)).and_then(|service| {
            // The files are synced before and after, so that the program and its caller each see what the other has
            // written.
            if service != Service::Credentials {
                synced =
                    Synced::for_call(&self.dir, &self.record).map_err(|error| Refusal::Failed(error.to_string()))?;
            }
            let command = self.on_the_host(*command, service, &argv)?;
            Job::start(command, &mut relay, Some(&programs::own_binary()), None, &Forker::new()?)
        });
        match started {
            Ok(job) => {
                relay.send(&ToCaller::Started);
                let (outcome, survivors) = job
                    .watch(&mut relay, &signal_pipe, |relay, others, timeout| relay.wait(&others, timeout).map(drop))?;
                runner::end_streams(&mut relay);
                let is_in_step = synced.take().is_none_or(|synced| synced.end().or_log("sync after a call").is_some());
                relay.send(&ToCaller::Ended(if is_in_step { outcome } else { Outcome::Code(FAILED as u8) }));
                if let Some(survivors) = survivors {
                    survivors.watch(&mut relay, |relay, others, timeout| relay.wait(&others, timeout).map(drop))?;
                }
            }
            Err(refusal) => relay.send(&ToCaller::NotStarted(refusal)),
        }
        // Processes that the command left running may still use its streams, so the session waits for the caller to
        // disconnect.
        while relay.message::<ToRunner>()?.is_some() || !relay.framed.is_closed() && relay.wait(&[], None).is_ok() {}
        Ok(if admitted.is_ok() { 0 } else { REFUSED })
    }

    fn refuse(&self, argv: &[OsString], why: &str) -> Refusal {
        self.log_refusal(argv.into(), why);
        let shown = report::command_line(&secrets::mask(&argv[..argv.len().min(8)]));
        Refusal::NotRunnable(format!("the host refuses `{shown:.200}`: {why}"))
    }

    fn log_refusal(&self, argv: Vec<OsString>, why: &str) {
        if self.invocation.argv.get(3).is_none_or(|word| word != UNLOGGED) {
            let argv = if argv.is_empty() { vec![OsString::new()] } else { argv };
            let call =
                Invocation { argv, directory: Some(self.record.spec.workspace.clone()), ..Invocation::default() };
            audit::append(&self.home, &AuditEntry::new("block", &call, None, why.into(), "broker"))
                .or_log("write the audit log");
        }
    }

    /// The command as the host runs it. The caller gives the arguments, the directory and the streams, and all else is
    /// the host's.
    fn on_the_host(
        &self,
        command: Command,
        service: Service,
        argv: &[OsString],
    ) -> std::result::Result<Command, Refusal> {
        let (spec, inside) = (&self.record.spec, Path::new(OsStr::from_bytes(&command.directory)));
        let variable = |entry: &Vec<u8>| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), translate(OsStr::from_bytes(&value[1..]), spec)))
        };
        let callers = Environment(command.environment.iter().filter_map(variable).collect());
        let mut environment = environment::of_host(&callers, &spec.workspace, &self.home, self.invocation);
        if service == Service::Docker {
            let socket = engine_address(&Directory::of(self.dir.hash()), &self.record);
            environment = environment::for_docker(&callers, &environment, &socket);
        }
        // These say which of the caller's streams is Node's channel to its parent.
        for name in ["NODE_CHANNEL_FD", "NODE_CHANNEL_SERIALIZATION_MODE"] {
            if let Some(value) = callers.get(name) {
                environment.set(name, value);
            }
        }
        let is_plain = inside.components().all(|part| part != std::path::Component::ParentDir);
        let directory: PathBuf = match (service, spec.outside(inside).filter(|path| is_plain && path.is_dir())) {
            // These run outside the workspace, so that a program which a helper or a browser starts is not routed.
            (Service::Open | Service::Credentials | Service::Login, _) => "/".into(),
            (_, Some(directory)) => directory,
            (Service::Docker, None) => {
                self.dir.empty_directory().map_err(|error| Refusal::Failed(error.to_string()))?
            }
            (Service::Program, None) => return Err(Refusal::Directory),
        };
        environment.set("PWD", environment::logical_directory(&callers, &directory));
        let role = ["dual", SERVICE_ROLE, &self.dir.id, service.name()].map(OsString::from);
        Ok(Command {
            argv: role
                .into_iter()
                .chain(argv.iter().map(|word| translate(word, spec)))
                .map(OsString::into_vec)
                .collect(),
            environment: environment.0.iter().map(|(name, value)| assignment(name, value).into_vec()).collect(),
            directory: directory.into_os_string().into_vec(),
            limits: command.limits,
            signals: command.signals,
            descriptors: command.descriptors,
            terminal: command.terminal,
            ..Command::default()
        })
    }
}

/// An attached container has the workspace at another path. A word that starts with that path, also
/// after a flag's `=`, is given as the host has it.
fn translate(word: &OsStr, spec: &ContainerSpec) -> OsString {
    if spec.backend != Backend::Attached {
        return word.into();
    }
    let moved = || {
        let text = word.to_str()?;
        let root = spec.inside(&spec.workspace)?;
        let (flag, path) = text.split_at(if text.starts_with("--") { text.find('=')? + 1 } else { 0 });
        let rest = path.strip_prefix(root.to_str()?).filter(|rest| rest.is_empty() || rest.starts_with(['/', ':']))?;
        Some(format!("{flag}{}{rest}", spec.workspace.display()).into())
    };
    moved().unwrap_or_else(|| word.into())
}
