//! A pod for the workspace. Kubernetes does the scheduling, and the link is a `kubectl exec` that is kept open.

mod error;
mod kubectl;
mod manifest;
mod phase;
mod site;

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use self::error::KubeError;
use self::kubectl::Kubectl;
use self::manifest::{Manifest, SPEC_ANNOTATION};
use self::phase::Phase;
pub use self::site::InCluster;
use super::account::Account;
use super::bundle::{Bundle, build_id};
use super::docker::inventory::commands_among;
use super::docker::{self, Archive};
use super::{Container, Image, Result, State, Subject, Target, TargetError, copy};
use crate::common::model::backend::{Backend, Files};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::remote::{Layout, Pod};
use crate::common::model::report;
use crate::common::model::settings::{Settings, Source};
use crate::common::model::spec::ContainerSpec;
use crate::host::engine::without_wrapping;
use crate::host::state::identity::Identity;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names, pods};

const WHY_STREAM: &str = "the workspace is in a pod";
/// Long enough for the node to pull a large image.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a pod may be unschedulable. The scheduler may be making room, or the previous pod may still take it up.
const SCHEDULE_TIMEOUT: Duration = Duration::from_secs(3);
const QUIET_WAIT: Duration = Duration::from_secs(10);
/// The runtime sets these variables for each exec, so they are not the image's.
const EXEC_VARIABLES: [&str; 5] = ["HOME=", "HOSTNAME=", "PWD=", "SHLVL=", "_="];

struct Kubernetes<'a> {
    subject: Subject<'a>,
    /// Where a new pod would be.
    wanted: Pod,
}

/// Where the workspace's pod would be made. Asks no cluster.
fn locate(home: &Home, root: &Path, settings: &Settings, invocation: &Invocation) -> Result<Pod> {
    let settings = settings.kubernetes.clone().unwrap_or_default();
    let dir = Identity::of(home, root)?.dir(home);
    let last = pods::of(home, &dir)?;
    let context = settings.context.as_deref().or(last.as_ref().map(|last| last.context.as_str()));
    let last = last.as_ref().filter(|last| Some(last.context.as_str()) == context);
    let namespace = settings.namespace.as_deref().or(last.map(|last| last.namespace.as_str()));
    Kubectl::locate(pods::name(home, &dir)?, context, namespace, invocation)
}

