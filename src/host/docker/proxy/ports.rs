//! The ports that a new container publishes on the host.

use std::io::ErrorKind;

use serde_json::Value;

use super::create::object;
use super::{Proxy, Refusal, Reviewed};
use crate::common::proto::link::{self, LOOPBACKS};
use crate::host::daemon::router::RouterClient;
use crate::host::docker::ports::{self, Fixed, PORTS};

impl Proxy {
    /// Lets the engine pick the host's ports, and returns warnings for the user. The main checkout keeps a fixed port that
    /// the router cannot listen on.
    pub(super) async fn release_ports(&self, body: &mut Value) -> Reviewed<Vec<String>> {
        let bind = |port: u16| {
            let socket = link::socket_for((LOOPBACKS[0], port).into())?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind((LOOPBACKS[0], port).into()))
        };
        let (is_main, mut released): (bool, Vec<(Fixed, Option<ErrorKind>)>) = (self.owner.is_main(), Vec::new());
        ports::release(body, |fixed| {
            let bind_error = if fixed.is_local {
                bind(fixed.port).err().map(|error| error.kind())
            } else {
                Some(ErrorKind::Unsupported)
            };
            let is_released = !is_main || bind_error.is_none_or(|bind_error| bind_error == ErrorKind::AddrInUse);
            if is_released {
                released.push((fixed, bind_error));
            }
            is_released
        });
        released.dedup();
        let local: Vec<Fixed> = released.iter().map(|(fixed, _)| *fixed).filter(|fixed| fixed.is_local).collect();
        if !local.is_empty() {
            object(body, "Labels")[PORTS] = ports::label(&local).into();
        }
        let mut warnings: Vec<String> = Vec::new();
        for (Fixed { port, is_tcp, is_local, .. }, bind_error) in released {
            if is_tcp && !is_local {
                let message = format!(
                    "port {port} is published on one address other than localhost, where this worktree's clients would reach the main checkout's container"
                );
                return Err(Refusal::new(
                    409,
                    message,
                    "publish it on 127.0.0.1 or on every address, which each worktree can do",
                ));
            } else if !is_local {
                warnings.push(format!("dual: only TCP can be shared, so port {port} is left to the main checkout; `docker port` shows this one's"));
            } else if bind_error.is_some() && !RouterClient::new(&self.owner.home).holds(port).await.unwrap_or(false) {
                warnings.push(format!("dual: on the host, localhost:{port} is held by a program outside dual, so only routed commands reach this container there; `dual status` shows its port on the host"));
            }
        }
        Ok(warnings)
    }
}
