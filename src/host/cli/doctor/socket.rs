//! Checks that the engine answers at the socket that routed commands get.

use super::Check;
use super::capture::{output_of, routed};
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::common::proto::link;
use crate::host::engine::Client;

const NAME: &str = "socket";
/// With this first argument, dual's binary in the container calls the engine, so the image needs no docker client.
pub const PROBE_ROLE: &str = "__probe_socket";

pub fn check(record: &Record) -> Option<Check> {
    if record.grants.docker == Docker::None {
        return None;
    }
    let Some((_, binary)) = record.transport.supervisor().and_then(<[String]>::split_last) else {
        return Some(Check::warn(NAME, "there is none on the `plain` transport", "see `transport` above"));
    };
    Some(match output_of(routed(binary).arg(PROBE_ROLE)) {
        Ok(address) => Check::ok(NAME, format!("inside, the engine answers at {}", address.trim())),
        Err(failure) => Check::fail(
            NAME,
            format!("inside, {failure}"),
            "run `dual up --rebuild`, which ends what runs in the container, and makes the socket again",
        ),
    })
}

/// Runs in the container, and prints the address that answered.
pub fn probe(invocation: &Invocation) -> Result<()> {
    let (api, address) = (Client::find(invocation)?, invocation.variable("DOCKER_HOST").unwrap_or_default().display());
    match link::block_on(api.get("/version")).context("start the engine's client")?? {
        Some(_) => report::answer(address),
        None => Err(Failure::new(format!("what answers at {address} is not an engine"))),
    }
}
