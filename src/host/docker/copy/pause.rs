//! Pauses the containers that write to some volumes, and finds out whether anything wrote to them all the same.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::source::writes_to;
use crate::common::model::report::Failure;
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::{DockerError, Result};
use crate::host::engine::EngineRequest;
use crate::host::policy::api::Target;
use crate::host::state::claims::Kind;
use crate::host::state::copies::{self, checkout_top};

/// The kernel sometimes cannot freeze a container whose processes are busy starting others.
const ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Pause<'a> {
    source: &'a Owner,
    volumes: &'a [String],
    /// Every container that can write to the volumes, by its id.
    writers: BTreeMap<String, Writer>,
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
    /// The caller holds the repository's lock, and must call `resume` afterwards, also if this fails.
    pub async fn begin(source: &'a Owner, volumes: &'a [String]) -> Result<Self> {
        let events = Events::follow(source).await?;
        let mut writers = writers(source, volumes).await?;
        // A container that the user has paused is not noted, and so stays paused.
        let running: Vec<_> = writers.iter_mut().filter(|(_, writer)| writer.activity == Activity::Running).collect();
        if !running.is_empty() {
            copies::pause(&source.home, &source.root).write(&copies::Pause {
                engine: source.api.endpoint.address.clone(),
                checkout: checkout_top(&source.root),
                containers: running.iter().map(|(id, _)| id.to_string()).collect(),
            })?;
        }
        let paused = join_all(running.into_iter().map(|(id, writer)| pause(source, id, writer))).await;
        paused.into_iter().collect::<Result<()>>()?;
        Ok(Self { source, volumes, writers, events })
    }

    /// What may have written to the volumes since the pause began, as far as the engine has reported it by itself.
    pub fn reported_break(&mut self) -> Option<String> {
        self.events.take().iter().find_map(|event| break_in(event, &self.writers, self.volumes))
    }

    /// What may have written to the volumes since the pause began.
    pub async fn find_break(&mut self) -> Result<Option<String>> {
        let now = writers(self.source, self.volumes).await?;
        Ok(break_between(&self.writers, &now).or_else(|| self.reported_break()))
    }
}

/// Resumes the containers that the note of the workspace's repository lists. `owner` is on the note's engine.
pub async fn resume(owner: &Owner, noted: &copies::Pause) -> Result<()> {
    let resume_one = async |id: &String| {
        let reply = owner.api.ask("POST", &format!("/containers/{id}/unpause"), None).await?;
        if reply.status >= 400 && activity_of(owner, id).await? == Activity::Paused {
            return Err(DockerError::from(reply.refusal("resume a container after the copy")));
        }
        Ok(())
    };
    join_all(noted.containers.iter().map(resume_one)).await.into_iter().collect::<Result<()>>()?;
    Ok(copies::pause(&owner.home, &owner.root).remove()?)
}

async fn pause(source: &Owner, id: &str, writer: &mut Writer) -> Result<()> {
    let request = EngineRequest::new("pause", "POST", &format!("/containers/{id}/pause")).quick();
    let mut attempts = 1..ATTEMPTS;
    while writer.activity == Activity::Running {
        let Err(error) = source.api.fetch(&request).await else {
            writer.activity = Activity::Paused;
            break;
        };
        writer.activity = activity_of(source, id).await?;
        match attempts.next() {
            _ if writer.activity != Activity::Running => {}
            Some(attempt) => tokio::time::sleep(RETRY_PAUSE * attempt).await,
            None => {
                let message = format!("the volumes of {} cannot be copied while it runs: {error}", writer.name);
                let root = source.root.display();
                return Err(DockerError::Refused(Failure::new(message).hint(format!(
                    "run `dual down` in {root} and try again, or start with empty volumes: `dual reset --empty`"
                ))));
            }
        }
    }
    Ok(())
}

async fn activity_of(owner: &Owner, id: &str) -> Result<Activity> {
    Ok(owner.inspect(Kind::Container, id).await?.map_or(Activity::Stopped, |found| Writer::read(&found).activity))
}

async fn writers(source: &Owner, volumes: &[String]) -> Result<BTreeMap<String, Writer>> {
    let mut all = source.mounting(volumes).await?;
    all.retain(|found| volumes.iter().any(|volume| writes_to(found, volume)));
    Ok(all.iter().map(|found| (found.id.clone(), Writer::read(found))).collect())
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
