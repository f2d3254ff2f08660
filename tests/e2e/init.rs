//! `dual init`.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    docker_is_written_only_where_the_project_uses_it,
}

fn docker_is_written_only_where_the_project_uses_it() {
    let s = Sandbox::new();
    s.write("Dockerfile", "FROM node:22\n");
    assert!(!s.ok("dual init; cat .dual.toml; rm .dual.toml").contains("docker ="));
    s.write("compose.yaml", "services:\n  db:\n    image: postgres\n");
    has(s.ok("dual init; cat .dual.toml"), &["docker = \"own\"  # compose.yaml is a compose file"]);
}