/// Deletes the workspace's pod, and returns it if it had one.
fn remove(home: &Home, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Option<Pod>> {
    let Some(pod) = pods::of(home, dir)? else { return Ok(None) };
    let was_there = Kubectl::for_pod(&pod, invocation)?.delete()?;
    pods::forget(home, dir)?;
    Ok(was_there.then_some(pod))
}

/// The commands in a running pod, without their children.
fn commands(record: &Record, invocation: &Invocation) -> Result<Vec<String>> {
    let Some(supervisor) = record.transport.supervisor() else { return Ok(Vec::new()) };
    let listed = Kubectl::for_record(record, invocation)?.exec(&[supervisor, &["processes".into()]].concat(), &[])?;
    let mut lines: Vec<String> = serde_json::from_slice(&listed).unwrap_or_default();
    lines.retain(|line| !line.starts_with("1 "));
    Ok(commands_among(&lines, false))
}

impl Kubernetes<'_> {
    /// A kubectl for the pod that the workspace has, or else for the one that it would get.
    fn kubectl(&self) -> Result<Kubectl> {
        let Subject { home, dir, invocation, .. } = self.subject;
        Kubectl::for_pod(&pods::of(home, dir)?.unwrap_or_else(|| self.wanted.clone()), invocation)
    }

    fn image(&self) -> &str {
        if let Source::Image(name) = &self.subject.settings.source { name } else { "" }
    }

    /// Puts the supervisor in the pod. Returns the command that runs it, and the image's variables.
    fn upload(&self, kubectl: &Kubectl) -> Result<(Vec<String>, Vec<String>)> {
        let not_placed = |error: TargetError| match error {
            TargetError::Kubernetes(KubeError::Failed { cause, .. }) => KubeError::NotPlaced(cause).into(),
            other => other,
        };
        let machine = kubectl.exec(&["uname", "-m"], &[]).map_err(not_placed)?;
        let bundle = Bundle::for_engine(self.subject.home, String::from_utf8_lossy(&machine).trim());
        let (bundle, mut archive) = (bundle.map_err(TargetError::NoSupervisor)?, Archive::new());
        archive.bundle(&bundle)?;
        let unpack = ["/bin/sh", "-c", r#"tar -xmf - -C / && exec "$@" environment"#, "sh"].map(String::from);
        let said = kubectl.exec(&[&unpack[..], &bundle.command()].concat(), &archive.finish()?).map_err(not_placed)?;
        let mut environment: Vec<String> =
            serde_json::from_slice(&said).map_err(|error| KubeError::NotPlaced(error.to_string()))?;
        environment.retain(|entry| EXEC_VARIABLES.iter().all(|name| !entry.starts_with(name)));
        Ok((bundle.command(), environment))
    }
}

impl Target for Kubernetes<'_> {
    fn observe(&self) -> Result<Option<Container>> {
        let kubectl = self.kubectl()?;
        let Some(pod) = kubectl.get()? else { return Ok(None) };
        let text = |pointer: &str| pod.pointer(pointer).and_then(Value::as_str).map(String::from);
        let spec = pod["metadata"]["annotations"][SPEC_ANNOTATION].as_str();
        // An annotation that cannot be read matches no workspace, so the pod is replaced.
        let spec = serde_json::from_str(spec.ok_or_else(|| KubeError::Foreign(kubectl.pod.name.clone()))?);
        // Others may edit an annotation, so it does not say where to connect.
        let spec = ContainerSpec { backend: Backend::Pod(kubectl.pod.clone()), ..spec.unwrap_or_default() };
        let state = match phase::of(&pod) {
            Phase::Running => State::Running,
            Phase::Ended(cause) => {
                report::note(format!("the pod has ended ({cause}), and is made anew when a command needs it"));
                State::Unusable
            }
            _ => State::Stopped,
        };
        let has_root = pod["spec"]["securityContext"]["runAsUser"] == 0;
        Ok(Some(Container {
            id: text("/metadata/uid").unwrap_or_default(),
            name: kubectl.pod.name,
            state,
            started_at: text("/metadata/creationTimestamp").unwrap_or_default(),
            spec,
            image_id: String::new(),
            environment: Vec::new(),
            user: has_root.then(|| Account::ids(Default::default())),
            shares_network: false,
            has_engines_pids: false,
            host_names: text("/spec/hostAliases/0/hostnames/0").into_iter().collect(),
        }))
    }

    /// Without a record the supervisor cannot be asked, and the pod counts as idle.
    fn is_busy(&self, container: &Container) -> Result<bool> {
        let record = self.subject.dir.record().filter(|record| record.id == container.id);
        record.map_or(Ok(false), |record| Ok(!commands(&record, self.subject.invocation)?.is_empty()))
    }

    /// Nothing is fetched here, because the node pulls the image.
    fn fetch_image(&self, _: bool) -> Result<Image> {
        Ok(Image {
            name: self.image().into(),
            backend: Backend::Pod(self.wanted.clone()),
            files: Files::Synced(Layout::default()),
            platform: self.subject.settings.platform.clone(),
            ..Image::default()
        })
    }

    fn snapshot(&self, _: &Container) -> Result<Image> {
        unreachable!("a pod has no mounts of the host's to lack")
    }

    fn create(&self, image: &Image, spec: &ContainerSpec, account: &Account, settings: &Settings) -> Result<String> {
        let Subject { home, dir, root, invocation, .. } = self.subject;
        let name = names::claim(home, root, settings.localhost.name.as_deref())?;
        let zone = Path::new("/etc/localtime").read_link().unwrap_or_default();
        let manifest = Manifest {
            name: &self.wanted.name,
            spec,
            settings: &settings.kubernetes.clone().unwrap_or_default(),
            image: &image.name,
            platform: image.platform.as_deref(),
            account,
            has_root: account.uid == 0 || !settings.root_setup.is_empty(),
            labels: json!({
                "app.kubernetes.io/managed-by": "dual",
                "dual.installation": pods::installation(home)?,
                "dual.user": names::label(account.passwd[0].split(':').next().unwrap_or_default()),
                "dual.workspace": name,
            }),
            hostname: &names::label(&docker::hostname()),
            own_name: &names::host(&name),
            hosts: &super::hosts::Hosts::read_fixed()?,
            git_config: &copy::git_config(self.subject),
            time_zone: zone.to_str().and_then(|link| Some(link.rsplit_once("zoneinfo/")?.1)),
        };
        let manifest = manifest.json().map_err(Into::into).map_err(TargetError::io("describe the pod"))?;
        pods::remember(home, dir, root, &self.wanted)?;
        match Kubectl::for_pod(&self.wanted, invocation)?.create(&manifest) {
            Ok(pod) => Ok(pod["metadata"]["uid"].as_str().unwrap_or_default().into()),
            Err(TargetError::Kubernetes(KubeError::Failed { cause, .. })) if cause.contains("(AlreadyExists)") => {
                Err(TargetError::NameTaken)
            }
            // The pod may have been made all the same, so its note stays.
            Err(error @ TargetError::Kubernetes(KubeError::NoCluster { .. })) => Err(error),
            Err(error) => pods::forget(home, dir).map_err(Into::into).and(Err(error)),
        }
    }

    /// Waits until the pod runs. A pod that never will is deleted, so that the next command does not wait out its back-off.
    fn start(&self, _: &str) -> Result<()> {
        let (kubectl, started, mut told) = (self.kubectl()?, Instant::now(), String::new());
        let hopeless = loop {
            match kubectl.get()?.map_or(Phase::Ended("it was deleted".into()), |pod| phase::of(&pod)) {
                Phase::Running => return Ok(()),
                Phase::NoImage(cause) => break KubeError::Pull { image: self.image().into(), cause },
                Phase::Ended(cause) => break KubeError::NotStarted(without_wrapping(&cause)),
                Phase::Unschedulable(cause) if started.elapsed() > SCHEDULE_TIMEOUT => {
                    return Err(KubeError::Unschedulable(cause).into());
                }
                Phase::Starting(reason) if started.elapsed() > START_TIMEOUT => {
                    return Err(KubeError::Slow { minutes: START_TIMEOUT.as_secs() / 60, reason }.into());
                }
                Phase::Starting(reason) if started.elapsed() > QUIET_WAIT && reason != told => {
                    report::note(format!("waiting for the pod {} ({reason})", kubectl.pod.name));
                    told = reason;
                }
                _ => std::thread::sleep(
                    (started.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2)),
                ),
            }
        };
        let _ = remove(self.subject.home, self.subject.dir, self.subject.invocation);
        Err(hopeless.into())
    }

    /// A pod that is not running yet has no files, and one that has ended has lost them.
    fn keeps_files_when_stopped(&self) -> bool {
        false
    }

    fn unpause(&self, _: &str) -> Result<()> {
        unreachable!("a pod is never paused")
    }

    fn remove(&self, _: &Container) -> Result<()> {
        self.kubectl()?.delete().map(drop)
    }

    fn discard_image(&self, _: &Container) {}

    fn place_supervisor(&self, container: Container) -> Result<Record> {
        let Subject { home, root, dir, .. } = self.subject;
        let (kubectl, user) = (self.kubectl()?, container.user.clone());
        pods::remember(home, dir, root, &kubectl.pod)?;
        let (supervisor, environment) =
            match dir.record().filter(|last| last.id == container.id && last.build == build_id()) {
                Some(last) => (last.transport.supervisor().unwrap_or_default().into(), last.environment),
                None => self.upload(&kubectl)?,
            };
        let record = docker::record(container, TransportChoice::Stream { supervisor, why: WHY_STREAM.into() });
        Ok(Record { environment, user, ..record })
    }
}
