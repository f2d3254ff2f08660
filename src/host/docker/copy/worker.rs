//! The worker: the process that pauses a source, copies its volumes, and tidies up.
//!
//! It has no terminal and no parent, so nothing that ends or stops its caller reaches it, and it never waits for that
//! caller while a container is paused. All that it begins is noted first. `settle` then ends the pause, and undoes or
//! completes the rest by those notes alone, so the next worker can do the same if this one is killed.

use std::cell::Cell;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use rustix::net::RecvFlags;
use serde_json::json;

use super::COPIED_FROM;
pub use super::job::ROLE;
use super::job::{Job, Message, NewVolume, Step};
use super::pause::{self, Pause};
use super::source::Source;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::{self, OrLog};
use crate::common::model::report::{Context, Failure, Result};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::signals::{self, SignalPipe};
use crate::common::sys::{process, sockets};
use crate::host::daemon::{self, Subject};
use crate::host::docker::block_on;
use crate::host::docker::owner::Owner;
use crate::host::engine::{Client, EngineRequest};
use crate::host::state::claims::Kind;
use crate::host::state::copies::{self, Stage, Unfinished};
use crate::host::state::lock::{Lock, Mode};
use crate::host::state::store::Store;
use crate::host::state::workspace_dir::LOCK_TIMEOUT;
use crate::host::state::{Home, files};
use crate::host::target::docker::Engine;
use crate::host::target::docker::copier::{self, Copier, Pair, Size};

/// How often a copy is made before dual gives up on a source that does not stay paused.
const ATTEMPTS: u32 = 3;
/// The longest pause is this time, and what the copy would take at the two rates below.
const PAUSE_ALLOWANCE: Duration = Duration::from_secs(15);
const SLOWEST_BYTES_PER_SECOND: u64 = 10 << 20;
const SLOWEST_FILES_PER_SECOND: u64 = 500;
/// How long the worker waits for an engine that has gone. Its containers may outlive it, and would stay paused.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(300);
const ENGINE_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Worker {
    pub owner: Owner,
    pub engine: Engine,
    pub caller: Caller,
    /// It is found once, because the worktree may be moved or removed during the pause.
    pause_note: Store<copies::Pause>,
}

/// How an attempt at a copy has ended.
pub(super) enum Attempt {
    Whole(Size),
    /// Something may have written to the source meanwhile. The text says what.
    Broken(String),
}

/// Returns at once, and leaves a child to be the worker.
pub fn main(invocation: &Invocation) -> Result<()> {
    let id = invocation.argv.get(2).and_then(|id| id.to_str()).ok_or_else(|| daemon::misused(ROLE))?;
    process::fork(|| i32::from(serve(invocation, id).or_log("copy volumes").is_none())).context("start the worker")?;
    Ok(())
}

fn serve(invocation: &Invocation, id: &str) -> Result<()> {
    process::set_name("dual");
    let (caller, job) = Caller::accept().context("read the job")?;
    let (owner, engine) = match open(invocation, id) {
        Ok(opened) => opened,
        Err(failure) => return caller.finish(Err(failure)),
    };
    logs::to_file(owner.dir().log("docker"));
    let worker = Worker { pause_note: copies::pause(&owner.home, &owner.root), owner, engine, caller };
    let lock = match worker.lock() {
        Ok(lock) => lock,
        Err(failure) => return worker.caller.finish(Err(failure)),
    };
    let outcome = worker.settle().and_then(|()| worker.run(&job));
    if outcome.is_ok() || worker.settle().or_log("tidy up after a copy").is_some() {
        drop(lock);
        return worker.caller.finish(outcome);
    }
    worker.caller.tell(&Message::of(outcome));
    worker.settle_when_engine_is_back();
    Ok(())
}

fn open(invocation: &Invocation, id: &str) -> Result<(Owner, Engine)> {
    let home = Home::locate(invocation)?;
    let subject = Subject::find(&home, id).context("find the workspace")?;
    let owner = Owner::of(&home, subject.identity, subject.is_present, Client::find(invocation)?, invocation);
    Ok((owner, Engine::find(invocation)?))
}

