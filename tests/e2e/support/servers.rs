//! Servers on loopback that relay dual's requests to the engine, or that imitate an engine.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A login often allows 1,024 descriptors, which is too few for thousands of connections.
/// Children inherit the new limit.
pub fn raise_descriptor_limit() -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
}

/// The real engine at a TCP address, as an engine in a virtual machine would be.
pub struct Proxy {
    pub address: String,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Proxy {
    pub fn start() -> Self {
        Self::watching(|_| {})
    }

    /// `before` is called with the start of each piece that a client sends, before the engine gets it.
    pub fn watching(before: impl Fn(&str) + Clone + Send + 'static) -> Self {
        let (listener, engine) = (TcpListener::bind("127.0.0.1:0").unwrap(), super::engine_socket().unwrap());
        let proxy = Self { address: format!("tcp://{}", listener.local_addr().unwrap()), connections: Arc::default() };
        let connections = Arc::clone(&proxy.connections);
        thread::spawn(move || {
            for outer in listener.incoming().flatten() {
                let inner = UnixStream::connect(&engine).unwrap();
                outer.set_nodelay(true).unwrap();
                let (outer_too, inner_too) = (outer.try_clone().unwrap(), inner.try_clone().unwrap());
                connections.lock().unwrap().push(outer.try_clone().unwrap());
                let before = before.clone();
                let watch = move |sent: &[u8]| before(&String::from_utf8_lossy(&sent[..sent.len().min(256)]));
                thread::spawn(move || (copy(&outer, &inner, watch), inner.shutdown(Shutdown::Write)));
                thread::spawn(move || (copy(&inner_too, &outer_too, |_| {}), outer_too.shutdown(Shutdown::Write)));
            }
        });
        proxy
    }

    /// Closes every connection, as an engine's restart does.
    pub fn cut(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

/// This does not use `io::copy`, because its splice holds a lock on the socket while it waits.
fn copy(mut from: impl Read, mut to: impl Write, before: impl Fn(&[u8])) -> io::Result<()> {
    let mut chunk = vec![0; 1 << 16];
    loop {
        match from.read(&mut chunk)? {
            0 => return Ok(()),
            count => {
                before(&chunk[..count]);
                to.write_all(&chunk[..count])?
            }
        }
    }
}

/// Answers each request by its first line, and keeps the requests.
pub struct Mock {
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    pub fn start(answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: format!("tcp://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&mock.requests);
        thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let (mut reader, mut request) = (BufReader::new(&connection), String::new());
                while reader.read_line(&mut request).is_ok_and(|count| count > 2) {}
                // dual connects and sends nothing when it only checks that something listens.
                if request.is_empty() {
                    continue;
                }
                let length =
                    request.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
                let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request);
                let (status, body) = answer(&request);
                requests.lock().unwrap().push(request);
                let _ = write!(
                    connection,
                    "HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        mock
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// A free port below the range that the kernel gives to outgoing connections.
/// No other test gets this port or the one after it.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (10_000 + (std::process::id() * 500 + TAKEN.fetch_add(2, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// The body of an answer from a port on the host's loopback.
pub fn get(port: u64) -> Option<String> {
    let (mut connection, mut answer) = (TcpStream::connect(("127.0.0.1", port as u16)).ok()?, String::new());
    connection.set_read_timeout(Some(super::TIMEOUT)).unwrap();
    connection.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
    connection.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.trim().into())
}
