//! End-to-end tests: the real binary, with its own HOME and PATH, against the real engine.
//!
//! This file lists the modules. `runner` chooses which of their tests run.

mod support;

use support::needs;

/// A test's name, its body, and what it needs: programs, or the words that `support/needs.rs` knows.
type Test = (&'static str, Box<dyn FnOnce() + Send>, Vec<&'static str>);

/// Lists a module's tests: what they all need, then each name with what else it needs.
/// A test that is not listed is dead code, which the lints catch.
macro_rules! tests {
    (needs [$($all:literal),*]; $($name:ident $($own:literal)*,)*) => {
        pub fn all() -> Vec<crate::Test> {
            let shared: &[&str] = &[$($all),*];
            vec![$((concat!(module_path!(), "::", stringify!($name)), Box::new($name) as _, [shared, &[$($own),*]].concat())),*]
        }
    };
}

mod agent_setup;
mod agents;
mod attached;
mod builds;
mod calls;
mod commands;
mod compose;
mod connections;
mod container_keys;
mod copier;
mod copy_soundness;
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
mod ignored_files;
mod images;
mod init;
mod lifecycle;
mod limits;
mod localhost;
mod logins;
mod new_volumes;
mod passing;
mod pids;
mod pods;
mod ports;
mod prompt;
mod remote;
mod removed_worktrees;
mod reset;
mod rigs;
mod routing;
mod runner;
mod servers;
mod service_names;
mod services;
mod setup;
mod socket;
mod stack_network;
mod stack_ports;
mod stack_socket;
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
        agent_setup::all,
        agents::all,
        attached::all,
        builds::all,
        calls::all,
        commands::all,
        compose::all,
        connections::all,
        socket::all,
        container_keys::all,
        copier::all,
        copy_soundness::all,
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
        ignored_files::all,
        images::all,
        init::all,
        lifecycle::all,
        limits::all,
        localhost::all,
        logins::all,
        new_volumes::all,
        passing::all,
        pids::all,
        pods::all,
        ports::all,
        prompt::all,
        remote::all,
        removed_worktrees::all,
        reset::all,
        rigs::all,
        routing::all,
        runner::suite::all,
        servers::all,
        service_names::all,
        services::all,
        setup::all,
        stack_network::all,
        stack_ports::all,
        stack_socket::all,
        supervisor::all,
        tools::all,
        trust::all,
        which_file::all,
        variables::all,
        virtual_machine::all,
        walkthrough::all,
        working_day::all,
    ];
    runner::run(modules.iter().flat_map(|all| all()).collect())
}
