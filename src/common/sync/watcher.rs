//! Says which paths may have changed.
//!
//! The kernel queues an inotify event before the call that caused it returns, so an empty queue proves that nothing has
//! changed. A watcher that hands events over from a thread of its own cannot prove that, and neither can macOS's
//! FSEvents. Without a watcher, each scan reads the whole tree.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::Name;

pub struct Watcher {
    queue: OwnedFd,
    #[cfg_attr(not(linux), allow(dead_code))]
    directories: HashMap<i32, Name>,
}

pub enum Event {
    /// The file's bytes were written.
    Written(Name),
    /// A descriptor that was open for writing on the file was closed.
    Closed(Name),
    /// The file's attributes have changed.
    Changed(Name),
    /// Another file or directory may be there, or none.
    Replaced(Name),
    /// Events were lost.
    Overflow,
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

#[cfg(linux)]
impl Watcher {
    pub fn new() -> io::Result<Self> {
        use rustix::fs::inotify::{CreateFlags, init};

        Ok(Self { queue: init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, directories: HashMap::new() })
    }

    /// Call this before the directory is listed, so that no change is missed between the two.
    pub fn watch(&mut self, directory: &Name) -> io::Result<()> {
        use rustix::fs::inotify::{WatchFlags as Flags, add_watch};

        // A write through a mapping shows only when the file is closed.
        let changes = Flags::MODIFY | Flags::CLOSE_WRITE | Flags::ATTRIB;
        let flags = changes | Flags::CREATE | Flags::DELETE | Flags::MOVE | Flags::ONLYDIR | Flags::EXCL_UNLINK;
        self.directories.insert(add_watch(&self.queue, directory.path(), flags)?, directory.clone());
        Ok(())
    }

    /// Empties the queue.
    pub fn drain(&mut self, mut report: impl FnMut(Event)) {
        use rustix::fs::inotify::{ReadFlags as Flags, Reader};

        let mut buffer = [std::mem::MaybeUninit::uninit(); 32 << 10];
        let mut events = Reader::new(&self.queue, &mut buffer);
        // The loop is bounded, so that a busy writer cannot keep it going forever. The kernel's queue is shorter than
        // this.
        for _ in 0..1 << 20 {
            let Ok(event) = events.next() else { return };
            let (flags, directory) = (event.events(), self.directories.get(&event.wd()));
            match directory.zip(event.file_name()).and_then(|(directory, name)| directory.join(name.to_bytes()).ok()) {
                _ if flags.intersects(Flags::QUEUE_OVERFLOW | Flags::UNMOUNT) => report(Event::Overflow),
                _ if flags.contains(Flags::IGNORED) => drop(self.directories.remove(&event.wd())),
                Some(name) if flags.contains(Flags::CLOSE_WRITE) => report(Event::Closed(name)),
                Some(name) if flags.contains(Flags::MODIFY) => report(Event::Written(name)),
                Some(name) if flags.contains(Flags::ATTRIB) => report(Event::Changed(name)),
                Some(name) => report(Event::Replaced(name)),
                None => {}
            }
        }
        report(Event::Overflow);
    }
}

#[cfg(not(linux))]
impl Watcher {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn watch(&mut self, _: &Name) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn drain(&mut self, mut report: impl FnMut(Event)) {
        report(Event::Overflow);
    }
}
