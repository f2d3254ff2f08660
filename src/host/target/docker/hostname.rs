//! The host name that a workspace's container gets.

/// This machine's name, cut to the longest that a container can have.
pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().chars().take(64).collect()
}
