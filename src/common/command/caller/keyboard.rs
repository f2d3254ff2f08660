//! The caller's terminal while a routed command runs.
//!
//! The terminal is left alone until the command wants the keyboard. Then it is made raw, and keys are relayed to the
//! command's pty while the caller is in the foreground. The modes are restored however the caller ends.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, fcntl_getfl, fstat, open};
use rustix::termios::{LocalModes, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp};

use super::RemoteCommand;
use super::saved_modes::{self, SavedModes};
use crate::common::proto::{End, KeyMode, Reading, Relay, TERMINAL, Terminal, ToRunner};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::processes::{self, own_group};
use crate::common::sys::signals::Override;
use crate::common::sys::terminal::{Modes, Size, in_foreground, session, set_modes};

/// How often to ask whether the command reads, while keys wait.
const ASK_INTERVAL: Duration = Duration::from_millis(200);
/// `fg` sends no signal to a job that is running, so a caller in the background must poll.
const FOREGROUND_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The size of a terminal's line buffer.
const MAX_TYPED: usize = 4000;

pub struct Keyboard {
    terminal: OwnedFd,
    /// The directory for `saved_modes`.
    directory: PathBuf,
    state: State,
    wanted: Option<KeyMode>,
    size: Size,
    next_ask: Instant,
    /// The terminal is the pty of another runner, because this caller was started by a routed command or a host
    /// command.
    is_nested: bool,
    /// The keys behind the outer runner's probe are still in the outer terminal, which has echoed them. They arrive
    /// next.
    awaits_typed: bool,
}

enum State {
    Background,
    Cooked,
    Raw { saved: SavedModes, mode: KeyMode },
    HungUp,
}

impl Keyboard {
    /// The controlling terminal, or else a terminal among the caller's descriptors.
    pub fn find(inherited: &[Inherited], request: &RemoteCommand) -> Option<Self> {
        let controlling = open("/dev/tty", OFlags::RDWR | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()).ok();
        let is_two_way =
            |given: &&Inherited| isatty(given) && fcntl_getfl(given).is_ok_and(|flags| flags.contains(OFlags::RDWR));
        let terminal =
            controlling.or_else(|| inherited.iter().take(3).find(is_two_way)?.as_fd().try_clone_to_owned().ok())?;
        let state = if in_foreground(&terminal) { State::Cooked } else { State::Background };
        Some(Self {
            size: Size::of(&terminal),
            is_nested: request.is_nested || is_a_host_commands(&terminal),
            terminal,
            directory: request.terminals.clone(),
            state,
            wanted: None,
            next_ask: Instant::now(),
            awaits_typed: false,
        })
    }

    pub fn is(&self, descriptor: BorrowedFd<'_>) -> bool {
        let device = |descriptor: BorrowedFd<'_>| fstat(descriptor).map(|file| file.st_rdev).ok();
        let same_session = || session(descriptor).is_some_and(|id| session(&self.terminal) == Some(id));
        isatty(descriptor) && (same_session() || device(descriptor) == device(self.terminal.as_fd()))
    }

    pub fn description(&self) -> Terminal {
        Terminal { size: self.size, foreground: self.foreground_modes() }
    }

    /// The user's own modes. `None` in the background.
    pub fn foreground_modes(&self) -> Option<Modes> {
        match &self.state {
            State::Cooked => saved_modes::of_others(&self.directory, self.terminal.as_fd())
                .or_else(|| tcgetattr(&self.terminal).ok().map(|modes| Modes::of(&modes))),
            State::Raw { saved, .. } => Some(Modes::of(&saved.modes)),
            State::Background | State::HungUp => None,
        }
    }

    pub fn connect(&self, relay: &mut Relay) -> io::Result<()> {
        relay.add_sink(TERMINAL, End::terminal(self.terminal.as_fd())?);
        relay.add_source(TERMINAL, End::terminal(self.terminal.as_fd())?, Reading::Ahead);
        relay.pause(TERMINAL, true);
        Ok(())
    }

