//! Signals, as the tools' command lines name them.

use std::ffi::{OsString, c_int};

use crate::common::sys::signals;

/// The names of Linux's signals from number 1 on.
pub const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
                         TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH POLL PWR SYS";

pub fn named(text: &str) -> Result<c_int, String> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let listed = (1..).zip(NAMES.split(' ')).find(|(_, known)| *known == name).map(|(number, _)| number);
    let number = listed.or_else(|| name.parse::<u8>().ok().map(c_int::from));
    number.filter(|&number| number <= libc::SIGRTMAX()).ok_or_else(|| "there is no such signal".into())
}

/// Rewrites `-9` and `-KILL` as `--signal=...`, which clap can read.
pub fn spelled_out(arguments: &[OsString]) -> Vec<OsString> {
    let mut arguments = arguments.to_vec();
    let flag = |word: &OsString| Some(word.to_str()?.strip_prefix('-')?.to_string());
    let mut flags = arguments.iter_mut().take_while(|word| *word != "--").filter_map(|word| Some((flag(word)?, word)));
    if let Some((signal, word)) = flags.find(|(flag, _)| named(flag).is_ok()) {
        *word = format!("--signal={signal}").into();
    }
    arguments
}

/// Returns whether the signal was sent. If the process may not be signalled, it says so.
pub fn send(tool: &str, target: i32, signal: c_int) -> bool {
    let sent = signals::try_send(target, signal);
    if let Err(error) = &sent
        && error.raw_os_error() != Some(libc::ESRCH)
    {
        eprintln!("{tool}: killing pid {target} failed: {error}");
    }
    sent.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_told_from_the_other_flags() {
        for (line, expected) in [
            ("-9 node", "--signal=9 node"),
            ("-f -SIGhup node", "-f --signal=SIGhup node"),
            ("-0 node", "--signal=0 node"),
            ("-fx -P 1 node", "-fx -P 1 node"),
            ("-f -- -9", "-f -- -9"),
            ("-99 node", "-99 node"),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(spelled_out(&words).join(" ".as_ref()), expected);
        }
        assert_eq!(["term", "SIGUSR2", "SYS"].map(named), [libc::SIGTERM, libc::SIGUSR2, libc::SIGSYS].map(Ok));
    }
}
