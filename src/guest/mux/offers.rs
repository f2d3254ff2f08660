//! Makes the stubs and sockets for the programs that the broker offers, and carries their calls to the broker.

use std::cell::RefCell;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use tokio::net::UnixListener;

use tokio_util::task::AbortOnDropHandle;

use crate::common::proto::calls::Offer;
use crate::common::proto::link::{self, Link, Socket, ToHost};
use crate::common::sys::sockets;

pub struct Offers {
    link: Link,
    current: RefCell<Option<(Offer, Vec<AbortOnDropHandle<()>>)>>,
}

impl Offers {
    pub fn new(link: Link) -> Self {
        Self { link, current: RefCell::default() }
    }

    /// Makes the stubs and sockets, unless they are in place. Returns whether it made them. They stay when this mux
    /// ends, so that a call waits for the next mux and does not run the image's program of that name.
    pub fn lay_out(&self, offer: Offer) -> io::Result<bool> {
        let directory = &offer.directory;
        if self.current.borrow().as_ref().is_some_and(|(now, _)| *now == offer) && directory.call_socket().exists() {
            return Ok(false);
        }
        fill(&directory.withheld(), &offer.withheld, |path| fs::write(path, ""))?;
        fill(&directory.bin(), &offer.names, |path| symlink(&offer.stub, path))?;
        let mut serving = vec![self.serve(&directory.call_socket(), ToHost::Call)?];
        if offer.has_engine {
            serving.push(self.serve(&directory.engine_socket(), ToHost::Engine)?);
        } else {
            let _ = fs::remove_file(directory.engine_socket());
        }
        self.current.replace(Some((offer, serving)));
        Ok(true)
    }

    fn serve(&self, path: &Path, open: ToHost) -> io::Result<AbortOnDropHandle<()>> {
        let socket = sockets::listen(path)?;
        socket.set_nonblocking(true)?;
        Ok(AbortOnDropHandle::new(link::spawn(accept(UnixListener::from_std(socket)?, self.link.clone(), open))))
    }
}

async fn accept(socket: UnixListener, link: Link, open: ToHost) {
    loop {
        let (caller, link, open) = (link::accept_if(&socket, |_| true).await, link.clone(), open.clone());
        link::spawn(link::logged("carry a call to the host", async move {
            link::join(link.open(&open).await?, Socket::unix(caller.into_std()?)?).await;
            io::Result::Ok(())
        }));
    }
}

/// Gives the directory these entries and no others. An entry that exists already is replaced atomically.
fn fill(directory: &Path, names: &[String], make: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    for entry in fs::read_dir(directory)?.flatten().filter(|entry| names.iter().all(|name| entry.file_name() != **name))
    {
        fs::remove_file(entry.path())?;
    }
    let staged = directory.join(".new");
    names.iter().try_for_each(|name| make(&staged).and_then(|()| fs::rename(&staged, directory.join(name))))
}