    pub fn want(&mut self, mode: KeyMode) {
        self.wanted = Some(mode);
    }

    /// Tells the runner if the terminal's size has changed. Returns whether it has.
    pub fn resize(&mut self, relay: &mut Relay) -> bool {
        let size = Size::of(&self.terminal);
        let is_new = std::mem::replace(&mut self.size, size) != size;
        if is_new {
            relay.send(&ToRunner::Resize(size));
        }
        is_new
    }

    /// Sets the terminal's modes to suit what the command wants, and whether the caller is in the foreground.
    pub fn refresh(&mut self, relay: &mut Relay) {
        // An outer runner takes its pty away for a moment, to probe whether anything reads. A real move to the
        // background looks the same, but comes with a SIGCONT.
        let may_be_asked = self.is_nested && !matches!(self.state, State::Background);
        let is_question = |group: i32| may_be_asked && session(&self.terminal) == Some(group);
        let foreground = tcgetpgrp(&self.terminal).map(|group| group.as_raw_pid());
        let is_in_background = foreground.is_ok_and(|group| group != own_group() && !is_question(group));
        self.follow(is_in_background, relay);
    }

    /// Like `refresh`, after a SIGCONT.
    pub fn resume(&mut self, relay: &mut Relay) {
        self.follow(!in_foreground(&self.terminal), relay);
    }

