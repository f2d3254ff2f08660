use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use tempfile::TempDir;

use super::plan::{Fit, Observed, SetupState, plan};
use super::*;
use crate::common::model::backend::Backend;
use crate::common::model::record::{self, Record, TransportChoice};
use crate::common::model::settings::Settings;
use crate::common::model::spec::ContainerSpec;
use crate::host::config::Workspace;
use crate::host::state::Home;
use crate::host::state::identity::{Identity, OwnEngine};
use crate::host::target::account::Account;
use crate::host::target::{Container, Image, State, TargetError};

#[test]
fn each_state_has_its_steps() {
    use {Fit::*, SetupState as S, State::*};
    const REPLACE: &str = "FetchImage PrepareMounts Remove Create Start Connect Setup";
    for (state, fit, is_busy, setup, expected) in [
        (None, Current, false, S::None, "FetchImage PrepareMounts Create Start Connect"),
        (None, Current, false, S::Due, "FetchImage PrepareMounts Create Start Connect Setup"),
        (Some(Running), Current, true, S::Done, "Connect"),
        (Some(Running), Current, false, S::Due, "Connect Setup"),
        (Some(Stopped), Current, false, S::Done, "Start Connect"),
        (Some(Paused), Outdated, false, S::Done, "Unpause"),
        (Some(Unusable), Current, false, S::Done, REPLACE),
        (Some(Running), Outdated, false, S::Done, REPLACE),
        (Some(Running), Outdated, true, S::Due, "RefuseOutdated"),
        (Some(Running), Discarded, true, S::Done, REPLACE),
        (Some(Running), LacksMounts, true, S::Due, "GoOnWithoutMounts Connect Setup"),
        (Some(Running), LacksMounts, false, S::Due, REPLACE),
        (Some(Running), LacksMounts, false, S::None, "FetchImage PrepareMounts Remove Create Start Connect"),
        (Some(Stopped), LacksMounts, false, S::Done, "Snapshot PrepareMounts Remove Create Start Connect"),
    ] {
        let observed = Observed { state, fit, is_busy, setup };
        let steps: Vec<String> = plan(observed).iter().map(|step| format!("{step:?}")).collect();
        assert_eq!(steps.join(" "), expected, "{observed:?}");
    }
}

/// One container in memory. It notes each change that it is asked for.
#[derive(Default)]
struct Fake {
    container: RefCell<Option<Container>>,
    calls: RefCell<Vec<&'static str>>,
    /// The answers to the next questions on whether it is busy; then no.
    busy: RefCell<Vec<bool>>,
    /// The next call of this name fails.
    fault: RefCell<Option<(&'static str, TargetError)>>,
    made: Cell<u32>,
    /// The container has ended, and is said to run for this many more looks.
    ends_after: Cell<Option<u32>>,
}

impl Fake {
    fn note(&self, call: &'static str) -> target::Result<()> {
        self.calls.borrow_mut().push(call);
        self.fail(call)
    }

    fn fail(&self, call: &str) -> target::Result<()> {
        self.fault.borrow_mut().take_if(|(name, _)| *name == call).map_or(Ok(()), |(_, error)| Err(error))
    }

    fn set(&self, state: State) {
        self.container.borrow_mut().as_mut().unwrap().state = state;
    }
}

impl Target for Fake {
    fn observe(&self) -> target::Result<Option<Container>> {
        match self.ends_after.take() {
            Some(0) => self.set(State::Stopped),
            left => self.ends_after.set(left.map(|left| left - 1)),
        }
        Ok(self.container.borrow().clone())
    }

    fn is_busy(&self, _: &Container) -> target::Result<bool> {
        Ok(self.busy.borrow_mut().pop().unwrap_or(false))
    }

    fn fetch_image(&self, _: bool) -> target::Result<Image> {
        self.note("fetch").map(|()| Image::default())
    }

    fn snapshot(&self, _: &Container) -> target::Result<Image> {
        self.note("snapshot").map(|()| Image::default())
    }

    fn create(&self, _: &Image, spec: &ContainerSpec, _: &Account, _: &Settings) -> target::Result<String> {
        self.note("create")?;
        let id = self.made.replace(self.made.get() + 1).to_string();
        let (name, image_id, environment) = Default::default();
        let container = Container {
            id: id.clone(),
            name,
            state: State::Unusable,
            started_at: String::new(),
            spec: spec.clone(),
            image_id,
            environment,
            user: None,
            shares_network: false,
            has_engines_pids: false,
            host_names: Vec::new(),
        };
        assert!(self.container.replace(Some(container)).is_none());
        Ok(id)
    }

