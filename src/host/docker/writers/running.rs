//! Lists the running containers that a new container must be compared with. Where the engine can filter the list, the
//! other worktrees' containers cost nothing.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use serde_json::json;

use super::decide::Resource;
use crate::host::docker::Result;
use crate::host::docker::owner::Found;
use crate::host::engine::Client;
use crate::host::policy::api::Target;

/// The engine's answer to each request so far. The services of one project mostly lead to the same requests.
#[derive(Default)]
pub struct Running(RefCell<HashMap<String, Vec<Rc<Found>>>>);

impl Running {
    pub async fn that_may_use(&self, resources: &[Resource], client: &Client) -> Result<Vec<Rc<Found>>> {
        let (mut all, mut ids) = (Vec::new(), HashSet::new());
        for target in requests(resources) {
            if !self.0.borrow().contains_key(&target) {
                let listed = client.list(&target).await?.into_iter().map(Found::new).map(Rc::new).collect();
                self.0.borrow_mut().insert(target.clone(), listed);
            }
            all.extend(self.0.borrow()[&target].iter().filter(|found| ids.insert(found.id.clone())).cloned());
        }
        Ok(all)
    }
}

/// The requests that together list every running container that uses one of the resources.
fn requests(resources: &[Resource]) -> Vec<String> {
    let everything = Target::parse("/containers/json");
    let (mut volumes, mut networks) = (BTreeSet::new(), BTreeSet::new());
    for resource in resources {
        match resource {
            Resource::Volume { name, .. } => volumes.insert(name),
            Resource::Name { network, .. } | Resource::Address { network, .. } => networks.insert(network),
            // No filter finds these, because a symlink or a volume's options may lead to them.
            Resource::Path { .. } | Resource::Device { .. } | Resource::HostNetwork => {
                return vec![everything.to_string()];
            }
        };
    }
    // One request with both filters would list only the containers that match both.
    let mut targets = Vec::new();
    for (filter, names) in [("volume", volumes), ("network", networks)] {
        if !names.is_empty() {
            let mut target = everything.clone();
            target.set("filters", [json!({ filter: names }).to_string()]);
            targets.push(target.to_string());
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_path_needs_the_whole_list() {
        let volume = |name: &str| Resource::Volume { name: name.into(), subpath: "".into() };
        let alias = |name: &str| Resource::Name { network: "back".into(), name: name.into() };
        let path = Resource::Path { path: "/srv".into(), is_in_checkout: false };
        for (resources, expected) in [
            (vec![volume("a"), volume("b")], &[r#"{"volume":["a","b"]}"#][..]),
            (vec![alias("db"), alias("pg"), volume("a")], &[r#"{"volume":["a"]}"#, r#"{"network":["back"]}"#]),
            (vec![volume("a"), path], &[""]),
        ] {
            let filters: Vec<String> =
                requests(&resources).iter().map(|target| Target::parse(target).values("filters").concat()).collect();
            assert_eq!(filters, expected);
        }
    }
}
