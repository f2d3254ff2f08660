//! The rule that puts each test in exactly one of two suites.

tests! {
    needs [];
    the_rule_goes_by_needs_and_by_whole_words,
}

/// These needs mean another engine, a cluster, or a large third-party program. Every rig needs root.
const MATRIX_NEEDS: [&str; 5] = ["root", "podman", "docker-compose", "chromium", "managers"];
/// These words in a test's name mean a transport other than `direct`, or an older compose.
const MATRIX_WORDS: [&str; 3] = ["stream", "plain", "compose_2"];
/// These cases run only over `stream`, or on an engine that does not have the host's files.
const MATRIX_MODULES: [&str; 2] = ["faults::streams::", "faults::sync::"];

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
            || MATRIX_MODULES.iter().any(|module| name.starts_with(module))
            || MATRIX_WORDS.iter().any(|word| words.contains(&format!("_{word}_")));
        if is_matrix { Self::Matrix } else { Self::Gate }
    }
}

fn the_rule_goes_by_needs_and_by_whole_words() {
    let table: [(&str, &[&str], Suite); 9] = [
        ("ports::a_port_opens", &["engine"], Suite::Gate),
        ("ports::a_port_opens", &["engine", "root"], Suite::Matrix),
        ("ports::a_port_opens", &["engine", "matrix"], Suite::Matrix),
        ("ports::a_port_opens_on_stream", &[], Suite::Matrix),
        ("ports::plain_has_no_ports", &[], Suite::Matrix),
        ("streams::explain_is_quiet", &[], Suite::Gate),
        ("faults::sync::a_file_arrives", &[], Suite::Matrix),
        ("compose::compose_2_works", &[], Suite::Matrix),
        ("upgrade::stream_still_works", &["root", "gate"], Suite::Gate),
    ];
    for (name, needs, suite) in table {
        assert_eq!(Suite::of(name, needs), suite, "{name} with {needs:?}");
    }
}
