use super::*;
use crate::host::guard::testing::{decision, invocation};

const CONFIRM: &str = "[guard]\nremove = 'confirm'";
const LOCKED: &str = "[guard]\nlocked = true";
const REDIRECT: &str = "[guard]\ndown = { redirect = 'nerdctl' }";

fn finding(config: &str, line: &str, caller: Caller) -> Finding {
    decision(config, &invocation(line), caller).guard.unwrap()
}

#[test]
fn the_user_is_asked_only_for_a_confirmation_or_under_dual_allow() {
    use Answer::{No, Unavailable, Yes};
    use Caller::{Allow, Shim};
    // A row without an answer must not ask.
    for (config, line, caller, answer, expected) in [
        ("", "docker rm db", Shim, None, Outcome::Blocked),
        ("", "DUAL_ALLOW=remove docker rm db", Shim, None, Outcome::Allowed),
        ("", "DUAL_ALLOW=stop docker rm db", Shim, None, Outcome::Blocked),
        ("", "DUAL_ALLOW=down docker compose down -v", Shim, None, Outcome::Blocked),
        ("", "docker rm db", Allow, Some(Yes), Outcome::Allowed),
        ("", "docker rm db", Allow, Some(No), Outcome::Declined),
        ("", "DUAL_ALLOW=remove docker rm db", Allow, Some(Unavailable), Outcome::NoTerminal),
        ("[guard]\nremove = 'allow'", "docker rm db", Allow, None, Outcome::Allowed),
        (CONFIRM, "docker rm db", Shim, Some(Yes), Outcome::Confirmed),
        (CONFIRM, "docker rm db", Shim, Some(No), Outcome::Declined),
        (CONFIRM, "docker rm db", Shim, Some(Unavailable), Outcome::NoTerminal),
        (CONFIRM, "DUAL_ALLOW=remove docker rm db", Shim, None, Outcome::Allowed),
        (LOCKED, "docker rm db", Allow, None, Outcome::Blocked),
        (LOCKED, "DUAL_ALLOW=remove docker rm db", Shim, None, Outcome::Blocked),
        (REDIRECT, "docker compose down", Shim, None, Outcome::Redirected("nerdctl")),
        (REDIRECT, "docker compose down", Allow, None, Outcome::Redirected("nerdctl")),
        (REDIRECT, "docker compose down -v", Shim, None, Outcome::Blocked),
        (REDIRECT, "docker compose down -v", Allow, Some(Yes), Outcome::Redirected("nerdctl")),
        (REDIRECT, "docker compose down -v", Allow, Some(No), Outcome::Declined),
    ] {
        let (finding, mut unused) = (finding(config, line, caller), answer);
        let outcome = outcome(&finding, caller, || unused.take().unwrap_or_else(|| panic!("{line} asked")));
        assert_eq!((outcome, unused), (expected, None), "{config}: {line}");
    }
}

#[test]
fn the_log_says_who_lifted_a_block() {
    for (config, line, caller, expected) in [
        ("", "docker rm db", Caller::Shim, (false, "shim")),
        ("", "DUAL_ALLOW=remove docker rm db", Caller::Shim, (true, "DUAL_ALLOW")),
        ("", "docker rm db", Caller::Allow, (true, "dual allow")),
        ("[guard]\nremove = 'allow'", "DUAL_ALLOW=remove docker rm db", Caller::Shim, (false, "shim")),
        (REDIRECT, "DUAL_ALLOW=down docker compose down", Caller::Shim, (false, "shim")),
        (REDIRECT, "DUAL_ALLOW=volumes docker compose down -v", Caller::Shim, (true, "DUAL_ALLOW")),
    ] {
        let finding = finding(config, line, caller);
        assert_eq!((is_override(&finding), via(&finding, caller)), expected, "{line}");
    }
}

#[test]
fn only_y_or_yes_confirms() {
    for (lines, expected) in [(["y\n", "Y", " yes\r\n", "YES"], Answer::Yes), (["", "\n", "no", "yes no"], Answer::No)]
    {
        for line in lines {
            assert_eq!(answer(line.as_bytes()), expected, "{line:?}");
        }
    }
}

#[test]
fn a_block_names_its_rule_and_never_the_variable_that_lifts_it() {
    for (config, line, message, hint) in [
        ("", "docker rm db", "blocked `docker rm db` (class \"remove\", built-in policy)", "with `dual allow`"),
        ("", "docker compose down -v", "it needs the classes \"down\" and \"volumes\"", "with `dual allow`"),
        ("", "/bin/docker build --build-arg A=hunter2 .", "`docker build --build-arg 'A=***' .`", "`dual allow`"),
        ("", &format!("docker rm{}", " db".repeat(30)), " db ...`", "with `dual allow`"),
        (LOCKED, "docker stop db", "class \"stop\"", "locked at /w/file:2"),
    ] {
        let failure = blocked(&invocation(line), &finding(config, line, Caller::Shim), None);
        assert!(failure.message.contains(message) && failure.code == REFUSED, "{}", failure.message);
        assert!(failure.hint.is_some_and(|given| given.contains(hint) && !given.contains("DUAL_ALLOW")), "{line}");
    }
}

#[test]
fn a_misspelled_class_is_pointed_out() {
    assert!(unknown_class(&invocation("DUAL_ALLOW=stop,rm docker")).unwrap().contains("has `rm`"));
    assert_eq!(unknown_class(&invocation("DUAL_ALLOW=Stop,,remove docker")), None);
}

#[test]
fn the_suggested_classes_let_the_command_pass() {
    for (config, line, expected) in [
        ("", "docker rm db", Some("remove")),
        ("", "docker compose down -v", Some("down,volumes")),
        ("", "DUAL_ALLOW=build,typo docker stop db", Some("build,stop")),
        (CONFIRM, "docker rm db", Some("remove")),
        (LOCKED, "docker rm db", None),
        ("[commands]\n'npm publish' = 'block'", "npm publish", None),
    ] {
        let judge = |attempt: &Invocation| decision(config, attempt, Caller::Shim).guard;
        let classes = classes_that_lift(&invocation(line), &finding(config, line, Caller::Shim), judge);
        assert_eq!(classes.map(|classes| classes.join(",")).as_deref(), expected, "{line}");
    }
}
