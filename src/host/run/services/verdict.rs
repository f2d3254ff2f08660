//! Decides whether a service can be used. No I/O happens here.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::common::model::localhost::is_for_a_browser;
use crate::common::model::readiness::Readiness;
use crate::host::target::docker::services::{Health, ServiceContainer, Status};

/// A service that shows no other sign counts as ready once it has lived, or listened on some of its ports, for this long.
const SETTLE_TIME: Duration = Duration::from_secs(5);
/// How long to wait for a port on which the service may not be meant to listen yet.
const PORT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for a database, which may be setting up its data, or replaying its log.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(180);
/// A service may end a few times until what it needs is ready.
const MAX_RESTARTS: u64 = 3;

/// What has been seen of a service since the wait began.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub ports: Ports,
    pub waited: Duration,
    /// How long it has run at the least, since its last start.
    pub lived: Duration,
    /// How long the probe's report has been the same.
    pub unchanged: Duration,
    pub restarts: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Ports {
    /// The probe has yet to report.
    #[default]
    Pending,
    Reported(Readiness),
    /// No probe can run beside the service.
    Unknown,
    /// An earlier command found the service ready, and it has run ever since.
    Answered,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Ready,
    Wait,
    /// Go on with a warning. Each text here follows "the service NAME".
    Doubtful(String),
    Failed(String),
}

pub fn judge(container: &ServiceContainer, seen: &Seen) -> Verdict {
    match (container.status, container.health) {
        (Status::Exited(0), _) => Verdict::Ready,
        (Status::Restarting(_) | Status::Running, _) if seen.restarts >= MAX_RESTARTS => {
            Verdict::Failed("keeps exiting and being restarted".into())
        }
        (Status::Restarting(_), _) if seen.waited < PORT_TIMEOUT => Verdict::Wait,
        _ if let Some(cause) = failure(container) => Verdict::Failed(cause),
        (_, Some(Health::Starting)) => Verdict::Wait,
        _ if needs_probe(container) => judge_ports(container, seen),
        _ => Verdict::Ready,
    }
}

/// What is wrong with the container, by its state alone.
pub fn failure(container: &ServiceContainer) -> Option<String> {
    Some(match container.status {
        Status::Exited(0) => return None,
        Status::Exited(code) | Status::Restarting(code) => format!("exited with code {code}"),
        Status::Created => "was not started".into(),
        Status::Paused => "is paused".into(),
        Status::Running if container.health == Some(Health::Unhealthy) => "is unhealthy".into(),
        Status::Running => return None,
    })
}

/// A database's health check may use a unix socket, and so pass while the image sets the data up with no port open.
pub fn needs_probe(container: &ServiceContainer) -> bool {
    container.health.is_none() || is_database(container)
}

fn is_database(container: &ServiceContainer) -> bool {
    expected_ports(container).into_iter().any(|port| !is_for_a_browser(port))
}

/// An image often exposes ports that it opens only if it is set up for them, so the surest ones count.
fn expected_ports(container: &ServiceContainer) -> BTreeSet<u16> {
    let of_databases = container.exposed.iter().copied().filter(|&port| !is_for_a_browser(port)).collect();
    let choices = [container.published.clone(), of_databases, container.exposed.clone()];
    choices.into_iter().find(|ports| !ports.is_empty()).unwrap_or_default()
}