    fn start(&self, _: &str) -> target::Result<()> {
        self.note("start").map(|()| self.set(State::Running))
    }

    fn unpause(&self, _: &str) -> target::Result<()> {
        self.note("unpause").map(|()| self.set(State::Running))
    }

    fn remove(&self, _: &Container) -> target::Result<()> {
        self.note("remove").map(|()| drop(self.container.take()))
    }

    fn discard_image(&self, _: &Container) {}

    fn place_supervisor(&self, container: Container) -> target::Result<Record> {
        self.fail("place")?;
        let json = serde_json::json!({
            "version": record::VERSION, "id": container.id, "name": "", "shape": container.spec, "environment": [],
            "build": "", "reach": TransportChoice::Plain { why: String::new() }, "is_set_up": false,
        });
        Ok(serde_json::from_value(json).unwrap())
    }
}

struct World {
    fake: Fake,
    home: Home,
    root: PathBuf,
    invocation: Invocation,
    directory: TempDir,
}

impl Runner for (&Fake, &TrustedWorkspace) {
    type Error = WorkspaceError;

    fn connect(&self, container: &mut Prepared, _: bool) -> Result<()> {
        self.0.fail("connect")?;
        Ok(self.1.dir.save(&container.record)?)
    }

    fn set_up(&self, _: &mut Prepared) -> Result<()> {
        Ok(self.0.note("setup")?)
    }

    fn fetch_last_changes(&self, _: &Container) -> Result<()> {
        Ok(self.0.note("last-round")?)
    }

    fn initialize(&self) -> Result<()> {
        Ok(())
    }

    fn start_up(&self, _: &Prepared) -> Result<()> {
        Ok(self.0.note("start-up")?)
    }
}

impl World {
    /// With a container that is set up.
    fn new() -> Self {
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let base = directory.path().canonicalize().unwrap();
        let (home, root) = (Home { root: base.join("dual") }, base.join("work"));
        std::fs::create_dir(&root).unwrap();
        let world = Self { fake: Fake::default(), home, root, invocation: Invocation::default(), directory };
        assert_eq!(world.ensure(""), "fetch create start setup");
        world
    }

