use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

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
        ("shop/a", "caller=? page=api/a focus=shop/a", ""),
        ("shop/a/api shop/b/api", "caller=? page=shop/b/web", "shop/b/api"),
        // A stopped container.
        ("api/a", "caller=shop/a stopped=shop/a", ""),
        ("api/a", "caller=solo stopped=solo", ""),
        ("api/a", "caller=shop/a/web stopped=shop/a", ""),
        ("api/a", "focus=shop/a stopped=shop/a", ""),
        ("api/a", "caller=api/a stopped=shop/a", "api/a"),
        ("api/a", "stopped=shop/a", "api/a"),
        ("api/a shop/a", "caller=shop/a stopped=shop/a", "shop/a"),
        ("shop/a/api", "caller=shop/a stopped=shop/a", "shop/a/api"),
        // A caller in a container.
        ("shop/a shop/b", "container=shop/b focus=shop/a", "shop/b"),
        ("shop/a shop/b", "container=shop/a caller=shop/b", "shop/b"),
        ("shop/a shop/b", "container=shop/a caller=shop/a host=shop/b", "shop/b"),
        ("shop/a shop/b", "container=shop/b caller=api/a focus=shop/a", "shop/b"),
        ("shop/a", "container=shop/a caller=shop/b", ""),
        ("shop/a", "container=shop/a caller=shop/a host=shop/b", ""),
        ("shop/a", "container=shop/a caller=?", ""),
        ("shop/a", "container=shop/b caller=api/a", ""),
        // A host program.
        ("", "program=shop/a caller=shop/a", "shop/a"),
        ("", "program=shop/a caller=shop/b", ""),
        ("", "program=shop/a caller=shop/b host=shop/a", "shop/a"),
        ("", "program=shop/a caller=shop/a host=shop/b", ""),
        ("", "program=shop/a caller=?", ""),
        ("shop/b", "program=shop/a caller=shop/b", "shop/b"),
        ("", "program=api/a caller=shop/a host=shop/b", "api/a"),
        ("", "program=system caller=?", "system"),
        ("shop/a", "program=system caller=shop/a", "shop/a"),
        ("shop/a", "program=system caller=shop/b", "system"),
        ("api/a", "program=system caller=shop/a focus=api/a", "system"),
        ("", "program=system caller=shop/a stopped=shop/a", ""),
        ("", "program=system host=shop/a stopped=shop/a", ""),
        ("", "program=shop/a caller=shop/a stopped=shop/a", "shop/a"),
    ] {
        let clue = |kind: &str| clues.split(' ').find_map(|clue| clue.strip_prefix(kind)?.strip_prefix('='));
        let caller = clue("caller")
            .map_or(Caller::Outside, |path| if path == "?" { Caller::Unreadable } else { Caller::In(place(path)) });
        let [host, page, container, focus, first, program, stopped] =
            ["host", "page", "container", "focus", "first", "program", "stopped"].map(|kind| clue(kind).map(place));
        let claims = claims(servers.split_whitespace().map(place).collect(), program, stopped.into_iter().collect());
        let has_siblings = |place: &Place| place.root.starts_with("shop");
        let chosen = choose(&claims, &Clues { host, page, caller, container, focus, first }, has_siblings);
        let chosen = chosen.map_or("", |index| claims.servers[index].root.to_str().unwrap());
        assert_eq!(chosen, expected, "{servers}: {clues}");
    }
}

fn claims(mut servers: Vec<Place>, program: Option<Place>, stopped: Vec<Place>) -> Claims {
    let host_program = program.as_ref().map(|_| servers.len());
    servers.extend(program);
    Claims { servers, host_program, stopped }
}

/// `fork/a` is a clone that shares a key with `shop` and another with `mirror`, which are not siblings themselves.
fn any_place() -> impl Strategy<Value = Place> {
    const PATHS: &str =
        "shop/a shop/a/web shop/a/api shop/b shop/b/web shop/c api/a api/b blog/a fork/a mirror/a solo other";
    select(PATHS.split(' ').collect::<Vec<&str>>()).prop_map(|path| match path {
        "fork/a" => Place { repository: vec!["shop".into(), "mirror".into()], ..place(path) },
        _ => place(path),
    })
}

fn any_claims() -> impl Strategy<Value = Claims> {
    let places = |most| prop::collection::vec(any_place(), 0..most);
    let program = prop::option::weighted(0.4, prop_oneof![any_place(), Just(place("system"))]);
    (places(6), program, places(3)).prop_map(|(servers, program, stopped)| claims(servers, program, stopped))
}

fn any_clues() -> impl Strategy<Value = Clues> {
    let clue = |chance| prop::option::weighted(chance, any_place());
    let caller =
        prop_oneof![4 => any_place().prop_map(Caller::In), 1 => Just(Caller::Outside), 1 => Just(Caller::Unreadable)];
    (clue(0.2), clue(0.3), caller, clue(0.5), clue(0.5), clue(0.7))
        .prop_map(|(host, page, caller, container, focus, first)| Clues { host, page, caller, container, focus, first })
}

fn has_siblings(place: &Place) -> bool {
    !place.repository.is_empty() && !place.root.starts_with("blog")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_caller_never_gets_a_sibling_that_it_did_not_name(claims in any_claims(), clues in any_clues()) {
        let Some(index) = choose(&claims, &clues, has_siblings) else { return Ok(()) };
        let server = &claims.servers[index];
        let is_in = |place: &Option<Place>| place.as_ref().is_some_and(|place| place.shares_checkout_with(server));
        if let Some(named) = &clues.host {
            let is_unrelated_program = claims.host_program == Some(index) && !server.is_sibling_of(named);
            prop_assert!(server.root == named.root || is_unrelated_program);
        }
        if is_in(&clues.host) || is_in(&clues.page) {
            return Ok(());
        }
        let caller = match &clues.caller {
            Caller::In(place) => Some(place.clone()),
            Caller::Outside => None,
            Caller::Unreadable => {
                prop_assert!(clues.host.is_some() || !has_siblings(server));
                None
            }
        };
        // A process that has moved into a checkout counts as that checkout's, whichever container it runs in.
        for own in caller.iter().chain(clues.container.iter().filter(|_| !is_in(&caller))) {
            prop_assert!(!server.is_sibling_of(own));
            let is_stopped = claims.stopped.iter().any(|stopped| stopped.root == own.root);
            prop_assert!(!is_stopped || server.shares_checkout_with(own));
        }
    }

    /// Failing every connection would satisfy the property above.
    #[test]
    fn a_caller_that_names_nothing_gets_its_own_server(claims in any_claims(), clues in any_clues(), own: prop::sample::Index) {
        if !claims.servers.is_empty() {
            let own = own.get(&claims.servers);
            let clues = Clues { host: None, page: None, caller: Caller::In(own.clone()), ..clues };
            prop_assert_eq!(choose(&claims, &clues, has_siblings).map(|index| &claims.servers[index]), Some(own));
        }
    }
}
