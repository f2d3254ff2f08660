//! The rules for which workspace answers on a port that several may have. No I/O happens here.
//!
//! A new kind of clue gets a field in `Clues` and a rank in `Clues::places`, and `routing` gathers it.

use crate::host::config::place::Place;

/// Where the process that connects has its working directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Caller {
    In(Place),
    /// The directory is in no workspace.
    #[default]
    Outside,
    /// The process is another user's, or has closed the connection already.
    Unreadable,
}

/// All that points to the workspace that a connection is meant for.
#[derive(Debug, Clone, Default)]
pub struct Clues {
    /// The workspace that the Host header or the TLS server name names.
    pub host: Option<Place>,
    /// The workspace that Origin or Referer names.
    pub page: Option<Place>,
    pub caller: Caller,
    /// The workspace that `dual focus` chose.
    pub focus: Option<Place>,
    /// The workspace that had the port first. It may be restarting its server.
    pub first: Option<Place>,
}

impl Clues {
    /// The places that the clues point to, from the strongest clue to the weakest.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        let caller = if let Caller::In(place) = &self.caller { Some(place) } else { None };
        [self.host.as_ref(), self.page.as_ref(), caller, self.focus.as_ref(), self.first.as_ref()].into_iter().flatten()
    }
}

/// Returns the index of the server that answers, or `None` if the connection must fail. `servers` are the workspaces
/// that listen on the port, in the order in which they got it. `has_siblings` says whether a workspace's repository has
/// other checkouts.
pub fn choose(servers: &[&Place], clues: &Clues, has_siblings: impl Fn(&Place) -> bool) -> Option<usize> {
    let server_in = |place: &Place| servers.iter().position(|server| server.root == place.root);
    if let Some(named) = &clues.host {
        return server_in(named);
    }
    let sibling_serves = |place: &Place| servers.iter().any(|server| server.is_sibling_of(place));
    // A caller that cannot be read may be in any checkout of a server's repository.
    if clues.page.is_none()
        && clues.caller == Caller::Unreadable
        && servers.iter().any(|server| sibling_serves(server) || has_siblings(server))
    {
        return None;
    }
    let mut places = clues.places();
    while let Some(place) = places.next() {
        // A monorepo's front end and its API are two workspaces in one checkout. Weaker clues pick among them.
        let is_in_same_checkout =
            |index: &usize| place.checkout.is_some() && servers[*index].checkout == place.checkout;
        if let Some(neighbour) = (0..servers.len()).find(is_in_same_checkout) {
            return server_in(place)
                .or_else(|| places.filter_map(server_in).find(is_in_same_checkout))
                .or(Some(neighbour));
        }
        if server_in(place).is_some() || sibling_serves(place) {
            return server_in(place);
        }
    }
    if servers.is_empty() { None } else { Some(0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `shop/a/web` is the workspace `web` in the checkout `a` of the repository `shop`. `solo` has none.
    fn place(path: &str) -> Place {
        let parts: Vec<&str> = path.split('/').collect();
        Place {
            root: path.into(),
            checkout: parts.get(..2).map(|parts| parts.join("/").into()),
            repository: parts.get(1).map(|_| parts[0].into()).into_iter().collect(),
        }
    }

    #[test]
    fn the_first_clue_decides_and_a_sibling_never_answers() {
        for (servers, clues, expected) in [
            ("shop/a shop/b", "", "shop/a"),
            ("shop/a shop/b", "host=shop/b page=shop/a caller=shop/a focus=shop/a", "shop/b"),
            ("shop/a shop/b", "page=shop/b caller=shop/a focus=shop/a", "shop/b"),
            ("shop/a shop/b", "caller=shop/b focus=shop/a", "shop/b"),
            ("shop/a shop/b", "focus=shop/b first=shop/a", "shop/b"),
            ("shop/a", "host=shop/b", ""),
            ("shop/a", "page=shop/b", ""),
            ("shop/a", "caller=shop/b", ""),
            ("shop/a", "focus=shop/b", ""),
            ("shop/b", "first=shop/a", ""),
            ("shop/b", "caller=shop/b first=shop/a", "shop/b"),
            ("api/a shop/a", "caller=shop/b", ""),
            // Another repository may answer, but never to a name.
            ("api/a", "host=shop/a", ""),
            ("api/a", "page=shop/a", "api/a"),
            ("api/a", "caller=shop/a", "api/a"),
            ("api/a", "focus=shop/a", "api/a"),
            ("api/a", "first=shop/a", "api/a"),
            ("api/a api/b", "page=shop/a focus=api/b", "api/b"),
            ("solo other", "caller=third", "solo"),
            ("solo other", "caller=other", "other"),
            // Workspaces in one checkout.
            ("shop/a/api shop/b/api", "page=shop/b/web", "shop/b/api"),
            ("shop/a/api shop/b/api", "caller=shop/b", "shop/b/api"),
            ("shop/a/api", "page=shop/b/web", ""),
            ("shop/a/api shop/a/web", "caller=shop/a/web", "shop/a/web"),
            ("shop/a/api shop/a/web", "caller=shop/a focus=shop/a/web", "shop/a/web"),
            ("shop/a/api shop/b/api", "caller=shop/a focus=shop/b/api", "shop/a/api"),
            // A caller that cannot be read.
            ("shop/a shop/b", "caller=? focus=shop/a", ""),
            ("shop/a shop/b", "caller=? host=shop/b", "shop/b"),
            ("shop/a shop/b", "caller=? page=shop/b", "shop/b"),
            ("shop/a", "caller=?", ""),
            ("shop/a", "caller=? focus=shop/a", ""),
            ("shop/a api/a", "caller=?", ""),
            ("api/a", "caller=?", "api/a"),
            ("solo api/a", "caller=?", "solo"),
            ("", "caller=shop/a", ""),
        ] {
            let places: Vec<Place> = servers.split_whitespace().map(place).collect();
            let clue = |kind: &str| clues.split(' ').find_map(|clue| clue.strip_prefix(kind)?.strip_prefix('='));
            let caller = clue("caller")
                .map_or(Caller::Outside, |path| if path == "?" { Caller::Unreadable } else { Caller::In(place(path)) });
            let [host, page, focus, first] = ["host", "page", "focus", "first"].map(|kind| clue(kind).map(place));
            let has_siblings = |place: &Place| place.root.starts_with("shop");
            let chosen =
                choose(&places.iter().collect::<Vec<_>>(), &Clues { host, page, caller, focus, first }, has_siblings);
            assert_eq!(chosen.map_or("", |index| places[index].root.to_str().unwrap()), expected, "{servers}: {clues}");
        }
    }
}
