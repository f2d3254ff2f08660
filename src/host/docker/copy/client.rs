//! Starts a worker, and shows what it reports. The worker gives up if this process ends.

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::job::{Job, Message, ROLE, Step};
use crate::common::model::report::{self, Failure};
use crate::host::daemon::detached_command;
use crate::host::docker::owner::Owner;
use crate::host::docker::{DockerError, Result};

/// A copy that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// Where there is no terminal, the first line comes after this time, and each pause is then twice the last.
const FIRST_LINE: Duration = Duration::from_secs(2);
const MAX_LINE_PAUSE: Duration = Duration::from_secs(60);

pub async fn run(owner: &Owner, job: &Job) -> Result<()> {
    let ask = async |job: &Job| exchange(owner, job).await.map_err(DockerError::io("start the copy of the volumes"));
    let outcome = match ask(job).await? {
        Some(outcome) => outcome,
        // The worker was killed, perhaps with containers paused.
        None => ask(&Job::Settle)
            .await?
            .unwrap_or(Ok(()))
            .and(Err(Failure::new("the process that copies the volumes was killed, and no part of its copy is used")
                .hint("run the command again"))),
    };
    outcome.map_err(DockerError::Refused)
}

/// `None` if the worker ended without a last word.
async fn exchange(owner: &Owner, job: &Job) -> io::Result<Option<report::Result<()>>> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut starter = {
        let mut command = detached_command(&owner.home, &[ROLE, &owner.identity.id]);
        command.env_clear().envs(owner.invocation.environment.iter().cloned()).env("DUAL_HOME", &owner.home.root);
        owner.invocation.aim_at_engine(&mut command);
        command.stdin(OwnedFd::from(theirs)).spawn()?
    };
    ours.set_nonblocking(true)?;
    let mut worker = BufReader::new(tokio::net::UnixStream::from_std(ours)?).lines();
    worker.get_mut().write_all(format!("{}\n", serde_json::json!(job)).as_bytes()).await?;
    let (mut progress, mut outcome) = (None, None);
    while outcome.is_none()
        && let Ok(Some(line)) = worker.next_line().await
    {
        let message = serde_json::from_str(&line)?;
        if !matches!(message, Message::Progress(..)) {
            progress = None;
        }
        match message {
            Message::Progress(step, done, total) => progress.get_or_insert_with(Progress::new).show(step, done, total),
            Message::Note { text, hint } => Failure { hint, ..Failure::new(text) }.print(),
            Message::Done => outcome = Some(Ok(())),
            Message::Failed { text, hint } => outcome = Some(Err(Failure { hint, ..Failure::new(text) })),
        }
    }
    // The starter ended as soon as it had forked the worker. Waiting fails only for a caller that ignores SIGCHLD.
    let _ = starter.wait();
    Ok(outcome)
}

struct Progress {
    began: Instant,
    bar: Option<ProgressBar>,
    next_line: Duration,
}

impl Progress {
    fn new() -> Self {
        Self { began: Instant::now(), bar: None, next_line: FIRST_LINE }
    }

    fn show(&mut self, step: Step, done: u64, total: u64) {
        let (elapsed, total) = (self.began.elapsed(), total.max(done));
        let doing = match step {
            Step::Reading => "reading volumes",
            Step::Copying => "copying volumes",
        };
        if io::stderr().is_terminal() && elapsed >= QUIET_TIME {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("dual: {msg} {wide_bar} {bytes}/{total_bytes}");
                ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            });
            bar.set_length(total);
            bar.set_position(done);
            bar.set_message(doing);
            // A terminal that cannot redraw a line gets the lines of a log.
            if !bar.is_hidden() {
                return;
            }
        }
        if elapsed >= self.next_line {
            self.next_line = elapsed + elapsed.min(MAX_LINE_PAUSE);
            report::note(format!("{doing}: {} of {}", HumanBytes(done), HumanBytes(total)));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
