//! The cases in `tests/faults`.

use crate::support::{Sandbox, has, images};

tests! {
    needs ["engine", "python3", "git", "scratch"];
    the_safety_cases_hold,
    more_inputs_of_each_safety_kind_hold,
    the_process_cases_hold,
    more_inputs_of_each_process_kind_hold "make",
}

fn cases(file: &str, count: u32) {
    let s = Sandbox::empty().with_engine();
    s.copy("tests/faults", "../faults");
    let under = s.unshared_directory();
    let options = format!("--dual ../dist/dual --image {} --under {}", images::node(), under.path().display());
    has(
        s.ok(&format!("../faults/run --jobs 2 --cases ../faults/{file} {options}")),
        &[&format!("{count} of {count} hold")],
    );
}

fn the_safety_cases_hold() {
    cases("safety_cases.py", 27);
}

fn more_inputs_of_each_safety_kind_hold() {
    cases("more_safety_cases.py", 23);
}

fn the_process_cases_hold() {
    cases("process_cases.py", 21);
}

fn more_inputs_of_each_process_kind_hold() {
    cases("more_process_cases.py", 15);
}
