//! fork, exec and exit.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, ptr};

use rustix::process::Pid;

use super::descriptors::{self, Holder};
#[cfg(not(linux))]
pub use super::libproc::name_of;
use super::signals;

/// Forks only a process that has one thread, because the locks of other threads would stay locked in the child.
/// A process that forks often keeps its `Forker`, which holds open the directory that lists its threads.
pub struct Forker {
    #[cfg(linux)]
    threads: (u32, std::fs::File),
}

impl Forker {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            #[cfg(linux)]
            threads: (std::process::id(), std::fs::File::open("/proc/self/task")?),
        })
    }

    /// A directory has two links, and one more for each directory in it. So three links mean one thread.
    #[cfg(linux)]
    fn has_one_thread(&self) -> bool {
        let (pid, threads) = &self.threads;
        *pid == std::process::id() && rustix::fs::fstat(threads).is_ok_and(|threads| threads.st_nlink == 3)
    }

    #[cfg(not(linux))]
    fn has_one_thread(&self) -> bool {
        num_threads::is_single_threaded() == Some(true)
    }

    /// Runs `child` in a forked process, which exits with the code it returns.
    pub fn fork(&self, child: impl FnOnce() -> i32) -> io::Result<Pid> {
        if !self.has_one_thread() {
            return Err(io::Error::other("cannot fork a process that may have other threads"));
        }
        // SAFETY: this is the only thread, so the child's state is whole.
        match unsafe { libc::fork() } {
            0 => {
                // A panic must not unwind into the parent's half of the program.
                let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(125);
                // SAFETY: ends the process, without flushing buffers that the parent also holds.
                unsafe { libc::_exit(code) }
            }
            pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
        }
    }
}

pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    Forker::new()?.fork(child)
}

/// Runs a test that forks in a process with one thread, which the test harness never is.
#[cfg(test)]
pub fn passes_alone(test: fn()) -> bool {
    // SAFETY: libc's allocator is safe after a fork. Any other lock that was held would hang the child, until the alarm.
    let Some(child) = Pid::from_raw(u32::try_from(unsafe { libc::fork() }).unwrap() as i32) else {
        // SAFETY: neither takes a pointer.
        unsafe {
            libc::alarm(120);
            libc::_exit(std::panic::catch_unwind(test).is_err().into())
        }
    };
    let ended = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    ended.is_ok_and(|ended| ended.is_some_and(|(_, status)| status.exit_status() == Some(0)))
}

/// Like `fork`, for a child that lives on and must not hold the parent's pipes and locks. The child gets `state` and
/// nothing else. `main` cannot capture, so the child can reach no other owner of a descriptor.
pub fn fork_with<T: Holder + 'static>(state: T, main: fn(T) -> i32) -> io::Result<Pid> {
    fork(move || {
        signals::forget_pipe();
        // SAFETY: the child never returns to the frames that own the other descriptors.
        unsafe { descriptors::release_all_but(&state.descriptors()) };
        main(state)
    })
}

/// Has this process killed when its parent ends. Only the supervisor asks, and a container is always Linux.
pub fn end_with_parent() -> io::Result<()> {
    #[cfg(linux)]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    Ok(())
}

/// Stops another process's thread as a debugger would, until the calling thread ends. It returns before the thread has
/// stopped. The caller must never wait for that thread, because a signal that was on its way would then be lost.
#[cfg(linux)]
pub fn hold_thread(thread: i32) -> io::Result<()> {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: neither request reads or writes through its last two arguments.
        if unsafe { libc::ptrace(request, thread, ptr::null_mut::<u8>(), ptr::null_mut::<u8>()) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Arguments and environment, ready for execve. Nothing is left allocated when that succeeds.
pub struct Launch {
    argv: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    /// `sh`, a place for the script's path, and the arguments.
    script_argv: Vec<Cell<*const c_char>>,
    _strings: [Vec<CString>; 2],
}

impl Launch {
    pub fn new(argv: &[impl AsRef<OsStr>], environment: &[impl AsRef<OsStr>]) -> io::Result<Self> {
        let strings = [c_strings(argv)?, c_strings(environment)?];
        let [argv, environment] = strings.each_ref().map(|words| pointers(words));
        let script_argv =
            [c"sh".as_ptr(), ptr::null()].into_iter().chain(argv.iter().skip(1).copied()).chain([ptr::null()]);
        Ok(Self { script_argv: script_argv.map(Cell::new).collect(), argv, environment, _strings: strings })
    }

    /// A bare execve, which leaves signals and descriptors as they are. As in a shell, an executable
    /// text file with no `#!` line is a script for `/bin/sh`. Returns only on failure.
    pub fn exec(&self, program: &CStr) -> io::Error {
        let execve = |program: &CStr, argv: *const *const c_char| {
            // SAFETY: both lists end in a null pointer, and their strings outlive the call.
            unsafe { libc::execve(program.as_ptr(), argv, self.environment.as_ptr()) };
            io::Error::last_os_error()
        };
        let error = execve(program, self.argv.as_ptr());
        if error.raw_os_error() != Some(libc::ENOEXEC) || is_binary(OsStr::from_bytes(program.to_bytes()).as_ref()) {
            return error;
        }
        self.script_argv[1].set(program.as_ptr());
        execve(c"/bin/sh", self.script_argv.as_ptr().cast())
    }
}

/// Says why a file that exists could not be run.
pub fn why_not_run(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "the interpreter or loader that it names is not there".into(),
        _ => error.to_string(),
    }
}

/// The first bytes of a file, as many as the kernel reads of a `#!` line.
pub fn head(file: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(256);
    io::Read::read_to_end(&mut io::Read::take(std::fs::File::open(file)?, 256), &mut head)?;
    Ok(head)
}

pub fn is_binary(file: &Path) -> bool {
    head(file).map_or(true, |head| head.contains(&0))
}

pub fn c_strings(words: &[impl AsRef<OsStr>]) -> io::Result<Vec<CString>> {
    words.iter().map(|word| Ok(CString::new(word.as_ref().as_bytes())?)).collect()
}

fn pointers(words: &[CString]) -> Vec<*const c_char> {
    words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect()
}

/// Makes a child lead a session of its own, out of reach of the terminal's signals.
pub fn in_own_session(command: &mut std::process::Command) {
    // SAFETY: setsid is safe between fork and exec.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, || Ok(rustix::process::setsid().map(drop)?)) };
}

/// Sets the name that `ps` shows. A process that was started through `/proc` or a loader would have that file's name.
pub fn set_name(name: &str) {
    let _ = std::fs::write("/proc/self/comm", name);
}

/// Like `set_name`, and also replaces the arguments that `ps` shows. The process must not read its arguments afterwards.
pub fn set_title(title: &str) {
    set_name(title);
    #[cfg(linux)]
    if let Some(own) = super::processes::stat(std::process::id() as i32)
        && let Some((start, end)) = own.arg_start.zip(own.arg_end)
        && let Ok(memory) = std::fs::File::options().write(true).open("/proc/self/mem")
    {
        // The last byte stays zero, or the kernel would take the environment for more arguments.
        let mut padded = title.as_bytes().to_vec();
        padded.resize(end.saturating_sub(start + 1) as usize, 0);
        let _ = std::os::unix::fs::FileExt::write_all_at(&memory, &padded, start);
    }
}

#[cfg(linux)]
pub fn name_of(pid: u32) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{pid}/comm")).ok().map(|name| name.trim_end().into())
}
