//! One command, from the request to its end.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::keyboard::Keyboard;
use super::rest::Rest;
use super::signal_watcher::SignalWatcher;
use super::stdio::Plan;
use super::witness::Witness;
use super::{CallerError, RemoteCommand};
use crate::common::model::report::{self, Failure};
use crate::common::proto::{Command, Finding, Outcome, Refusal, Relay, SessionRequest, ToCaller, ToRunner};
use crate::common::sys::signals::{self, Dispositions, LinuxSignal, Override, SignalPipe};
use crate::common::sys::{process, processes, sockets};

/// The signal watcher and the witness are forked only after this long, to spare quick commands the cost. Until then,
/// every signal counts as sent to the group.
const WATCHER_DELAY: Duration = Duration::from_millis(60);

/// How long the runner may be silent after a signal that asks the command to end. After that the runner counts as
/// paused or cut off, and the caller ends by the signal itself. The runner kills the command when it notices.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(4);

const PID_POLL_INTERVAL: Duration = Duration::from_millis(500);

type Ending = Result<Outcome, Refusal>;

pub fn run(mut relay: Relay, request: &RemoteCommand, report: &dyn Fn(Finding)) -> Result<Ending, CallerError> {
    let plan = Plan::new(request).map_err(CallerError::io("look at the command's descriptors"))?;
    let signal_pipe = SignalPipe::new(signals::forwardable()).map_err(CallerError::io("catch signals"))?;
    let (inherited, mut environment) = (signal_pipe.inherited(), request.environment.clone());
    if let Some(flags) = &plan.make_flags {
        environment.set("MAKEFLAGS", flags);
    }
    let command = Command {
        signals: inherited.clone(),
        descriptors: plan.descriptors.clone(),
        terminal: plan.keyboard.as_ref().map(Keyboard::description),
        ..request.to_message(&environment)
    };
    relay
        .framed
        .send_with(
            &SessionRequest::Run(Box::new(command)),
            &plan.passed.iter().map(AsFd::as_fd).collect::<Vec<BorrowedFd<'_>>>(),
        )
        .map_err(CallerError::io("hand the command its descriptors"))?;

    let mut session = Session::new(relay, plan, request, report, signal_pipe, inherited);
    let ending = session.watch();
    let _ = session.relay.wait(&[], Some(Duration::ZERO));
    let is_hurried = session.was_told_to_end;
    let is_cut_short = ending.is_err() || session.relay.fault.is_some() || session.unanswered.is_some();
    let has_survivors = session.has_survivors && !is_cut_short;
    let (mut rest, signal_pipe) = session.into_rest();
    if !has_survivors {
        rest.dismiss_witness();
    }
    // Whoever ends a tree may signal this process twice. If the second signal killed it, the survivors would be killed.
    let _still_catches = (has_survivors && is_hurried).then_some(signal_pipe);
    let _readers_may_leave = Override::ignore(libc::SIGPIPE);
    rest.deliver(is_hurried).map_err(CallerError::io("pass on the command's output"))?;
    let ending = match (ending, rest.relay.fault.take(), rest.relay.lost_bytes) {
        (_, Some(fault), _) => Err(CallerError::Descriptor(fault)),
        (Ok(Ok(_)), _, Some(error)) => {
            Err(CallerError::Io { action: "write the command's output", cause: error.into() })
        }
        (ending, ..) => ending.map_err(|_| CallerError::Lost),
    };
    // The command's own output is complete by now, so its outcome stands even if the fork fails.
    if !is_cut_short
        && rest.is_expected()
        && let Err(cause) = process::fork_with(rest, Rest::serve)
    {
        let message = format!("processes that the command left running may have lost their input and output: {cause}");
        report::warn(
            Failure::new(message).hint("if the limit on processes is reached, end some; `ulimit -u` shows it"),
        );
    }
    ending
}

/// The fields are dropped in order, so the terminal is restored before signals can kill this process again.
struct Session<'a> {
    relay: Relay,
    plan: Plan,
    request: &'a RemoteCommand,
    report: &'a dyn Fn(Finding),
    started: Option<Instant>,
    watcher: Option<SignalWatcher>,
    witness: Option<Witness>,
    has_survivors: bool,
    /// The caller has forwarded a stop signal. So if the command reports a stop, the caller's group has had that signal
    /// already.
    sent_stop: bool,
    was_told_to_end: bool,
    unanswered: Option<Unanswered>,
    signal_timeout: Duration,
    inherited: Dispositions,
    /// Those of the command's `visible_pids` that still run.
    visible_pids: Vec<i32>,
    signal_pipe: SignalPipe,
}

