//! Chooses the tests that the command line asks for, and runs them.
//!
//! A test whose needs this machine does not meet is shown as ignored, with the reason. Under `CI=true` it fails.

mod options;
pub mod suite;
mod times;

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Completion, Failed, Trial};

use crate::Test;
use crate::support::{engine_socket, images, needs, remote, sandbox};
use options::Options;
use suite::Suite;
use times::Times;

pub fn run(mut tests: Vec<Test>) -> ExitCode {
    let options = Options::from_command_line();
    // An idle cluster still keeps the CPU busy, so the tests that start it come last.
    tests.sort_by_key(|(_, _, needs)| needs.contains(&"cluster"));
    let times = Arc::new(Times::start());
    let trials = tests.into_iter().filter_map(|test| trial(test, &options, &times)).collect();
    let images = engine_socket().is_ok().then(images::Cleanup::new);
    let _binary = sandbox::strip_binary();
    let conclusion = libtest_mimic::run(&options.libtest, trials);
    if options.prints_times {
        times.print();
    }
    // A new thread has run no test, so the needs of the last test do not limit which programs it may use.
    let clean_up = || {
        remote::stop_cluster();
        drop(images);
        needs::clean_up();
    };
    std::thread::spawn(clean_up).join().unwrap();
    conclusion.exit_code()
}

/// Returns `None` if the command line leaves the test out.
fn trial((name, body, needs): Test, options: &Options, times: &Arc<Times>) -> Option<Trial> {
    let name = name.trim_start_matches("e2e::");
    let suite = Suite::of(name, &needs);
    if !options.shows(name, suite) {
        return None;
    }
    let is_left_to_matrix = !options.runs(suite);
    if let Some(why) = needs.iter().find_map(|need| needs::lack(need)) {
        let kind = format!("cannot run: {why}");
        let trial = Trial::test(name, move || Err(why.into()));
        return Some(trial.with_kind(kind).with_ignored_flag(is_left_to_matrix || !is_ci()));
    }
    let times = Arc::clone(times);
    let trial = Trial::ignorable_test(name, move || {
        if needs.contains(&"cluster")
            && let Err(why) = needs::run_with(&needs, remote::cluster)
        {
            return if is_ci() { Err(Failed::from(why)) } else { Ok(Completion::ignored_with(why)) };
        }
        let _stopwatch = times.measure(name, suite);
        needs::run_with(&needs, body);
        Ok(Completion::Completed)
    });
    Some(if is_left_to_matrix { trial.with_kind("--matrix").with_ignored_flag(true) } else { trial })
}

fn is_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| value == "true")
}
