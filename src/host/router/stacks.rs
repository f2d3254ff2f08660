//! The ports that workspaces' stacks publish. A workspace keeps its claim to such a port while the container is stopped
//! and no daemon of the workspace runs, so the router reads the claims from the files that the publishers leave.

use std::collections::BTreeMap;

use super::whereabouts::Whereabouts;
use crate::host::config::place::Place;
use crate::host::daemon::publisher::StackPorts;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

/// The stacks that have fixed ports, by their workspaces' ids.
#[derive(Default)]
pub struct Stacks(BTreeMap<String, Stack>);

struct Stack {
    ports: BTreeMap<u16, u16>,
    whereabouts: Whereabouts,
}

impl Stacks {
    pub fn load(home: &Home) -> Self {
        let mut stacks = Self::default();
        WorkspaceDir::all(home).iter().for_each(|dir| stacks.reload(home, &dir.id));
        stacks
    }

    pub fn reload(&mut self, home: &Home, id: &str) {
        self.0.remove(id);
        if let Some(StackPorts { root, ports }) = StackPorts::read(&WorkspaceDir::named(home, id)) {
            self.0.insert(id.into(), Stack { ports, whereabouts: Whereabouts::new(home, id, &root) });
        }
    }

    /// The port inside the container, if the workspace's stack claims the port.
    pub fn inside(&self, id: &str, port: u16) -> Option<u16> {
        self.0.get(id)?.ports.get(&port).copied()
    }

    /// The workspaces that claim the port, but for those that `is_serving` picks by their ids.
    pub fn stopped(&mut self, port: u16, is_serving: impl Fn(&str) -> bool) -> Vec<Place> {
        let mut places = Vec::new();
        for (_, stack) in self.0.iter_mut().filter(|(id, stack)| stack.ports.contains_key(&port) && !is_serving(id)) {
            stack.whereabouts.check();
            if stack.whereabouts.is_present() {
                places.push(stack.whereabouts.place());
            }
        }
        places
    }
}
