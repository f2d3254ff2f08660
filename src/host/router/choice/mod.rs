//! The rules for which workspace answers on a port that several may have. No I/O happens here.
//!
//! A new kind of clue gets a field in `Clues` and a rank in `Clues::places`, and `routing` gathers it.

#[cfg(test)]
mod tests;

use crate::host::config::place::Place;

/// Where the process that connects is at work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Caller {
    In(Place),
    /// The process is in no workspace.
    #[default]
    Outside,
    /// The process is another user's, or has closed the connection already.
    Unreadable,
}

/// All that points to the workspace that a connection is meant for.
#[derive(Debug, Clone, Default)]
pub struct Clues {
    /// The workspace that the Host header, the `:authority` or the TLS server name names.
    pub host: Option<Place>,
    /// The workspace that Origin or Referer leads to.
    pub page: Option<Place>,
    pub caller: Caller,
    /// The workspace in whose container the caller runs.
    pub container: Option<Place>,
    /// The workspace that `dual focus` chose.
    pub focus: Option<Place>,
    /// The workspace that had the port first. It may be restarting its server.
    pub first: Option<Place>,
}

impl Clues {
    /// The places that the clues point to, from the strongest clue to the weakest.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.of_connection().chain(&self.focus).chain(&self.first)
    }

    /// The places that the connection itself points to.
    fn of_connection(&self) -> impl Iterator<Item = &Place> {
        let caller = if let Caller::In(place) = &self.caller { Some(place) } else { None };
        [self.host.as_ref(), self.page.as_ref(), caller, self.container.as_ref()].into_iter().flatten()
    }
}

/// All who have a claim to the port.
#[derive(Debug, Clone, Default)]
pub struct Claims {
    /// Where each server belongs, in the order in which they got the port.
    pub servers: Vec<Place>,
    /// The index of the server that holds the port on the host, in the router's stead. Its place may be in no checkout.
    pub host_program: Option<usize>,
    /// The workspaces whose stacks publish the port from a container that is stopped.
    pub stopped: Vec<Place>,
}

/// Returns the index of the server that answers, or `None` if the connection must fail. `has_siblings` says whether a
/// workspace's repository has other checkouts.
pub fn choose(claims: &Claims, clues: &Clues, has_siblings: impl Fn(&Place) -> bool) -> Option<usize> {
    let servers = &claims.servers;
    let server_in = |place: &Place| servers.iter().position(|server| server.root == place.root);
    let server_beside = |place: &Place| servers.iter().position(|server| server.shares_checkout_with(place));
    let sibling_serves = |place: &Place| servers.iter().any(|server| server.is_sibling_of(place));
    let is_stopped = |place: &Place| claims.stopped.iter().any(|stopped| stopped.shares_checkout_with(place));
    // A host program is there for every workspace, as it is without dual, unless it is a sibling's.
    let host_program = claims
        .host_program
        .filter(|&index| clues.of_connection().all(|place| !servers[index].is_sibling_of(place) && !is_stopped(place)));
    if let Some(named) = &clues.host {
        return server_in(named).or(host_program);
    }
    // A caller that cannot be read may be in any checkout of a server's repository.
    if clues.caller == Caller::Unreadable
        && clues.page.as_ref().and_then(server_beside).is_none()
        && servers.iter().any(|server| sibling_serves(server) || has_siblings(server))
    {
        return None;
    }
    let count = if claims.host_program.is_some() { clues.of_connection().count() } else { usize::MAX };
    let mut places = clues.places().take(count);
    while let Some(place) = places.next() {
        // A monorepo's front end and its API are two workspaces in one checkout. Weaker clues pick among them.
        if let Some(neighbour) = server_beside(place) {
            return server_in(place)
                .or_else(|| places.filter_map(server_in).find(|&index| servers[index].shares_checkout_with(place)))
                .or(Some(neighbour));
        }
        if sibling_serves(place) || is_stopped(place) {
            return host_program;
        }
    }
    if servers.is_empty() { None } else { host_program.or(Some(0)) }
}
