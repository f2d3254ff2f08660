//! Terminal modes and sizes, in a form that means the same on macOS and Linux.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Code};
use rustix::termios::{Termios, Winsize};
use serde::{Deserialize, Serialize};

const CODES: [Code; 16] = [
    Code::VINTR,
    Code::VQUIT,
    Code::VSUSP,
    Code::VERASE,
    Code::VKILL,
    Code::VEOF,
    Code::VTIME,
    Code::VMIN,
    Code::VSTART,
    Code::VSTOP,
    Code::VEOL,
    Code::VREPRINT,
    Code::VDISCARD,
    Code::VWERASE,
    Code::VLNEXT,
    Code::VEOL2,
];

/// A terminal's modes. The flags are stored by name, because their values differ between systems.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Modes {
    flags: Vec<String>,
    codes: [u8; 16],
}

impl Modes {
    pub fn of(termios: &Termios) -> Self {
        let input = termios.input_modes.iter_names().map(|(name, _)| name);
        let output = termios.output_modes.iter_names().map(|(name, _)| name);
        let local = termios.local_modes.iter_names().map(|(name, _)| name);
        // The kernel sets these two for its own bookkeeping.
        let names = input.chain(output).chain(local).filter(|name| !matches!(*name, "PENDIN" | "FLUSHO"));
        let portable = |code: u8| if code == libc::_POSIX_VDISABLE { 0 } else { code };
        Self {
            flags: names.map(String::from).collect(),
            codes: CODES.map(|code| portable(termios.special_codes[code])),
        }
    }

    pub fn apply(&self, terminal: impl AsFd) -> io::Result<()> {
        let mut termios = termios::tcgetattr(&terminal)?;
        self.copy_to(&mut termios);
        set_modes(terminal, &termios)
    }

    pub fn copy_to(&self, termios: &mut Termios) {
        termios.input_modes = self.flags.iter().filter_map(|name| InputModes::from_name(name)).collect();
        termios.output_modes = self.flags.iter().filter_map(|name| OutputModes::from_name(name)).collect();
        termios.local_modes = self.flags.iter().filter_map(|name| LocalModes::from_name(name)).collect();
        for (code, value) in CODES.into_iter().zip(self.codes) {
            termios.special_codes[code] =
                if value == 0 && !matches!(code, Code::VMIN | Code::VTIME) { libc::_POSIX_VDISABLE } else { value };
        }
    }

    /// Whether the interrupt, quit and suspend keys are the same in both.
    pub fn same_signal_keys(&self, other: &Self) -> bool {
        self.codes[..3] == other.codes[..3]
    }
}

/// Opens a new pty, and returns its master and its slave. Neither blocks.
pub fn open_pty() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let master = open("/dev/ptmx", flags, Mode::empty())?;
    grantpt(&master)?;
    unlockpt(&master)?;
    let slave = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    Ok((master, slave))
}

pub fn set_modes(terminal: impl AsFd, termios: &Termios) -> io::Result<()> {
    Ok(termios::tcsetattr(terminal, OptionalActions::Now, termios)?)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
    pixels: (u16, u16),
}

impl Size {
    pub fn of(terminal: impl AsFd) -> Self {
        termios::tcgetwinsize(terminal).map_or(Self::default(), |size| Self {
            rows: size.ws_row,
            columns: size.ws_col,
            pixels: (size.ws_xpixel, size.ws_ypixel),
        })
    }

    pub fn apply(self, terminal: impl AsFd) -> io::Result<()> {
        let (ws_xpixel, ws_ypixel) = self.pixels;
        Ok(termios::tcsetwinsize(terminal, Winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel, ws_ypixel })?)
    }
}

/// Whether this process may read the terminal. It always may if that is not its controlling terminal.
pub fn in_foreground(terminal: impl AsFd) -> bool {
    termios::tcgetpgrp(terminal).map_or(true, |group| group.as_raw_pid() == super::processes::own_group())
}

/// The session of this process's controlling terminal, or `None` for any other file. It is 0 if the session's leader
/// lies outside this pid namespace.
pub fn session(terminal: impl AsFd) -> Option<i32> {
    // SAFETY: the call takes no pointer, and the descriptor is borrowed for as long as it runs.
    Some(unsafe { libc::tcgetsid(terminal.as_fd().as_raw_fd()) }).filter(|&session| session >= 0)
}
