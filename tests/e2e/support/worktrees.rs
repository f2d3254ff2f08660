//! A repository `shop` with the worktrees `fix` and `idle`, whose workspaces are reached in one of three ways.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;

use super::rig::Rig;
use super::servers::Proxy;
use super::{Background, Sandbox, TIMEOUT, eventually, images, sandbox};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Direct,
    Stream,
    Desktop,
}

pub struct Worktrees {
    _rig: Option<Rig>,
    sandbox: Sandbox,
}

impl Worktrees {
    /// Commands start in `work`, which holds the three checkouts and is no workspace.
    pub fn new(way: Way, config: &str) -> Self {
        let mut sandbox = Sandbox::empty().with_engine();
        sandbox.ok("../dist/dual setup --no-modify-path; mkdir shop");
        if way == Way::Stream {
            sandbox.env.insert("DOCKER_HOST", Proxy::start().address);
        }
        let _rig = (way == Way::Desktop).then(|| Rig::start(&mut sandbox));
        sandbox.copy("tests/localhost", "shop");
        sandbox.write("shop/.dual.toml", &config.replace("IMAGE", &images::node()));
        sandbox.ok("cd shop; echo v1 > version; git init -q; git add .
            git -c user.name=t -c user.email=t@t commit -qm first; git worktree add -q ../fix; git worktree add -q ../idle; dual trust");
        let transport = sandbox.json("cd shop; dual status --json")["transport"].clone();
        assert_eq!(transport, if way == Way::Direct && !sandbox::is_portable() { "direct" } else { "stream" });
        Self { _rig, sandbox }
    }

    /// Starts a server. Returns once it listens in the container, which may be before the host has the port.
    pub fn start(&self, directory: &str, command: &str) -> Background {
        let server = self.spawn(&format!("cd {directory}; exec {command}"));
        eventually("the server listen", || server.stdout().contains("listening"));
        server
    }

    /// Starts the checkout's dev server, and returns once its named URL answers.
    pub fn serve(&self, name: &str, port: u16) -> Background {
        let server = self.start(name, &format!("node server.js {port}"));
        eventually("its URL answer", || {
            request(port, &format!("Host: {name}.localhost")).ends_with(&format!("\r\n{name}"))
        });
        server
    }

    /// Runs the host's curl in the directory, and returns its stdout.
    pub fn curl(&self, directory: &str, arguments: &str) -> String {
        self.sh(&format!("cd {directory}; /usr/bin/curl -s {arguments}")).stdout
    }

    /// The process that holds a port on the host.
    pub fn holder(&self, port: u16) -> String {
        self.sh(&format!("lsof -t -sTCP:LISTEN -iTCP@127.0.0.1:{port}")).stdout.trim().into()
    }
}

impl Deref for Worktrees {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

pub fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

/// Returns the whole response, or an empty string if the request fails.
pub fn request(port: u16, headers: &str) -> String {
    let exchange = || {
        let (mut socket, mut response) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(format!("GET / HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes())?;
        socket.read_to_string(&mut response).map(|_| response)
    };
    exchange().unwrap_or_default()
}

/// Reads until the text `end` has arrived, and returns all that was read.
#[track_caller]
pub fn read_until(socket: &mut TcpStream, end: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        let mut byte = [0];
        assert!(socket.read_exact(&mut byte).is_ok(), "no {end:?} in {:?}", String::from_utf8_lossy(&text));
        text.extend(byte);
    }
    String::from_utf8(text).unwrap()
}
