//! The cases in `tests/faults/cases`, each as a test of its own: `faults::FEATURE::CASE`.

use std::path::Path;

use regex_lite::Regex;

use crate::support::{Sandbox, engine_socket, images};

const NEEDS: [&str; 3] = ["engine", "python3", "scratch"];

/// The cases are read from the files' text, so that a machine with no Python can list them too.
pub fn all() -> Vec<crate::Test> {
    let declaration = Regex::new(r"(?m)^@case\((.*)\)\ndef (\w+)\(").unwrap();
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults/cases");
    let mut files: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "py"));
    files.sort();
    let mut tests: Vec<crate::Test> = Vec::new();
    for file in files {
        let text: &'static str = std::fs::read_to_string(&file).unwrap().leak();
        let before = tests.len();
        for found in declaration.captures_iter(text) {
            let case = format!("{}::{}", file.file_stem().unwrap().display(), &found[2]);
            let own = found.get(1).unwrap().as_str().split('"').skip(1).step_by(2);
            let (name, needs) = (format!("faults::{case}").leak(), NEEDS.into_iter().chain(own).collect());
            tests.push((name, Box::new(move || run(&case)), needs));
        }
        assert_eq!(tests.len() - before, text.matches("@case").count(), "{} hides a case", file.display());
    }
    tests
}

fn run(case: &str) {
    // The case removes its own containers, so the sandbox need not ask the engine for any.
    let mut s = Sandbox::empty();
    s.env.insert("DOCKER_HOST", format!("unix://{}", engine_socket().unwrap().display()));
    s.copy("tests/faults", "../faults");
    assert_eq!(s.ok(&format!("../faults/run {case} ../dist/dual {} .", images::node())), "it holds");
}