    /// The calls that it took, then the error if there was one.
    fn ensure(&self, settings: &str) -> String {
        std::fs::write(self.root.join(".dual.toml"), format!("image = 'x'\nsetup = 'x'\n{settings}")).unwrap();
        let read = || Workspace::read(&self.home, self.root.clone(), &self.invocation);
        read().trust(Default::default()).unwrap();
        let workspace = read().trusted(&self.home).unwrap();
        let engine = OwnEngine { address: "unix:///none".into(), is_local: true };
        Identity::of(&self.home, &self.root)
            .unwrap()
            .update(&self.home, |stored| stored.engine = Some(engine))
            .unwrap();
        let _lock = workspace.dir.lock(Default::default()).unwrap();
        let outcome = ensure(&self.fake, &workspace, &self.invocation, false, &(&self.fake, &workspace));
        self.fake.calls.take().join(" ") + &outcome.err().map(|error| format!(": {error}")).unwrap_or_default()
    }
}

#[test]
fn a_container_is_started_or_unpaused_and_set_up_once() {
    let world = World::new();
    for (state, expected) in [(State::Running, ""), (State::Stopped, "start"), (State::Paused, "unpause")] {
        world.fake.set(state);
        assert_eq!(world.ensure(""), expected);
    }
}

#[test]
fn a_failed_setup_is_tried_again_in_the_same_container() {
    let world = World::new();
    world.fake.fault.replace(Some(("setup", TargetError::StoppedAtOnce)));
    assert!(world.ensure("network = 'host'").starts_with("fetch remove create start setup: "));
    assert_eq!(world.ensure("network = 'host'"), "setup");
}

#[test]
fn a_container_that_ends_after_its_start_is_said_to_whichever_call_fails() {
    let world = World::new();
    for (call, ends_after, service, expected) in [
        ("place", Some(2), None, "the container stopped as soon as it was started"),
        ("connect", Some(4), None, "the container stopped as soon as it was started"),
        ("place", Some(4), Some("app"), "the service `app` stopped as soon as it was started"),
        ("connect", Some(2), Some("app"), "the service `app` stopped as soon as it was started"),
        ("connect", None, Some("app"), "cannot do that: no"),
    ] {
        world.fake.set(State::Stopped);
        world.fake.container.borrow_mut().as_mut().unwrap().spec.backend =
            service.map_or(Backend::Own, |name| Backend::Service { name: name.into(), mounts: Vec::new() });
        world.fake.ends_after.set(ends_after);
        world.fake.fault.replace(Some((call, TargetError::Refused { action: "do that", cause: "no".into() })));
        assert_eq!(world.ensure(""), format!("start: {expected}"));
        assert!(world.fake.fault.borrow().is_none());
    }
}

#[test]
fn what_can_fail_fails_before_the_old_container_goes() {
    let world = World::new();
    world.fake.fault.replace(Some(("fetch", TargetError::Build("Dockerfile".into()))));
    assert_eq!(world.ensure("network = 'host'"), "fetch: building Dockerfile failed");
    assert_eq!(world.ensure("mounts = ['/no/such']"), "fetch: cannot mount /no/such: it does not exist");
    assert_eq!(world.ensure(""), "");
}

#[test]
fn a_command_that_slips_in_keeps_its_container() {
    let world = World::new();
    world.fake.busy.replace(vec![true, true, false]);
    assert!(world.ensure("network = 'host'").starts_with("fetch: the container is out of date"));
    assert!(world.fake.busy.borrow().is_empty());
}

#[test]
fn a_busy_container_that_is_outdated_takes_no_command() {
    let world = World::new();
    std::fs::create_dir(world.directory.path().join("data")).unwrap();
    assert_eq!(world.ensure("mounts = ['../data']"), "fetch remove create start setup");
    world.fake.busy.replace(vec![true]);
    assert!(
        world
            .ensure("mounts = ['../data:ro']")
            .starts_with(": the container is out of date, because the workspace's settings")
    );
}

#[test]
fn another_tmpdir_keeps_what_setup_did() {
    let mut world = World::new();
    // It must lie outside what every container has.
    let other = "/usr";
    world.invocation.environment.push(("TMPDIR".into(), other.into()));
    assert_eq!(world.ensure(""), "snapshot remove create start");
    world.invocation.environment.clear();
    std::fs::remove_file(
        Identity::of(&world.home, &world.root).unwrap().dir(&world.home).directory.join("record.json"),
    )
    .unwrap();
    assert_eq!(world.ensure(""), "");
}

#[test]
fn a_refused_snapshot_gives_way_to_a_new_container() {
    let mut world = World::new();
    world.invocation.environment.push(("TMPDIR".into(), "/usr".into()));
    world.fake.fault.replace(Some(("snapshot", TargetError::StoppedAtOnce)));
    assert!(world.ensure("").starts_with("snapshot: "));
    world.fake.fault.replace(Some(("snapshot", TargetError::Refused { action: "do that", cause: "no".into() })));
    assert_eq!(world.ensure(""), "snapshot fetch remove create start setup");
    assert_eq!(world.ensure(""), "");
}

#[test]
fn a_refused_name_or_mount_is_tried_again() {
    let world = World::new();
    let refused = |target: PathBuf| Some(("create", TargetError::MountRefused { target, cause: "no".into() }));
    let said = |call, cause: &str| Some((call, TargetError::Refused { action: "x", cause: cause.into() }));
    let denied =
        |path: &str| said("start", &format!("Mounts denied: \r\nThe path {path}\r\nis not shared from the host."));
    for (fault, expected, is_synced) in [
        (said("create", "bind source path does not exist: /host_mnt/tmp"), "fetch create create start setup", false),
        (denied("/private/tmp"), "fetch create start remove create start setup", false),
        (denied(world.home.libexec().to_str().unwrap()), "fetch create start remove create start setup", true),
        (Some(("create", TargetError::NameTaken)), "fetch create fetch create start setup", false),
        (refused("/tmp".into()), "fetch create create start setup", false),
        (refused(format!("{}/run", crate::common::proto::RUNTIME).into()), "fetch create create start setup", true),
    ] {
        world.fake.container.take();
        world.fake.fault.replace(fault);
        assert_eq!(world.ensure(""), expected);
        assert_eq!(
            Identity::of(&world.home, &world.root).unwrap().dir(&world.home).record().unwrap().spec.files.is_synced(),
            is_synced
        );
    }
    assert_eq!(world.ensure("home = 'private'"), "fetch last-round remove create start setup");

    world.fake.container.take();
    world.fake.fault.replace(denied("/tmp/another"));
    assert!(world.ensure("").starts_with("fetch create start: cannot x: Mounts denied"));
}
