//! Pauses the containers that write to some volumes, and finds out whether anything wrote to them all the same.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};

use super::all;
use super::source::writes_to;
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::{DockerError, block_on};
use crate::host::engine::EngineRequest;
use crate::host::policy::api::Target;
use crate::host::state::claims::Kind;
use crate::host::state::copies::{self, checkout_top};
use crate::host::state::store::Store;
use crate::host::target::docker::Engine;
use crate::host::target::docker::copier::chores::{self, Done};

type Result<T, E = DockerError> = std::result::Result<T, E>;

/// The kernel sometimes cannot freeze a container whose processes are busy starting others.
const ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Pause<'a> {
    source: &'a Owner,
    volumes: &'a [String],
    /// Every container that can write to the volumes, by its id.
    writers: BTreeMap<String, Writer>,
    /// Those of them that the engine could not pause, each with the helper that holds it. The engine says that they run.
    frozen: BTreeMap<String, Done<'a>>,
    events: Events,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Writer {
    name: String,
    activity: Activity,
    /// `None` if it has never been started.
    started_at: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Activity {
    Running,
    Paused,
    Stopped,
}

impl<'a> Pause<'a> {
    /// The caller holds the repository's lock. Afterwards it must drop the result and call `resume`, also if this fails.
    /// `helpers` starts the names of any helper containers.
    pub fn begin(
        source: &'a Owner,
        engine: &'a Engine,
        volumes: &'a [String],
        note: &Store<copies::Pause>,
        helpers: &str,
    ) -> Result<Self, Failure> {
        let (events, writers) = block_on(async {
            let (events, mut writers) = (Events::follow(source).await?, writers(source, volumes).await?);
            // A container that the user has paused is not noted, and so stays paused.
            let (containers, checkout) = (running_among(&writers), checkout_top(&source.root));
            if !containers.is_empty() {
                note.write(&copies::Pause { engine: engine.address().into(), checkout, containers })?;
            }
            all(writers.iter_mut().map(|(id, writer)| pause(source, id, writer))).await?;
            Ok((events, writers))
        })?;
        let mut this = Self { source, volumes, writers, frozen: BTreeMap::new(), events };
        for (index, id) in running_among(&this.writers).into_iter().enumerate() {
            let freezer =
                chores::freeze(engine, &source.home, &format!("{helpers}-freezer{index}"), &id).map_err(|error| {
                    let (name, root) = (&this.writers[&id].name, source.root.display());
                    Failure::new(format!(
                        "the engine cannot pause {name}, so its volumes cannot be copied while it runs: {error}"
                    ))
                    .hint(format!(
                        "run `dual down` in {root} and try again, or start with empty volumes: `dual reset --empty`"
                    ))
                })?;
            this.frozen.insert(id, freezer);
        }
        count_as_paused(&mut this.writers, &this.frozen);
        Ok(this)
    }

    /// What may have written to the volumes since the pause began, as far as the engine has reported it by itself.
    pub fn reported_break(&mut self) -> Option<String> {
        self.events.take().iter().find_map(|event| break_in(event, &self.writers, self.volumes))
    }

    /// What may have written to the volumes since the pause began.
    pub fn find_break(mut self) -> Result<Option<String>> {
        let mut now = block_on(writers(self.source, self.volumes))?;
        self.frozen.retain(|_, freezer| freezer.confirm().is_ok());
        count_as_paused(&mut now, &self.frozen);
        Ok(break_between(&self.writers, &now).or_else(|| self.reported_break()))
    }
}

/// It is no error if a container is not paused.
pub async fn resume(owner: &Owner, containers: &[String]) -> Result<()> {
    let resume_one = async |id: &String| {
        let reply = owner.api.ask("POST", &format!("/containers/{id}/unpause"), None).await?;
        if reply.status >= 400 && activity_of(owner, id).await? == Activity::Paused {
            return Err(DockerError::from(reply.refusal("resume a container after the copy")));
        }
        Ok(())
    };
    all(containers.iter().map(resume_one)).await
}

/// The writer is still running afterwards if the engine cannot pause it.
async fn pause(source: &Owner, id: &str, writer: &mut Writer) -> Result<()> {
    let request = EngineRequest::new("pause a container", "POST", &format!("/containers/{id}/pause")).quick();
    for attempt in 0..ATTEMPTS {
        if writer.activity != Activity::Running {
            break;
        } else if attempt > 0 {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let paused = source.api.fetch(&request).await.or_log("copy a running container's volumes");
        writer.activity = if paused.is_some() { Activity::Paused } else { activity_of(source, id).await? };
    }
    Ok(())
}

fn running_among(writers: &BTreeMap<String, Writer>) -> Vec<String> {
    writers.iter().filter(|(_, writer)| writer.activity == Activity::Running).map(|(id, _)| id.clone()).collect()
}

fn count_as_paused(writers: &mut BTreeMap<String, Writer>, frozen: &BTreeMap<String, Done<'_>>) {
    for (id, writer) in writers {
        if writer.activity == Activity::Running && frozen.contains_key(id) {
            writer.activity = Activity::Paused;
        }
    }
}

async fn activity_of(owner: &Owner, id: &str) -> Result<Activity> {
    Ok(owner.inspect(Kind::Container, id).await?.map_or(Activity::Stopped, |found| Writer::read(&found).activity))
}

async fn writers(source: &Owner, volumes: &[String]) -> Result<BTreeMap<String, Writer>> {
    let mut containers = source.mounting(volumes).await?;
    containers.retain(|found| volumes.iter().any(|volume| writes_to(found, volume)));
    Ok(containers.iter().map(|found| (found.id.clone(), Writer::read(found))).collect())
}

impl Writer {
    fn read(found: &Found) -> Self {
        let state = &found.details["State"];
        let activity = match state["Status"].as_str() {
            Some("running" | "stopping") => Activity::Running,
            Some("paused") => Activity::Paused,
            _ => Activity::Stopped,
        };
        let started_at = state["StartedAt"].as_str().filter(|time| !time.starts_with("0001-"));
        Self { name: found.name.clone(), activity, started_at: started_at.map(String::from) }
    }
}

fn break_between(before: &BTreeMap<String, Writer>, now: &BTreeMap<String, Writer>) -> Option<String> {
    let has_started = |(id, writer): &(&String, &Writer)| {
        writer.started_at.as_ref() != before.get(*id).and_then(|before| before.started_at.as_ref())
    };
    let was_resumed = |(id, writer): &(&String, &Writer)| {
        writer.activity == Activity::Paused && now.get(*id).is_none_or(|now| now.activity != Activity::Paused)
    };
    let started = now.iter().find(has_started).map(|(_, writer)| format!("{} was started", writer.name));
    started.or_else(|| before.iter().find(was_resumed).map(|(_, writer)| format!("{} was resumed", writer.name)))
}

/// Only the events show a container that was resumed and paused again, or one that came and went.
fn break_in(event: &Value, writers: &BTreeMap<String, Writer>, volumes: &[String]) -> Option<String> {
    let id = event["Actor"]["ID"].as_str()?;
    match (event["Type"].as_str()?, event["Action"].as_str()?) {
        ("container", "unpause") => Some(format!("{} was resumed", writers.get(id)?.name)),
        ("volume", "mount") if event["Actor"]["Attributes"]["read/write"] == "true" => {
            volumes.iter().any(|volume| volume == id).then(|| format!("a container mounted {id}"))
        }
        _ => None,
    }
}

/// The engine's events. They wait in the socket until they are asked for, because the copy blocks this process.
struct Events {
    socket: UnixStream,
    unread: Vec<u8>,
}

impl Events {
    async fn follow(owner: &Owner) -> Result<Self> {
        let mut target = Target::parse("/events");
        target.set("filters", [json!({ "event": ["mount", "unpause"] }).to_string()]);
        // The answer to HTTP/1.0 has no chunks.
        let request = format!("GET {}{target} HTTP/1.0\r\nHost: docker\r\n\r\n", owner.api.version_prefix());
        let mut socket = UnixStream::from(owner.api.connect().await?);
        socket.write_all(request.as_bytes()).map_err(DockerError::io("follow the engine's events"))?;
        Ok(Self { socket, unread: Vec::new() })
    }

    /// Those that have come since the last call. The lines of the answer's head are no JSON, and so drop out.
    fn take(&mut self) -> Vec<Value> {
        // The socket does not block, so this ends with an error once all has been read.
        let _ = self.socket.read_to_end(&mut self.unread);
        let whole = self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<u8> = self.unread.drain(..whole).collect();
        lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::*;
    use super::*;

    #[test]
    fn a_pause_holds_only_if_no_writer_has_run() {
        let one = |writer: Option<(Activity, &str)>| -> BTreeMap<String, Writer> {
            let read = |(activity, time): (Activity, &str)| {
                let started_at = (!time.is_empty()).then(|| time.into());
                ("id".into(), Writer { name: "db".into(), activity, started_at })
            };
            writer.map(read).into_iter().collect()
        };
        for (before, now, expected) in [
            (Some((Paused, "1")), Some((Paused, "1")), None),
            (Some((Stopped, "1")), Some((Stopped, "1")), None),
            (Some((Stopped, "1")), None, None),
            (None, Some((Stopped, "")), None),
            (Some((Paused, "1")), Some((Running, "1")), Some("db was resumed")),
            (Some((Paused, "1")), Some((Stopped, "1")), Some("db was resumed")),
            (Some((Paused, "1")), None, Some("db was resumed")),
            (Some((Paused, "1")), Some((Paused, "2")), Some("db was started")),
            (Some((Stopped, "1")), Some((Stopped, "2")), Some("db was started")),
            (None, Some((Running, "1")), Some("db was started")),
        ] {
            assert_eq!(break_between(&one(before), &one(now)).as_deref(), expected, "{before:?} {now:?}");
        }
    }
}
