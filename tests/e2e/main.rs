//! End-to-end tests: the real binary, with its own HOME and PATH, against the real engine.
//!
//! A test whose needs this machine does not meet is shown as ignored, with the reason. Under
//! `CI=true` it fails instead, unless it is the cluster that does not start.

mod support;

use libtest_mimic::{Arguments, Trial};
use support::needs;

/// A test's name, its body, and what it needs: programs, or the words that `support/needs.rs` knows.
type Test = (&'static str, Box<dyn FnOnce() + Send>, Vec<&'static str>);

/// Lists a module's tests: what they all need, then each name with what else it needs. One that is
/// left out is dead code, which the lints catch.
macro_rules! tests {
    (needs [$($all:literal),*]; $($name:ident $($own:literal)*,)*) => {
        pub fn all() -> Vec<crate::Test> {
            let shared: &[&str] = &[$($all),*];
            vec![$((concat!(module_path!(), "::", stringify!($name)), Box::new($name) as _, [shared, &[$($own),*]].concat())),*]
        }
    };
}

mod agents;
mod attached;
mod calls;
mod commands;
mod compose;
mod container_keys;
mod dev_compose;
mod dev_container;
mod doctor;
mod editors;
mod engines;
mod faults;
mod fidelity;
mod git_hooks;
mod global_tools;
mod guard;
mod hints;
mod hook;
mod host_ports;
mod images;
mod init;
mod lifecycle;
mod localhost;
mod passing;
mod pids;
mod pods;
mod ports;
mod prompt;
mod remote;
mod rigs;
mod routing;
mod setup;
mod socket;
mod supervisor;
mod tools;
mod trust;
mod upgrade;
mod variables;
mod virtual_machine;
mod walkthrough;
mod which_file;
mod working_day;

fn main() -> std::process::ExitCode {
    needs::restrict_own_path();
    let modules = [
        upgrade::all,
        fidelity::all,
        faults::all,
        agents::all,
        attached::all,
        calls::all,
        commands::all,
        compose::all,
        socket::all,
        container_keys::all,
        dev_compose::all,
        dev_container::all,
        doctor::all,
        editors::all,
        engines::all,
        git_hooks::all,
        global_tools::all,
        guard::all,
        hints::all,
        hook::all,
        host_ports::all,
        images::all,
        init::all,
        lifecycle::all,
        localhost::all,
        passing::all,
        pids::all,
        pods::all,
        ports::all,
        prompt::all,
        remote::all,
        rigs::all,
        routing::all,
        setup::all,
        supervisor::all,
        tools::all,
        trust::all,
        which_file::all,
        variables::all,
        virtual_machine::all,
        walkthrough::all,
        working_day::all,
    ];
    let arguments = Arguments::from_args();
    let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    let trials = modules.iter().flat_map(|all| all()).map(|(name, test, needs)| {
        let name = name.trim_start_matches("e2e::");
        let is_chosen = !arguments.list && !arguments.is_filtered_out(&Trial::test(name, || Ok(())));
        let lacking = needs.iter().find_map(|need| needs::lack(need));
        let no_cluster = (lacking.is_none() && is_chosen && needs.contains(&"cluster")).then(support::remote::cluster);
        let no_cluster = no_cluster.and_then(Result::err);
        let is_ignored = !is_ci || no_cluster.is_some();
        match lacking.or(no_cluster) {
            None => Trial::test(name, move || {
                needs::run_with(&needs, test);
                Ok(())
            }),
            Some(why) => Trial::test(name, {
                let why = why.clone();
                move || Err(why.into())
            })
            .with_kind(format!("cannot run: {why}"))
            .with_ignored_flag(is_ignored),
        }
    });
    let trials = trials.collect();
    let images = support::engine_socket().is_ok().then(support::images::Cleanup::new);
    let conclusion = libtest_mimic::run(&arguments, trials);
    // On a thread that has run no test, and so is not bound by what the last one declared.
    let clean_up = || {
        support::remote::stop_cluster();
        drop(images);
        needs::clean_up();
    };
    std::thread::spawn(clean_up).join().unwrap();
    conclusion.exit_code()
}
