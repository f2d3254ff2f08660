#!/usr/bin/env bash
# Usage: portable.sh [SUPERVISOR]. Lints, builds and tests on Linux the code that only macOS runs, with some system
# calls changed to answer as a Mac's do. As on a Mac, that build is only the host's side. SUPERVISOR is a static Linux
# build for the container; without it, one is linked. Needs x86-64, gcc, and what the end-to-end tests need.
set -euo pipefail
cd "$(dirname "$0")/.."

# The end-to-end tests run their commands as an ordinary user, who must be able to read these files.
dist=$(mktemp -d -p /var/tmp dual-portable-XXXXXX)
trap 'rm -rf "$dist"' EXIT
gcc -O1 -Wall -Wextra -Werror -o "$dist/xnu-quirks" tests/rigs/xnu-quirks.c

built=${CARGO_TARGET_DIR:-target}/debug/dual
cargo clippy --locked --features portable --lib --bins -- -D warnings
cargo build --locked --features portable
strip -o "$dist/dual" "$built"
(($#)) || cargo rustc --locked --bin dual -- -C target-feature=+crt-static
strip -o "$dist/dual-linux-x86_64" "${1:-$built}"
chmod -R a+rX "$dist"

# The test that is skipped lists all processes thousands of times, which takes a minute under a tracer.
cargo test --locked --features portable --lib --config "target.'cfg(unix)'.runner = '$dist/xnu-quirks'" -- \
    common:: host::{broker,calls,cli::doctor::ports,daemon,docker::proxy,http,router,run,target::bundle}:: \
    --skip typed_keys_are_not_lost_to_a_signal

tests=(
    fidelity::stream_is_as_native_through_tcp
    fidelity::a_host_command_is_as_native
    localhost::the_first_clue_decides_on_stream
    localhost::every_kind_of_traffic_passes_on_stream
    localhost::a_host_program_keeps_its_port
    calls::a_host_command_has_the_hosts_program_and_environment
    calls::a_url_leads_to_this_worktrees_server
    socket::the_sdks_on_this_engine
    socket::a_verdict_is_for_its_own_line_alone
    socket::a_line_has_more_connections_than_its_shell_may_open_files
    faults::sync::writes_to_an_open_file_outlast_a_hosts_change
    faults::sync::running_commands_deletions_stay
)
# A name that matches no test would pass unnoticed.
(($(cargo test --locked --test e2e -- --list --exact "${tests[@]}" | grep -c ': test$') == ${#tests[@]}))
DUAL_TEST_BINARY=$dist/dual DUAL_TEST_WRAPPER=$dist/xnu-quirks cargo test --locked --test e2e -- --exact "${tests[@]}"