    fn follow(&mut self, is_in_background: bool, relay: &mut Relay) {
        if matches!(self.state, State::HungUp) {
            return;
        }
        let Ok(modes) = tcgetattr(&self.terminal) else { return self.hang_up(relay) };
        if is_in_background != matches!(self.state, State::Background) {
            // Whoever took the terminal has set its own modes, so none are put back.
            self.state = if is_in_background { State::Background } else { State::Cooked };
            relay.send(&ToRunner::Resume { continued: false, foreground: self.foreground_modes() });
            self.resize(relay);
        }
        match (&self.state, self.wanted) {
            (State::Cooked, Some(mode)) => {
                // During an outer runner's probe, changing the modes stops this caller, and that stop answers the
                // probe. The signal must not be forwarded to the command.
                let _stops = self.is_nested.then(|| [libc::SIGTTIN, libc::SIGTTOU].map(Override::reset));
                let saved = SavedModes::save(&self.directory, self.terminal.as_fd(), modes.clone());
                self.disable_end_of_file(&modes);
                let mut typed = self.read_lines(&modes);
                self.state = State::Raw { saved, mode };
                self.make_raw(mode);
                // An unfinished line can be read only now that the terminal is raw.
                if modes.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO) {
                    typed.extend(self.read_once().unwrap_or_default());
                }
                self.pass_typed(typed, relay);
            }
            (State::Raw { mode, .. }, Some(wanted)) if *mode != wanted => self.make_raw(wanted),
            _ => {}
        }
        relay.pause(TERMINAL, self.awaits_typed || !matches!(self.state, State::Raw { .. }));
    }

    fn pass_typed(&mut self, keys: Vec<u8>, relay: &mut Relay) {
        if !keys.is_empty() {
            self.awaits_typed = false;
            relay.send(&ToRunner::Typed(keys));
        }
    }

    /// Makes Ctrl-D an ordinary key. The kernel stores an end of file as a NUL byte, and once the terminal is raw that
    /// is what a read gives. So no new end of file may arrive between `read_lines` and `make_raw`.
    fn disable_end_of_file(&self, modes: &Termios) {
        let mut without = modes.clone();
        without.special_codes[SpecialCodeIndex::VEOF] = libc::_POSIX_VDISABLE;
        let _ = set_modes(&self.terminal, &without);
    }

    /// Finished lines must be read before the modes change, or an end of file among them is lost.
    fn read_lines(&self, modes: &Termios) -> Vec<u8> {
        let mut typed = Vec::new();
        while modes.local_modes.contains(LocalModes::ICANON) && typed.len() < MAX_TYPED {
            let Some(line) = self.read_once() else { break };
            typed.extend(&line);
            if !line.ends_with(b"\n") {
                typed.push(modes.special_codes[SpecialCodeIndex::VEOF]);
            }
        }
        typed
    }

    fn read_once(&self) -> Option<Vec<u8>> {
        if !poll::is_ready(self.terminal.as_fd(), Interest::Read) {
            return None;
        }
        let mut keys = [0; 4096];
        let count = rustix::io::read(&self.terminal, &mut keys).ok()?;
        Some(keys[..count].to_vec())
    }

    fn make_raw(&mut self, mode: KeyMode) {
        let State::Raw { saved: SavedModes { modes: saved, .. }, mode: current } = &mut self.state else { return };
        *current = mode;
        let mut raw = saved.clone();
        raw.make_raw();
        raw.control_modes = saved.control_modes;
        raw.local_modes.set(LocalModes::ISIG, mode.signals);
        if mode.newlines {
            raw.output_modes = saved.output_modes;
        }
        let _ = set_modes(&self.terminal, &raw);
    }

    pub fn restore(&mut self) {
        if matches!(self.state, State::Raw { .. })
            && let State::Raw { saved, .. } = std::mem::replace(&mut self.state, State::Cooked)
            && let Some(modes) = saved.release()
            && in_foreground(&self.terminal)
        {
            let _ = set_modes(&self.terminal, &modes);
        }
    }

    pub fn hang_up(&mut self, relay: &mut Relay) {
        self.state = State::HungUp;
        relay.close(TERMINAL);
        relay.send(&ToRunner::HangUp);
    }

    /// The terminal, if keys that arrive there are to be reported with `on_keys` now.
    pub fn watched(&self) -> Option<BorrowedFd<'_>> {
        let is_watched = match self.state {
            State::Cooked => Instant::now() >= self.next_ask,
            State::Raw { .. } => self.awaits_typed,
            State::Background | State::HungUp => false,
        };
        is_watched.then(|| self.terminal.as_fd())
    }

    pub fn on_keys(&mut self, relay: &mut Relay) {
        if matches!(self.state, State::Raw { .. }) {
            self.awaits_typed = false;
            return self.pass_typed(self.read_once().unwrap_or_default(), relay);
        }
        self.awaits_typed = self.is_nested;
        // A nested caller is itself probed at that interval, and must be ready again before the next probe.
        self.next_ask = Instant::now() + if self.is_nested { ASK_INTERVAL / 2 } else { ASK_INTERVAL };
        relay.send(&ToRunner::KeysWaiting);
    }

    /// How long until `refresh` or `watched` is due. Call this before `watched`, or the interval could end between the
    /// two calls and never wake the caller.
    pub fn timeout(&self) -> Option<Duration> {
        match self.state {
            State::Background => Some(FOREGROUND_POLL_INTERVAL),
            State::Cooked => self.next_ask.checked_duration_since(Instant::now()),
            State::Raw { .. } | State::HungUp => None,
        }
    }
}

