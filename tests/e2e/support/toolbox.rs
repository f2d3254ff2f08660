//! The image with node, and more of the host's programs in it.

use std::process::Command;

use super::{Sandbox, docker, images, needs, real};

/// Puts npm in `/usr/local`, which only root can write, as node's official image does.
pub const NPM: &str = r#"mkdir -p usr/local/bin usr/local/lib/node_modules
cp -RL "$(dirname "$NPM")/.." usr/local/lib/node_modules/npm
for name in npm npx; do ln -s ../lib/node_modules/npm/bin/$name-cli.js usr/local/bin/$name; done"#;
pub const PYTHON: &str = r#"add /usr/bin/python3 $(realpath /usr/bin/python3); ln -sf $(realpath /usr/bin/python3) usr/bin/python3
tar -c --exclude=test --exclude='config-*' $(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))') | tar -x"#;

/// The script fills the current directory, where `add PROGRAM...` copies programs with their libraries.
/// The image is removed with the sandbox.
pub fn image(s: &Sandbox, script: &str, instructions: &str) -> String {
    needs::check_script(script);
    let directory = tempfile::tempdir().unwrap();
    let add = r#"add() { for it; do cp --parents -L "$it" $(ldd "$it" | grep -o '/[^ ]*') .; done; }"#;
    let mut command = Command::new("sh");
    command
        .args(["-ec", &format!("mkdir root; cd root; {add}\n{script}")])
        .current_dir(&directory)
        .env("PATH", needs::path());
    let output = command.env("NPM", real("npm").canonicalize().unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let dockerfile = format!("FROM {}\nLABEL {}\nCOPY root /\n{instructions}", images::node(), s.label());
    std::fs::write(directory.path().join("Dockerfile"), dockerfile).unwrap();
    let id = docker(&["build", "--quiet", directory.path().to_str().unwrap()]);
    id.trim_start_matches("sha256:")[..12].into()
}