/// A signal that the runner has not yet confirmed.
struct Unanswered {
    signal: i32,
    deadline: Instant,
    /// How many bytes had come from the runner when the deadline was set.
    heard: u64,
}

impl<'a> Session<'a> {
    fn new(
        relay: Relay,
        plan: Plan,
        request: &'a RemoteCommand,
        report: &'a dyn Fn(Finding),
        signal_pipe: SignalPipe,
        inherited: Dispositions,
    ) -> Self {
        Self {
            relay,
            plan,
            request,
            report,
            started: None,
            watcher: None,
            witness: None,
            has_survivors: false,
            sent_stop: false,
            was_told_to_end: false,
            unanswered: None,
            signal_timeout: SIGNAL_TIMEOUT,
            inherited,
            visible_pids: request.visible_pids.clone(),
            signal_pipe,
        }
    }

    fn watch(&mut self) -> io::Result<Ending> {
        loop {
            while let Some(message) = self.relay.message()? {
                if let Some(ending) = self.handle_message(message)? {
                    return Ok(ending);
                }
            }
            if self.relay.framed.is_closed() || self.relay.fault.is_some() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let answer_due = self.answer_due();
            if answer_due == Some(Duration::ZERO)
                && let Some(unanswered) = &self.unanswered
            {
                return Ok(Ok(Outcome::Signal(LinuxSignal::of(unanswered.signal))));
            }
            let watcher_due = match (self.started, &self.watcher) {
                (Some(started), None) => Some(WATCHER_DELAY.saturating_sub(started.elapsed())),
                _ => None,
            };
            let mut keyboard = if self.started.is_some() { self.plan.keyboard.as_mut() } else { None };
            if let Some(keyboard) = &mut keyboard {
                keyboard.refresh(&mut self.relay);
            }

            let timeout = keyboard
                .as_ref()
                .and_then(|keyboard| keyboard.timeout())
                .into_iter()
                .chain(watcher_due)
                .chain(answer_due)
                .chain((!self.visible_pids.is_empty()).then_some(PID_POLL_INTERVAL))
                .min();
            let keys = keyboard.as_ref().and_then(|keyboard| keyboard.watched());
            let witness = self.witness.as_ref().map(AsFd::as_fd);
            let has_keys = keys.is_some();
            let others: Vec<BorrowedFd<'_>> =
                [self.signal_pipe.as_fd()].into_iter().chain(keys).chain(witness).collect();
            let ready = self.relay.wait(&others, timeout)?;
            if has_keys
                && ready[1]
                && let Some(keyboard) = keyboard
            {
                keyboard.on_keys(&mut self.relay);
            }
            for ended in self.visible_pids.extract_if(.., |&mut pid| !processes::exists(pid)) {
                self.relay.send(&ToRunner::ProcessEnded(ended));
            }
            if ready[0] {
                for signal in self.signal_pipe.caught() {
                    self.forward(signal);
                }
            }
            if ready.last() == Some(&true) {
                self.witness = self.witness.take().and_then(|witness| witness.report(&mut self.relay));
            }
            if watcher_due.is_some_and(|due| due.is_zero()) {
                self.start_watcher();
                // If the fork has failed, this makes it be tried again after another delay.
                self.started = Some(Instant::now());
            }
        }
    }

    /// The watcher cannot have seen a signal that came before its fork, so such a signal still counts as sent to the
    /// group.
    fn start_watcher(&mut self) {
        let mut watcher = SignalWatcher::start(self.relay.framed.as_fd()).ok();
        for signal in self.signal_pipe.caught() {
            // If the signal came just after the fork, asking about it clears it in the watcher.
            watcher.take_if(|watcher| watcher.saw(signal).is_err());
            self.forward(signal);
        }
        self.watcher = watcher;
        if self.witness.is_none() {
            self.witness = Witness::start(self.relay.framed.as_fd()).ok();
        }
    }