/// Whether the terminal is the pty of a host command, whose session dual leads. A shim that leads its own session does
/// not count.
fn is_a_host_commands(terminal: &OwnedFd) -> bool {
    session(terminal).is_some_and(|leader| leader != own_group() && processes::runs_this_program(leader))
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.restore();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::net::UnixStream;

    use rustix::process::{Pid, WaitOptions, WaitStatus, getpid, setpgid, setsid, waitpid};
    use rustix::pty::{ptsname, unlockpt};
    use rustix::termios::tcsetpgrp;

    use super::*;
    use crate::common::proto::{Framed, frames};
    use crate::common::sys::process;
    use crate::common::sys::signals::{self, SignalPipe};

    /// The master and the slave of a new session's terminal.
    fn controlling_terminal() -> (OwnedFd, OwnedFd) {
        setsid().unwrap();
        let master = open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY, Mode::empty()).unwrap();
        unlockpt(&master).unwrap();
        let slave = open(ptsname(&master, Vec::new()).unwrap(), OFlags::RDWR, Mode::empty()).unwrap();
        (master, slave)
    }

    /// The keyboard of a caller whose terminal the session's leader has just taken.
    fn asked_keyboard(slave: &OwnedFd, request: &RemoteCommand) -> Keyboard {
        let ignored = Override::ignore(libc::SIGTTOU);
        setpgid(None, None).and_then(|()| tcsetpgrp(slave, getpid())).unwrap();
        let keyboard = Keyboard::find(&[], request).unwrap();
        tcsetpgrp(slave, Pid::from_raw(processes::own_session()).unwrap()).unwrap();
        drop(ignored);
        signals::reset_all();
        keyboard
    }

    /// Runs such a caller, and returns the status with which it ends or stops.
    fn during_a_question(caller: fn(&mut Keyboard, &mut Relay) -> bool) -> WaitStatus {
        let (master, slave) = controlling_terminal();
        let directory = tempfile::tempdir().unwrap();
        let request = RemoteCommand { terminals: directory.path().into(), ..RemoteCommand::default() };
        let child = process::fork(|| {
            let mut keyboard = asked_keyboard(&slave, &request);
            let _forwarded = SignalPipe::new([libc::SIGTTIN, libc::SIGTTOU]).unwrap();
            let (ours, _theirs) = UnixStream::pair().unwrap();
            i32::from(!caller(&mut keyboard, &mut Relay::new(Framed::new(ours.into(), false).unwrap())))
        });
        let (child, status) = waitpid(child.ok(), WaitOptions::UNTRACED).unwrap().unwrap();
        if status.stopped() {
            signals::send(child.as_raw_pid(), libc::SIGKILL);
        }
        // Closing the master hangs up on this process.
        std::mem::forget(master);
        status
    }

    #[test]
    fn a_question_is_no_move_to_the_background_without_a_sigcont() {
        assert!(process::passes_alone(|| {
            let status = during_a_question(|keyboard, relay| {
                keyboard.refresh(relay);
                let has_stayed = keyboard.foreground_modes().is_some();
                keyboard.resume(relay);
                has_stayed && keyboard.foreground_modes().is_none()
            });
            assert_eq!(status.exit_status(), Some(0));
        }));
    }

    #[test]
    fn an_end_of_file_that_comes_while_the_caller_is_stopped_is_passed_on() {
        assert!(process::passes_alone(|| {
            let (master, slave) = controlling_terminal();
            let (directory, (ours, mut theirs)) = (tempfile::tempdir().unwrap(), UnixStream::pair().unwrap());
            let request =
                RemoteCommand { terminals: directory.path().into(), is_nested: true, ..RemoteCommand::default() };
            let child = process::fork(|| {
                let mut keyboard = asked_keyboard(&slave, &request);
                let mut relay = Relay::new(Framed::new(ours.into(), false).unwrap());
                keyboard.want(KeyMode { signals: true, newlines: true });
                keyboard.refresh(&mut relay);
                relay.framed.flush();
                0
            });
            let (child, status) = waitpid(child.ok(), WaitOptions::UNTRACED).unwrap().unwrap();
            assert!(status.stopped());

            let _ignored = Override::ignore(libc::SIGTTOU);
            rustix::io::write(&master, b"abc\n\x04").unwrap();
            assert!(poll::wait(&[(slave.as_fd(), Interest::Read)], None).unwrap()[0]);
            tcsetpgrp(&slave, child).unwrap();
            signals::send(child.as_raw_pid(), libc::SIGCONT);
            let Ok(ToRunner::Typed(keys)) = frames::read_one(&mut theirs) else { panic!("no keys came") };
            assert_eq!(keys, b"abc\n\x04");
            std::mem::forget(master);
        }));
    }

    #[test]
    fn a_caller_that_wants_the_keys_answers_a_question_by_stopping() {
        assert!(process::passes_alone(|| {
            let status = during_a_question(|keyboard, relay| {
                keyboard.want(KeyMode { signals: true, newlines: true });
                keyboard.refresh(relay);
                true
            });
            assert_eq!(status.stopping_signal(), Some(libc::SIGTTOU));
        }));
    }
}
