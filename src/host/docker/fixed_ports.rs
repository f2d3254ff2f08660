//! The fixed ports that containers ask for, which are known also while a container is stopped.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Result;
use super::owner::Found;
use super::ports::{self, Fixed};
use crate::host::engine::Client;

/// What each container asks the engine for, by its id. That never changes, so a container is inspected only once.
#[derive(Default)]
pub struct FixedPorts(HashMap<String, Vec<Fixed>>);

impl FixedPorts {
    /// Each fixed port on localhost, with the port inside its container. Of a range, it has the first number.
    pub async fn of_all(&mut self, engine: &Client, containers: &[Found]) -> Result<BTreeMap<u16, u16>> {
        let ids: HashSet<&String> = containers.iter().map(|container| &container.id).collect();
        self.0.retain(|id, _| ids.contains(id));
        let mut all = BTreeMap::new();
        for Found { id, labels, details, .. } in containers {
            let released = ports::released(labels);
            let may_have_ports = details["State"] != "running" || ports::open(details).next().is_some();
            if released.is_empty() && may_have_ports && !self.0.contains_key(id) {
                // dual has not moved these, so the engine itself holds them while the container runs.
                let inspection = engine.get(&format!("/containers/{id}/json")).await?.unwrap_or_default();
                self.0.insert(id.clone(), ports::asked(&inspection));
            }
            let fixed = self.0.get(id).unwrap_or(&released);
            all.extend(fixed.iter().filter(|fixed| fixed.is_local()).map(|fixed| (fixed.port, fixed.inside)));
        }
        Ok(all)
    }
}
