//! The last release, built from the repository's history.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const COMMIT: &str = "37caa0c";

pub fn is_in_history() -> bool {
    let asked = Command::new("git")
        .args(["cat-file", "-e", COMMIT])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("PATH", super::needs::machine_path())
        .output();
    asked.is_ok_and(|output| output.status.success())
}

pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(COMMIT);
        let build = r#"mkdir -p "$1"; git archive "$0" | tar -x -C "$1"; cd "$1"; "$CARGO" build -q --locked --target-dir target"#;
        let mut command = Command::new("sh");
        command.args(["-ec", build, COMMIT]).arg(&directory).env("CARGO", env!("CARGO"));
        assert!(
            command
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .env("PATH", super::needs::machine_path())
                .status()
                .unwrap()
                .success()
        );
        directory.join("target/debug/dual")
    });
    &BINARY
}