fn judge_ports(container: &ServiceContainer, seen: &Seen) -> Verdict {
    let (expected, is_healthy) = (expected_ports(container), container.health.is_some());
    let has_settled = is_healthy || seen.lived >= SETTLE_TIME;
    let Readiness { listening, is_loading } = match &seen.ports {
        Ports::Answered => return Verdict::Ready,
        Ports::Reported(report) => report,
        Ports::Pending if seen.waited < PORT_TIMEOUT => return Verdict::Wait,
        _ if !has_settled => return Verdict::Wait,
        _ if is_healthy || expected.is_empty() => return Verdict::Ready,
        _ => return Verdict::Doubtful("has no health check, and dual cannot see its ports".into()),
    };
    if *is_loading {
        let is_late = seen.waited >= DATABASE_TIMEOUT;
        return if is_late { Verdict::Failed("is still loading its data".into()) } else { Verdict::Wait };
    }
    let Some(closed) = expected.difference(listening).next() else {
        // In the host's network, or another container's, what listens may not be this service.
        let has_own_network = container.network_mode != "host" && !container.network_mode.starts_with("container:");
        let has_listener = !expected.is_empty() || has_own_network && !listening.is_empty();
        return if has_listener || has_settled { Verdict::Ready } else { Verdict::Wait };
    };
    let cause = format!("does not listen on port {closed}");
    if !expected.is_disjoint(listening) {
        if seen.unchanged >= SETTLE_TIME { Verdict::Ready } else { Verdict::Wait }
    } else if is_database(container) && listening.is_empty() && !is_healthy {
        if seen.waited >= DATABASE_TIMEOUT { Verdict::Failed(cause) } else { Verdict::Wait }
    } else if seen.lived >= PORT_TIMEOUT {
        Verdict::Doubtful(cause)
    } else {
        Verdict::Wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word(verdict: &Verdict) -> String {
        format!("{verdict:?}").split('(').next().unwrap().into()
    }

    #[test]
    fn the_state_and_the_health_check_come_first() {
        for (status, health, restarts, waited, expected) in [
            (Status::Exited(0), Some(Health::Unhealthy), 0, 0, "Ready"),
            (Status::Exited(1), None, 0, 0, "Failed"),
            (Status::Paused, None, 0, 0, "Failed"),
            (Status::Restarting(1), None, 1, 0, "Wait"),
            (Status::Restarting(1), None, 1, 30, "Failed"),
            (Status::Running, Some(Health::Starting), 3, 0, "Failed"),
            (Status::Running, Some(Health::Starting), 0, 1000, "Wait"),
            (Status::Running, Some(Health::Unhealthy), 0, 0, "Failed"),
            (Status::Running, Some(Health::Healthy), 0, 0, "Ready"),
            (Status::Running, None, 0, 0, "Wait"),
        ] {
            let seen = Seen { restarts, waited: Duration::from_secs(waited), ..Seen::default() };
            let verdict = judge(&ServiceContainer { status, health, ..Default::default() }, &seen);
            assert_eq!(word(&verdict), expected, "{status:?} {health:?} {restarts} {waited}");
        }
    }

    #[test]
    fn a_service_is_ready_when_its_ports_answer() {
        let healthy = Some(Health::Healthy);
        for (health, published, exposed, listening, is_loading, seconds, expected) in [
            (None, &[5432][..], &[][..], &[5432][..], false, 0, "Ready"),
            (None, &[], &[5432], &[5432], true, 100, "Wait"),
            (None, &[], &[5432], &[5432], true, 180, "Failed"),
            (None, &[], &[5432], &[], false, 100, "Wait"),
            (None, &[], &[5432], &[], false, 180, "Failed"),
            (healthy, &[], &[5432], &[], false, 10, "Wait"),
            (healthy, &[], &[5432], &[], false, 30, "Doubtful"),
            (healthy, &[80], &[], &[], false, 0, "Ready"),
            (None, &[5433], &[5432], &[5433], false, 0, "Ready"),
            (None, &[], &[4369, 5671, 5672], &[4369], false, 10, "Wait"),
            (None, &[], &[4369, 5671, 5672], &[4369, 5672], false, 0, "Ready"),
            (None, &[], &[80, 443], &[80], false, 1, "Wait"),
            (None, &[], &[80, 443], &[80], false, 5, "Ready"),
            (None, &[8000], &[], &[], false, 30, "Doubtful"),
            (None, &[], &[], &[9000], false, 0, "Ready"),
            (None, &[], &[], &[], false, 1, "Wait"),
            (None, &[], &[], &[], false, 5, "Ready"),
        ] {
            let set = |ports: &[u16]| ports.iter().copied().collect();
            let container =
                ServiceContainer { health, published: set(published), exposed: set(exposed), ..Default::default() };
            let (ports, time) =
                (Ports::Reported(Readiness { listening: set(listening), is_loading }), Duration::from_secs(seconds));
            let seen = Seen { ports, waited: time, lived: time, unchanged: time, restarts: 0 };
            assert_eq!(word(&judge(&container, &seen)), expected, "{container:?} {seen:?}");
        }
    }
}