    /// How long the runner still has to confirm a signal. Its answer may be queued behind output on a slow link, so any
    /// bytes from it restart the wait.
    fn answer_due(&mut self) -> Option<Duration> {
        let unanswered = self.unanswered.as_mut()?;
        if std::mem::replace(&mut unanswered.heard, self.relay.framed.heard) != self.relay.framed.heard {
            unanswered.deadline = Instant::now() + self.signal_timeout;
        }
        Some(unanswered.deadline.saturating_duration_since(Instant::now()))
    }

    fn handle_message(&mut self, message: ToCaller) -> io::Result<Option<Ending>> {
        match message {
            ToCaller::Started => {
                self.plan.connect(&mut self.relay)?;
                self.started = Some(Instant::now());
            }
            ToCaller::NotStarted(refusal) => {
                // A signal has asked the command to end, so an `auto` rule must not go on to run the host's program.
                let signal = self.unanswered.take().map(|unanswered| LinuxSignal::of(unanswered.signal));
                return Ok(Some(signal.map(Outcome::Signal).ok_or(refusal)));
            }
            ToCaller::Finding(finding) => (self.report)(finding),
            // The message's arrival has woken this process already, and `stop` has done the rest.
            ToCaller::Continued => {}
            ToCaller::Signalled => self.unanswered = None,
            ToCaller::Survivors(has_survivors) => self.has_survivors = has_survivors,
            ToCaller::Ended(outcome) => {
                self.unanswered = None;
                return Ok(Some(Ok(outcome)));
            }
            ToCaller::WantsKeys(mode) => {
                if let Some(keyboard) = &mut self.plan.keyboard {
                    keyboard.want(mode);
                    keyboard.refresh(&mut self.relay);
                }
            }
            ToCaller::Stopped(signal) => self.stop(signal.native())?,
            ToCaller::Connected { channel, index } => {
                let socket = self.request.sockets.get(index as usize).ok_or_else(|| io::ErrorKind::NotFound.into());
                self.relay.answer(channel, socket.and_then(|(path, _)| sockets::connect(path)));
            }
        }
        Ok(None)
    }

    fn forward(&mut self, signal: i32) {
        let whole_group = match self.watcher.as_mut().map(|watcher| watcher.saw(signal)) {
            Some(Ok(saw)) => saw,
            _ => {
                self.watcher = None;
                true
            }
        };
        match signal {
            libc::SIGCONT => return self.resume(),
            // The pty sends its own SIGWINCH when its size changes.
            libc::SIGWINCH if self.plan.keyboard.as_mut().is_some_and(|keyboard| keyboard.resize(&mut self.relay)) => {
                return;
            }
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.sent_stop = true,
            _ if signals::ENDING.contains(&signal) && !self.inherited.spares(signal) => {
                self.was_told_to_end = true;
                let (deadline, heard) = (Instant::now() + self.signal_timeout, self.relay.framed.heard);
                self.unanswered.get_or_insert(Unanswered { signal, deadline, heard });
            }
            _ => {}
        }
        self.relay.send(&ToRunner::Signal { signal: LinuxSignal::of(signal), whole_group });
    }

    /// Stops as the command did, and returns when continued.
    fn stop(&mut self, signal: i32) -> io::Result<()> {
        // In a native run the terminal, or an editor that suspends itself, stops the whole job.
        let whole_group =
            !std::mem::take(&mut self.sent_stop) && signal != libc::SIGSTOP && self.plan.keyboard.is_some();
        if let Some(keyboard) = &mut self.plan.keyboard {
            keyboard.restore();
        }
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            absent => absent.insert(SignalWatcher::start(self.relay.framed.as_fd())?),
        };
        if !self.relay.framed.has_unread() {
            watcher.watch_during(|| signals::stop(signal, whole_group));
        }