impl Worker {
    fn lock(&self) -> Result<Lock> {
        let (lock, began) = (copies::lock(&self.owner.home, &self.owner.root)?, Instant::now());
        let mut has_told = false;
        while !lock.try_take(Mode::Exclusive)? {
            self.caller.check()?;
            if began.elapsed() > LOCK_TIMEOUT {
                return Err(lock.timed_out().into());
            } else if !has_told && began.elapsed() > copies::QUIET_WAIT {
                has_told = true;
                self.caller.note("waiting for another copy of this repository's volumes".into(), None);
            }
            std::thread::sleep(copies::POLL_INTERVAL);
        }
        Ok(lock)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let broken = match job {
                Job::Settle => None,
                Job::Make { source, volumes } => self.make(source, volumes)?,
                Job::Replace { source, volumes } => self.replace(source.as_deref(), volumes)?,
            };
            let Some(cause) = broken else { return Ok(()) };
            self.settle()?;
            if attempts.next().is_none() {
                return Err(Failure::new(format!("cannot copy the volumes at one moment: {cause} during the copy"))
                    .hint("stop what does that and try again, or start with empty volumes: `dual reset --empty`"));
            }
            self.caller.note(format!("{cause} during the copy, so dual copies again"), None);
        }
    }

    /// Returns why the copy must be made again, if it must.
    fn make(&self, source: &Path, volumes: &[NewVolume]) -> Result<Option<String>> {
        let (mut copied, mut empty, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
        for volume in volumes {
            match &volume.original {
                // Another command has made it while this one waited for the lock.
                _ if !block_on(self.owner.lacks_volume(&volume.name))? => {}
                Some(original) => {
                    pairs.push(Pair { source: original.clone(), destination: volume.name.clone() });
                    copied.push(volume);
                }
                None => empty.push(volume),
            }
        }
        if !copied.is_empty() {
            self.note(pairs.iter().map(|pair| pair.destination.clone()).collect(), Stage::Filling, Vec::new())?;
            copied.iter().try_for_each(|volume| self.create(volume))?;
            let copier = Copier::start(&self.engine, &self.owner.home, &self.copier_name(), &pairs)?;
            match self.copy(copier, Some(source), &pairs)? {
                Attempt::Whole(size) => {
                    self.unfinished().remove()?;
                    self.announce(&copied, source, size);
                }
                Attempt::Broken(cause) => return Ok(Some(cause)),
            }
        }
        empty.iter().try_for_each(|volume| self.create(volume))?;
        Ok(None)
    }

    fn create(&self, volume: &NewVolume) -> Result<()> {
        let request = EngineRequest::new("make a volume", "POST", "/volumes/create");
        let request = request.json(&json!({ "Name": volume.name, "Labels": volume.labels }));
        Ok(block_on(async { Ok(self.owner.api.fetch(&request).await.map(drop)?) })?)
    }

    /// A user who has deleted the volumes may have wanted empty ones, so a second copy says how to get those.
    fn announce(&self, volumes: &[&NewVolume], source: &Path, size: Size) {
        let shown: Vec<&str> = volumes.iter().map(|volume| volume.shown.as_str()).collect();
        let mark = self.owner.dir().directory.join("copied-volumes.json");
        let mut earlier: Vec<String> = files::read_json(&mark).unwrap_or_default();
        let is_again = volumes.iter().any(|volume| earlier.contains(&volume.name));
        self.caller.note(
            format!("copied {} from {} ({})", super::volumes(&shown), source.display(), HumanBytes(size.bytes)),
            is_again.then(|| "for empty volumes, run `dual reset --empty`".into()),
        );
        earlier.retain(|name| volumes.iter().all(|volume| volume.name != *name));
        earlier.extend(volumes.iter().map(|volume| volume.name.clone()));
        files::write_cache(&mark, &earlier).or_log("note the copied volumes");
    }

    /// Copies while the containers that write to the originals are paused. They have been resumed when this returns.
    /// `source` is the directory of the workspace that has the originals, if any has.
    pub(super) fn copy(&self, mut copier: Copier<'_>, source: Option<&Path>, pairs: &[Pair]) -> Result<Attempt> {
        let theirs = source.map(|source| Source::at(&self.owner, source)).transpose()?.map(|source| source.theirs);
        if let Some(Owner { home, identity, root, .. }) = &theirs
            && copies::unfinished(home, &identity.id).read()?.is_some()
        {
            return Err(Failure::new(format!("the volumes of {} hold a copy that was cut short", root.display()))
                .hint("run `dual up` there, and try again"));
        }
        self.prepare(&mut copier)?;
        let originals: Vec<String> = pairs.iter().map(|pair| pair.source.clone()).collect();
        let attempt = self.copy_paused(&mut copier, theirs.as_ref().unwrap_or(&self.owner), &originals);
        // Removing the copier takes a while, so this comes first.
        self.resume()?;
        if matches!(attempt, Ok(Attempt::Whole(_))) {
            copier.finish()?;
        }
        attempt
    }

    fn prepare(&self, copier: &mut Copier<'_>) -> Result<()> {
        let total: Size = copier.measured().iter().copied().sum();
        let prepared = copier.prepare(|size| {
            self.caller.show_progress(Step::Reading, size.bytes, total.bytes);
            if self.caller.check().is_err() {
                copier::remove(&self.engine, &self.copier_name()).or_log("end the copy");
            }
        });
        self.caller.check()?;
        Ok(prepared?)
    }

    fn copy_paused(&self, copier: &mut Copier<'_>, source: &Owner, originals: &[String]) -> Result<Attempt> {
        let total: Size = copier.measured().iter().copied().sum();
        let slowest = total.bytes / SLOWEST_BYTES_PER_SECOND + total.files / SLOWEST_FILES_PER_SECOND;
        let mut pause = Pause::begin(source, &self.engine, originals, &self.pause_note, &self.owner.identity.id)?;
        let mut early_end: Option<Result<Attempt>> = None;
        let copied = copier.copy(Instant::now() + PAUSE_ALLOWANCE + Duration::from_secs(slowest), |size| {
            if early_end.is_some() {
                return;
            }
            self.caller.show_progress(Step::Copying, size.bytes, total.bytes);
            early_end =
                self.caller.check().err().map(Err).or_else(|| Some(Ok(Attempt::Broken(pause.reported_break()?))));
            if early_end.is_some() {
                self.resume().or_log("end the pause");
                copier::remove(&self.engine, &self.copier_name()).or_log("end the copy");
            }
        });
        if let Some(outcome) = early_end {
            return outcome;
        }
        // A file that vanishes under the copier is a fault only if the pause has held.
        match pause.find_break()? {
            Some(cause) => Ok(Attempt::Broken(cause)),
            None => Ok(Attempt::Whole(copied?.into_iter().sum())),
        }
    }

    fn resume(&self) -> Result<()> {
        let Some(note) = self.pause_note.read()? else { return Ok(()) };
        block_on(pause::resume(&self.on_engine(&note.engine)?.0, &note.containers))?;
        Ok(self.pause_note.remove()?)
    }

    /// Ends the pause and the change to the workspace's volumes that the notes tell of, if they tell of any.
    pub(super) fn settle(&self) -> Result<()> {
        self.resume()?;
        let Some(unfinished) = self.unfinished().read()? else { return Ok(()) };
        let (owner, engine) = self.on_engine(&unfinished.engine)?;
        copier::remove(&engine, &self.copier_name())?;
        if unfinished.stage != Stage::Filling {
            return self.settle_reset(owner, &engine, &unfinished);
        }
        for volume in &unfinished.volumes {
            let found = block_on(owner.inspect(Kind::Volume, volume))?;
            if found.is_some_and(|found| found.labels[COPIED_FROM].is_string()) {
                engine.remove_volume(volume).map_err(|error| {
                    Failure::new(format!("the volume {volume} holds only a part of a copy, and dual {error}"))
                        .hint("remove the container that mounts it, and try again")
                })?;
            }
        }
        Ok(self.unfinished().remove()?)
    }

    fn settle_when_engine_is_back(&self) {
        let (deadline, home) = (Instant::now() + ENGINE_TIMEOUT, &self.owner.home);
        let answers = || block_on(async { Ok(self.owner.api.ask("GET", "/_ping", None).await?) }).is_ok();
        while Instant::now() < deadline && home.root.exists() && !self.caller.was_signalled() {
            let is_paused = matches!(self.pause_note.read(), Ok(Some(_)));
            // With nothing paused, the next command can tidy up just as well.
            if !is_paused || answers() && self.settle().is_ok() {
                return;
            }
            std::thread::sleep(ENGINE_POLL_INTERVAL);
        }
    }

    /// The workspace on the engine that a note names. If nothing is there any more, the engine has a new address.
    fn on_engine(&self, address: &str) -> Result<(Owner, Engine)> {
        let (invocation, id) = (&self.owner.invocation, &self.owner.identity.id);
        if address != self.engine.address()
            && let Ok(noted) = open(&Invocation { engine: Some(address.into()), ..invocation.clone() }, id)
            && noted.1.may_be_there()
        {
            return Ok(noted);
        }
        let Owner { home, identity, .. } = &self.owner;
        Ok((Owner::of(home, identity.clone(), true, Client::find(invocation)?, invocation), Engine::find(invocation)?))
    }

    pub(super) fn note(&self, volumes: Vec<String>, stage: Stage, stopped: Vec<copies::Stopped>) -> Result<()> {
        Ok(self.unfinished().write(&Unfinished { engine: self.engine.address().into(), volumes, stage, stopped })?)
    }

    pub(super) fn unfinished(&self) -> Store<Unfinished> {
        copies::unfinished(&self.owner.home, &self.owner.identity.id)
    }

    pub(super) fn copier_name(&self) -> String {
        format!("{}-copier", self.owner.identity.id)
    }
}

