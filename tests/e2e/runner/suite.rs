//! The rule that puts each test in exactly one of two suites.

/// These needs mean another engine, a cluster, or a large program of someone else's. Every rig needs root.
const MATRIX_NEEDS: [&str; 5] = ["root", "podman", "docker-compose", "chromium", "managers"];
/// These words in a test's name mean a transport other than `direct`, or an older compose.
const MATRIX_WORDS: [&str; 3] = ["stream", "plain", "compose_2"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suite {
    /// Every feature, over `direct` on this machine's engine. `cargo test` runs it.
    Gate,
    /// The other engines, transports and tools. `cargo test --test e2e -- --matrix` runs it.
    Matrix,
}

impl Suite {
    /// A test can overrule the rule by listing "gate" or "matrix" among its needs.
    pub fn of(name: &str, needs: &[&str]) -> Self {
        if needs.contains(&"gate") {
            return Self::Gate;
        }
        let words = format!("_{}_", name.replace("::", "_"));
        let is_matrix = needs.contains(&"matrix")
            || MATRIX_NEEDS.iter().any(|need| needs.contains(need))
            || MATRIX_WORDS.iter().any(|word| words.contains(&format!("_{word}_")));
        if is_matrix { Self::Matrix } else { Self::Gate }
    }
}