        let caught = self.signal_pipe.caught();
        // The kernel does not stop an orphaned job, because no shell could continue it. The job's reads fail instead.
        let is_orphaned = !caught.contains(&libc::SIGCONT) && !self.relay.framed.has_unread();
        if is_orphaned
            && matches!(signal, libc::SIGTTIN | libc::SIGTTOU)
            && let Some(keyboard) = &mut self.plan.keyboard
        {
            keyboard.hang_up(&mut self.relay);
        }
        caught.into_iter().filter(|&signal| signal != libc::SIGCONT).for_each(|signal| self.forward(signal));
        self.resume();
        Ok(())
    }

    fn resume(&mut self) {
        let mut foreground = None;
        if self.started.is_some()
            && let Some(keyboard) = &mut self.plan.keyboard
        {
            keyboard.resume(&mut self.relay);
            keyboard.resize(&mut self.relay);
            foreground = keyboard.foreground_modes();
        }
        self.relay.send(&ToRunner::Resume { continued: true, foreground });
    }

    fn into_rest(self) -> (Rest, SignalPipe) {
        (Rest { relay: self.relay, witness: self.witness, inherited: self.inherited }, self.signal_pipe)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::common::command::caller::Streams;
    use crate::common::proto::{End, Flow, Framed, frames};

    /// The caller's end, and the supervisor's.
    fn connected() -> (Relay, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (Relay::new(Framed::new(ours.into(), false).unwrap()), theirs)
    }

    fn request() -> RemoteCommand {
        RemoteCommand { streams: Streams::ToStderr, ..RemoteCommand::default() }
    }

    fn raise(signal: i32) {
        signals::send(std::process::id() as i32, signal);
    }

    #[test]
    fn a_signal_just_before_the_watcher_starts_goes_to_the_group() {
        assert!(process::passes_alone(|| {
            let ((relay, mut supervisor), request) = (connected(), request());
            let signal_pipe = SignalPipe::new([libc::SIGINT]).unwrap();
            let mut session =
                Session::new(relay, Plan::default(), &request, &|_| {}, signal_pipe, Dispositions::default());
            raise(libc::SIGINT);
            session.start_watcher();
            session.relay.framed.flush();
            assert!(session.watcher.is_some());
            assert!(matches!(frames::read_one(&mut supervisor), Ok(ToRunner::Signal { whole_group: true, .. })));
        }));
    }

    #[test]
    fn a_signal_is_not_lost_with_a_command_that_does_not_start() {
        assert!(process::passes_alone(|| {
            let (relay, supervisor) = connected();
            let send = |message: ToCaller| (&supervisor).write_all(&frames::encode(&message)).unwrap();
            // This finding gives the test a moment at which the request is under way.
            send(ToCaller::Finding(Finding::Unmonitored(String::new())));
            let report = |_: Finding| {
                raise(libc::SIGTERM);
                send(ToCaller::NotStarted(Refusal::NotFound));
            };
            let ending = run(relay, &request(), &report).unwrap();
            assert_eq!(ending, Ok(Outcome::Signal(LinuxSignal::of(libc::SIGTERM))));
        }));
    }

    #[test]
    fn a_failed_fork_does_not_replace_the_outcome_of_a_finished_command() {
        assert!(process::passes_alone(|| {
            // dual does not fork a process that has a second thread.
            std::thread::spawn(|| std::thread::sleep(Duration::from_secs(120)));
            let (relay, mut supervisor) = connected();
            // No end of file is sent, as when the command has left a process that holds its output.
            let messages = [ToCaller::Started, ToCaller::Ended(Outcome::Code(7))];
            supervisor.write_all(&messages.map(|message| frames::encode(&message)).concat()).unwrap();
            assert_eq!(run(relay, &request(), &|_| {}).unwrap(), Ok(Outcome::Code(7)));
        }));
    }

    #[test]
    fn a_silent_supervisor_does_not_keep_a_signal_from_ending_the_caller() {
        assert!(process::passes_alone(|| {
            let ((relay, _silent_supervisor), request) = (connected(), request());
            let signal_pipe = SignalPipe::new([libc::SIGTERM]).unwrap();
            let mut session =
                Session::new(relay, Plan::default(), &request, &|_| {}, signal_pipe, Dispositions::default());
            session.signal_timeout = Duration::from_millis(20);
            raise(libc::SIGTERM);
            assert_eq!(session.watch().unwrap(), Ok(Outcome::Signal(LinuxSignal::of(libc::SIGTERM))));
        }));
    }

    #[test]
    fn a_stream_that_was_left_running_ends_behind_another_message() {
        let ((mut relay, mut supervisor), (_reader, writer)) = (connected(), io::pipe().unwrap());
        relay.add_sink(1, End::private(writer).unwrap());
        let frames = [frames::encode(&ToCaller::Continued), frames::encode_flow(&Flow::EndOfFile { channel: 1 })];
        supervisor.write_all(&frames.concat()).unwrap();
        let (done, has_ended) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            done.send(Rest { relay, witness: None, inherited: Dispositions::default() }.serve())
        });
        assert_eq!(has_ended.recv_timeout(Duration::from_secs(20)), Ok(0));
    }
}
