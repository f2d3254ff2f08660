//! The engine's client for a caller that has no runtime. Each call blocks, and no thread is started.

use std::cell::OnceCell;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use super::facts::{Facts, Info};
use crate::common::model::invocation::Invocation;
use crate::host::engine::{self, Client, EngineRequest};
use crate::host::target::{Result, TargetError};

pub struct Engine {
    pub(super) client: Client,
    facts: OnceCell<Facts>,
    runtime: Runtime,
}

impl Engine {
    /// Finds the caller's engine, and asks it nothing yet.
    pub fn find(invocation: &Invocation) -> Result<Self> {
        let client = Client::find(invocation)?;
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(TargetError::io("start the engine's client"))?;
        Ok(Self { client, facts: OnceCell::new(), runtime })
    }

    /// Every socket at which this caller may have an engine.
    pub fn sockets(invocation: &Invocation) -> Vec<PathBuf> {
        engine::possible_sockets(invocation)
    }

    pub fn is_local(&self) -> bool {
        self.client.endpoint.is_local()
    }

    /// Whether anything accepts a connection at the engine's address. An engine on another machine is taken to be
    /// there, because finding out would cost a login.
    pub fn may_be_there(&self) -> bool {
        !self.is_local() || self.wait_for(self.client.connect()).is_ok()
    }

    pub fn address(&self) -> &str {
        &self.client.endpoint.address
    }

    /// The engine is asked only once.
    pub fn facts(&self) -> Result<&Facts> {
        if let Some(facts) = self.facts.get() {
            return Ok(facts);
        }
        let info: Info = self.json(EngineRequest::new("ask the engine about itself", "GET", "/info").quick())?;
        Ok(self.facts.get_or_init(|| Facts::of(info, &self.client)))
    }

    /// Sends a request whose answer says nothing but that it worked.
    pub(super) fn call(&self, request: EngineRequest) -> engine::Result<()> {
        self.wait_for(self.client.fetch(&request)).map(drop)
    }

    pub(super) fn json<T: DeserializeOwned>(&self, request: EngineRequest) -> engine::Result<T> {
        self.wait_for(self.client.json(&request))
    }

    /// Runs one of the client's methods to its end.
    pub(super) fn wait_for<T>(&self, work: impl Future<Output = engine::Result<T>>) -> engine::Result<T> {
        self.client.endpoint.resolve_host_name()?;
        self.run_unbounded(work)
    }

    /// Runs any work that needs a runtime. The work must limit its own waits.
    pub(super) fn run_unbounded<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}
