//! The site of every pod.

use std::path::Path;

use serde_json::Value;

use super::kubectl::last_words;
use super::manifest::memory_bytes;
use super::phase::{self, Phase};
use super::{KubeError, Kubectl, Kubernetes, WHY_STREAM, commands, locate, remove};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::report::{self, Failure};
use crate::common::model::settings::Settings;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, pods};
use crate::host::target::docker::inventory::Summary;
use crate::host::target::docker::{Exec, ExecRequest};
use crate::host::target::site::{Lookout, Notes, Sighting, Site};
use crate::host::target::{Connection, Result, Subject, Target, memory, running};

/// Each verb that dual uses on pods, and the part of a pod that it is for.
const RIGHTS: [(&str, Option<&str>); 5] =
    [("get", None), ("create", None), ("delete", None), ("get", Some("exec")), ("create", Some("exec"))];

pub struct InCluster;

impl Site for InCluster {
    fn noun(&self) -> &'static str {
        "pod"
    }

    fn has_engine(&self) -> bool {
        false
    }

    fn open<'a>(&self, subject: Subject<'a>) -> Result<Box<dyn Target + 'a>> {
        let wanted = locate(subject.home, subject.root, subject.settings, subject.invocation)?;
        Ok(Box::new(Kubernetes { subject, wanted }))
    }

    fn open_existing<'a>(&self, subject: Subject<'a>) -> Result<Option<Box<dyn Target + 'a>>> {
        let Some(wanted) = pods::of(subject.home, subject.dir)? else { return Ok(None) };
        Ok(Some(Box::new(Kubernetes { subject, wanted })))
    }

    fn runs(&self, record: &Record, invocation: &Invocation) -> Result<bool> {
        Kubectl::for_record(record, invocation)?.runs(&record.id)
    }

    /// With version 2 of control groups, Kubernetes has the kernel kill all of a container's processes together.
    fn limit_that_ended(&self, subject: Subject<'_>) -> Option<u64> {
        let limit = memory_bytes(subject.settings.kubernetes.as_ref()?)?;
        let kubectl = Kubectl::for_record(&subject.dir.record()?, subject.invocation).ok()?;
        let phase = || Ok(kubectl.get()?.as_ref().map(phase::of));
        running::stops_soon(|| Ok(phase()? == Some(Phase::Running))).ok()?;
        let phase: Result<Option<Phase>> = phase();
        matches!(phase, Ok(Some(Phase::Ended(cause))) if cause.starts_with("OOMKilled")).then_some(limit)
    }

    fn connect(&self, record: &Record, _: &WorkspaceDir, invocation: &Invocation) -> Result<Connection> {
        let (socket, stderr) = Kubectl::for_record(record, invocation)?.link(record)?;
        Ok(Connection::through_program(socket, move || last_words(&stderr)))
    }

    fn exec(&self, _: &Record, _: ExecRequest, _: &Invocation) -> Result<Exec> {
        Err(KubeError::OnlyStream.into())
    }

    /// A pod that runs as root has a user for its commands to become.
    fn check_root(&self, record: &Record) -> Result<()> {
        if record.user.is_some() { Ok(()) } else { Err(KubeError::NoRoot.into()) }
    }

    fn exec_as_root(&self, record: &Record, argv: Vec<String>, invocation: &Invocation) -> Result<bool> {
        Ok(self.check_root(record).is_ok() && Kubectl::for_record(record, invocation)?.exec(&argv, &[]).is_ok())
    }

    fn run_as_root(&self, record: &Record, request: ExecRequest, invocation: &Invocation) -> Result<i64> {
        Kubectl::for_record(record, invocation)?.run(request)
    }

    /// A pod gets the names as it is made. One that an earlier release made goes on without them until it is replaced.
    fn set_hosts(&self, _: &Record, _: &[String], _: &str, _: &Invocation) -> Result<bool> {
        Ok(true)
    }

    fn notes(&self) -> Option<&dyn Notes> {
        Some(self)
    }
}

impl Notes for InCluster {
    fn were_used(&self, home: &Home) -> bool {
        pods::were_used(home)
    }

    fn has_container(&self, home: &Home, dir: &WorkspaceDir) -> Result<bool> {
        Ok(pods::of(home, dir)?.is_some())
    }

    fn remove(&self, home: &Home, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Option<String>> {
        Ok(remove(home, dir, invocation)?.map(|pod| pod.to_string()))
    }

    fn look(&self, at: Lookout<'_>) -> Result<Option<Sighting>> {
        let Lookout { home, dir, root, settings, is_trusted, invocation, .. } = at;
        let pod = match pods::of(home, dir)? {
            Some(pod) => pod,
            None if is_trusted && settings.kubernetes.is_some() => locate(home, root, settings, invocation)?,
            None => return Ok(None),
        };
        let kubectl = Kubectl::for_pod(&pod, invocation)?;
        let mut container = kubectl.get()?.as_ref().map(summary);
        let is_running = |record: &Record| container.iter().any(|it| it.id == record.id && it.state == "running");
        let record = dir.record().filter(is_running);
        let commands = record.as_ref().and_then(|record| commands(record, invocation).ok());
        if let (Some(container), Some(record)) = (&mut container, &record) {
            container.memory_bytes = memory::ask(at, record, |argv| kubectl.exec(&argv, &[]).ok());
        }
        Ok(Some(Sighting {
            name: pod.name.clone(),
            container,
            transport: TransportChoice::Stream { supervisor: Vec::new(), why: WHY_STREAM.into() },
            commands: commands.unwrap_or_default(),
            is_synced: true,
            pod: Some(pod),
        }))
    }

    fn describe(&self, home: &Home, root: &Path, settings: &Settings, invocation: &Invocation) -> Result<String> {
        Ok(locate(home, root, settings, invocation)?.to_string())
    }

    fn check_access(&self, subject: Subject<'_>) -> report::Result<String> {
        let pod = locate(subject.home, subject.root, subject.settings, subject.invocation)?;
        let (kubectl, mut lacking) = (Kubectl::for_pod(&pod, subject.invocation)?, Vec::new());
        for (verb, part) in RIGHTS {
            if !kubectl.may(verb, part)? {
                lacking.push(format!("{verb} pods{}", part.map(|part| format!("/{part}")).unwrap_or_default()));
            }
        }
        if lacking.is_empty() {
            return Ok(format!("the pod is {pod}"));
        }
        let message =
            format!("in the namespace {} of {}, you may not {}", pod.namespace, pod.context, lacking.join(", "));
        Err(Failure::new(message)
            .hint("ask for a Role with get, create and delete on pods, and get and create on pods/exec"))
    }
}

/// A pod's state in an engine's words, which `dual status` uses for every container.
fn summary(pod: &Value) -> Summary {
    let state = match phase::of(pod) {
        Phase::Running => "running",
        Phase::Ended(_) => "exited",
        Phase::Starting(_) | Phase::Unschedulable(_) | Phase::NoImage(_) => "created",
    };
    let text = |pointer: &str| pod.pointer(pointer).and_then(Value::as_str).unwrap_or_default().into();
    Summary {
        id: text("/metadata/uid"),
        state: state.into(),
        image: text("/spec/containers/0/image"),
        memory_bytes: None,
    }
}
