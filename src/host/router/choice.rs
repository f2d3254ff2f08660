//! Which workspace answers on a port that several may have. No I/O happens here.

use crate::host::config::place::Place;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Caller {
    In(Place),
    /// Its directory is in no workspace.
    #[default]
    Outside,
    /// It is another user's, or it has closed the connection already.
    Unreadable,
}

#[derive(Debug, Clone, Default)]
pub struct Clues {
    /// From the Host header, or the TLS server name.
    pub host: Option<Place>,
    /// From Origin or Referer.
    pub page: Option<Place>,
    pub caller: Caller,
    pub focus: Option<Place>,
    /// The one that had the port first. It may be restarting its server.
    pub first: Option<Place>,
}

impl Clues {
    /// The strongest first.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        let caller = if let Caller::In(place) = &self.caller { Some(place) } else { None };
        [self.host.as_ref(), self.page.as_ref(), caller, self.focus.as_ref(), self.first.as_ref()].into_iter().flatten()
    }
}

/// `servers` have the port now, in the order in which they got it. `has_siblings` says whether a server's repository
/// has other checkouts. `None` fails the connection.
pub fn choose(servers: &[&Place], clues: &Clues, has_siblings: impl Fn(&Place) -> bool) -> Option<usize> {
    let own = |place: &Place| servers.iter().position(|server| server.root == place.root);
    if let Some(named) = &clues.host {
        return own(named);
    }
    let has_sibling = |place: &Place| servers.iter().any(|server| server.is_sibling_of(place));
    // The caller may be in any of those checkouts.
    if clues.page.is_none()
        && clues.caller == Caller::Unreadable
        && servers.iter().any(|server| has_sibling(server) || has_siblings(server))
    {
        return None;
    }
    let mut places = clues.places();
    while let Some(place) = places.next() {
        // A monorepo's front end and its API are two workspaces in one checkout. Later clues pick among those.
        let is_beside = |index: &usize| place.checkout.is_some() && servers[*index].checkout == place.checkout;
        if let Some(beside) = (0..servers.len()).find(is_beside) {
            return own(place).or_else(|| places.filter_map(own).find(is_beside)).or(Some(beside));
        }
        if own(place).is_some() || has_sibling(place) {
            return own(place);
        }
    }
    (!servers.is_empty()).then_some(0)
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
