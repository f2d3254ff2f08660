//! Fuzzes the walk and the checks with a shell command. The command is read in this process, so that the fuzzer sees a
//! crash or a hang.

use super::checks::Checks;
use super::paths::file_name;
use super::walk::{self, Found, Start};
use crate::common::model::invocation::Invocation;
use crate::host::config::Config;
use crate::host::policy::Policy;
use crate::host::state::{Home, shims};

/// The parser recurses without a limit, and only the real hook has a child process to overflow in.
pub const STACK_BYTES: usize = 64 << 20;
const HOME: &str = "/nonexistent/ann";
pub const CORPORA: [&str; 2] =
    [include_str!("../../../tests/data/hook-cases.jsonl"), include_str!("../../../tests/data/hook-more-cases.jsonl")];

/// Checks that no input hides a destructive command on the line before it.
pub fn check(input: &[u8]) {
    let command = format!("docker rm x\n{}", String::from_utf8_lossy(input));
    let (invocation, config) = circumstances(Policy::default());
    let start = Start {
        variables: vec![("HOME", HOME.into()), ("USER", "ann".into()), ("PWD", format!("{HOME}/app"))],
        shims: format!("{HOME}/.dual/bin"),
        own_directories: vec![format!("{HOME}/.dual")],
    };
    let read = move || {
        let analysis = walk::analyse(&command, &start);
        let checks = Checks { invocation: &invocation, config: &config, start: &start };
        let found = analysis.found.into_iter().filter_map(without_real_paths);
        let messages: Vec<String> = found.filter_map(|found| Some(checks.refusal(&found)?.message)).collect();
        assert!(analysis.unread.is_some() || messages[0].starts_with("blocked `docker rm x`"), "{messages:?}");
        assert!(messages.iter().all(|message| message.starts_with("blocked")), "{messages:?}");
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(read).unwrap().join().unwrap();
}

/// Keeps the fuzzer off the real file system. The checks would look at a program's path, and at the directories that
/// `dual down` names.
fn without_real_paths(found: Found) -> Option<Found> {
    let Found::Run(mut run) = found else { return Some(found) };
    if run.avoids_shims {
        run.argv[0].insert_str(0, "/nonexistent/");
    }
    let is_down = run.argv.get(1).is_some_and(|verb| verb == "down");
    if is_down && shims::is_own_name(file_name(&run.argv[0]).as_ref()) { None } else { Some(Found::Run(run)) }
}

/// The invocation and the config of an agent that works in `~/app`.
pub fn circumstances(policy: Policy) -> (Invocation, Config) {
    let root = format!("{HOME}/.dual");
    let environment = [("HOME", HOME), ("USER", "ann"), ("DUAL_HOME", &root)].map(|(k, v)| (k.into(), v.into())).into();
    let invocation = Invocation { environment, directory: Some(format!("{HOME}/app").into()), ..Invocation::default() };
    let config = Config {
        home: Home { root: root.into() },
        policy,
        audits_all: false,
        faults: Vec::new(),
        has_unreadable_file: false,
        leaves_sandbox: false,
        workspace: None,
        missing: None,
        outermost: None,
        optional_shims: Vec::new(),
        choice: Default::default(),
    };
    (invocation, config)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let command = |line: &str| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["command"].as_str()?.into());
    CORPORA.into_iter().flat_map(str::lines).filter_map(command).collect()
}