/// The process that has asked for the job. It may be stopped, or gone.
pub(super) struct Caller {
    socket: UnixStream,
    signals: SignalPipe,
    was_signalled: Cell<bool>,
}

impl Caller {
    fn accept() -> io::Result<(Self, Job)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        Inherited::release(Inherited::all());
        signals::reset_all();
        let mut line = String::new();
        io::BufReader::new(&socket).read_line(&mut line)?;
        let signals = SignalPipe::new([libc::SIGTERM, libc::SIGINT, libc::SIGHUP])?;
        Ok((Self { socket, signals, was_signalled: Cell::new(false) }, serde_json::from_str(&line)?))
    }

    /// Fails if the caller has ended, or the worker has been asked to.
    pub(super) fn check(&self) -> Result<()> {
        let is_gone = matches!(rustix::net::recv(&self.socket, &mut [0; 1], RecvFlags::DONTWAIT), Ok((0, _)));
        if is_gone || self.was_signalled() {
            return Err(Failure::new("the copy of the volumes was interrupted").hint("run the command again"));
        }
        Ok(())
    }

    fn was_signalled(&self) -> bool {
        self.was_signalled.update(|was| was || !self.signals.caught().is_empty());
        self.was_signalled.get()
    }

    pub(super) fn note(&self, text: String, hint: Option<String>) {
        self.tell(&Message::Note { text, hint });
    }

    /// It is left out while the caller is behind with reading, so that there is always room for the other messages.
    fn show_progress(&self, step: Step, done: u64, total: u64) {
        let mut room = [rustix::event::PollFd::new(&self.socket, rustix::event::PollFlags::OUT)];
        if rustix::event::poll(&mut room, Some(&Default::default())) == Ok(1) {
            self.tell(&Message::Progress(step, done, total));
        }
    }

    /// Never waits.
    fn tell(&self, message: &Message) {
        let _ = sockets::send_now(&self.socket, format!("{}\n", json!(message)).as_bytes());
    }

    fn finish(&self, outcome: Result<()>) -> Result<()> {
        let _ = (&self.socket).write_all(format!("{}\n", json!(Message::of(outcome))).as_bytes());
        Ok(())
    }
}

impl Message {
    fn of(outcome: Result<()>) -> Self {
        outcome.map_or_else(|failure| Self::Failed { text: failure.message, hint: failure.hint }, |()| Self::Done)
    }
}
