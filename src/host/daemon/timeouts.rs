//! How long the daemons and their clients wait. The values are data, so that a test can shorten them.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// For a caller that has connected to send its request.
    pub request: Duration,
    /// For an answer that takes the daemon no work.
    pub answer: Duration,
    /// For an answer from the broker that involves the container.
    pub container_answer: Duration,
    /// For an answer from the publisher, which may involve the engine.
    pub engine_answer: Duration,
    /// For a daemon to answer once it is needed. An earlier one may be ending, and a broker has a link to make.
    pub start: Duration,
    /// For a daemon's lock, which a command that looks for the daemon holds for a moment.
    pub lock: Duration,
    /// For a confined daemon to give its place to a less confined one.
    pub takeover: Duration,
    /// For the supervisor to greet a new link.
    pub hello: Duration,
    /// For a member to join the router. It is also the pause after a failure to join.
    pub join: Duration,
    /// For the router to close the ports of a member that leaves.
    pub leave: Duration,
    /// For an ending broker to close its ports, on the host and in the container.
    pub close_ports: Duration,
    /// For the container's last bytes to reach their callers after the link has ended.
    pub drain: Duration,
    /// For a server on the host's loopback to accept. Only a server with a full backlog takes any time.
    pub connect: Duration,
    /// For an engine that is restarting to come back.
    pub engine_restart: Duration,
    /// Between a daemon's checks of whether it is still needed and can still be reached.
    pub tick: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            request: Duration::from_secs(30),
            answer: Duration::from_secs(5),
            container_answer: Duration::from_secs(15),
            engine_answer: Duration::from_secs(20),
            start: Duration::from_secs(90),
            lock: Duration::from_millis(10),
            takeover: Duration::from_secs(3),
            hello: Duration::from_secs(60),
            join: Duration::from_secs(10),
            leave: Duration::from_secs(1),
            close_ports: Duration::from_secs(2),
            drain: Duration::from_secs(2),
            connect: Duration::from_secs(8),
            engine_restart: Duration::from_secs(60),
            tick: Duration::from_secs(1),
        }
    }
}
