//! A container's limits on memory and CPU in the engine's terms, and the requests that change them. No I/O happens here.

use bollard::models::HostConfig;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::common::model::settings::Limits;
use crate::host::target::docker::facts::Facts;

/// The kernel's default for the time over which it measures a container's CPU, in microseconds.
const DEFAULT_PERIOD: u64 = 100_000;
/// The shortest quota that the kernel accepts, in microseconds.
const MIN_QUOTA: u64 = 1_000;
/// Docker ignores -1 for swap in an update, so this stands for no limit.
const ALL_SWAP: u64 = 1 << 62;
const BILLION: u64 = 1_000_000_000;

/// Docker cannot take a limit off, so here the machine's size stands for no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub memory: u64,
    /// The limit on memory and swap together. `None` is no limit.
    with_swap: Option<u64>,
    reservation: u64,
    nano_cpus: u64,
    /// The period, if the container was made with a quota. Docker then refuses a number of cores for it.
    period: Option<u64>,
}

impl Resources {
    pub fn of(host: &HostConfig, facts: &Facts) -> Self {
        let set = |field: Option<i64>| field.and_then(|value| u64::try_from(value).ok()).filter(|&value| value > 0);
        let period = set(host.cpu_period).or(set(host.cpu_quota).map(|_| DEFAULT_PERIOD));
        let by_quota = set(host.cpu_quota).zip(period).map(|(quota, period)| quota.saturating_mul(BILLION) / period);
        Self {
            memory: set(host.memory).unwrap_or(facts.memory_bytes),
            with_swap: set(host.memory_swap).filter(|&limit| limit < ALL_SWAP),
            reservation: set(host.memory_reservation).unwrap_or(0),
            nano_cpus: set(host.nano_cpus).or(by_quota).unwrap_or(facts.cores * BILLION),
            period,
        }
    }

    /// These resources, with each key that is set in place of the container's own limit.
    pub fn limited(mut self, limits: Limits, facts: &Facts) -> Self {
        if let Some(limit) = limits.memory_bytes {
            self.memory = limit.min(facts.memory_bytes);
            // With swap, a runaway would slow the whole machine down before it was killed.
            self.with_swap = facts.can_limit_swap.then_some(self.memory);
            self.reservation = self.reservation.min(self.memory);
        }
        if let Some(millicores) = limits.millicores {
            self.nano_cpus = u64::from(millicores) * (BILLION / 1000);
        }
        // Docker refuses more cores than it has, and a virtual machine may have fewer than when the container was made.
        Self { nano_cpus: self.nano_cpus.min(facts.cores * BILLION), ..self }
    }

    /// The body of Docker's update. A field that is left out stays as it is.
    pub fn for_docker(&self, current: &Self, process_limit: Option<i64>, facts: &Facts) -> Value {
        let mut body = json!({ "PidsLimit": process_limit });
        if (self.memory, self.with_swap, self.reservation) != (current.memory, current.with_swap, current.reservation) {
            // Docker refuses a limit on memory that is above the one with swap, so the two go together.
            body["Memory"] = self.memory.into();
            body["MemorySwap"] = self.with_swap.unwrap_or(ALL_SWAP).into();
            body["MemoryReservation"] = self.reservation.into();
        }
        match self.period {
            _ if self.nano_cpus == current.nano_cpus => {}
            Some(_) => body["CpuQuota"] = self.quota(facts),
            None => body["NanoCpus"] = self.nano_cpus.into(),
        }
        body
    }

    /// The body of Podman's update, which replaces every limit.
    pub fn for_podman(&self, process_limit: Option<i64>, facts: &Facts) -> Value {
        let mut body = json!({
            "memory": { "limit": or_unlimited(Some(self.memory).filter(|&memory| memory < facts.memory_bytes)) },
            "cpu": { "quota": self.quota(facts), "period": self.period.unwrap_or(DEFAULT_PERIOD) },
            "pids": process_limit.map(|limit| json!({ "limit": limit })),
        });
        if facts.can_limit_swap {
            body["memory"]["swap"] = or_unlimited(self.with_swap.filter(|_| self.memory < facts.memory_bytes));
        }
        body
    }

    fn quota(&self, facts: &Facts) -> Value {
        let quota = (self.nano_cpus * self.period.unwrap_or(DEFAULT_PERIOD) / BILLION).max(MIN_QUOTA);
        or_unlimited((self.nano_cpus < facts.cores * BILLION).then_some(quota))
    }
}

fn or_unlimited(limit: Option<u64>) -> Value {
    limit.map_or(json!(-1), Value::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_is_sent_only_what_changes_and_nothing_that_it_refuses() {
        let facts = Facts { memory_bytes: 8000, cores: 4, can_limit_swap: true, ..Facts::default() };
        let keys = |memory_bytes: Option<u64>, millicores: Option<u32>| Limits { memory_bytes, millicores };
        let memory = |limit: i64, with_swap: i64, reservation: i64| json!({ "Memory": limit, "MemorySwap": with_swap, "MemoryReservation": reservation });
        let (none, both) = (Limits::default(), keys(Some(500), Some(1500)));
        // Each row has the container's own limits, the keys before, the keys now, and the request.
        for (own, before, now, mut expected) in [
            (json!({}), none, none, json!({})),
            (json!({}), none, keys(Some(500), None), memory(500, 500, 0)),
            (json!({}), both, keys(Some(500), Some(250)), json!({ "NanoCpus": 250_000_000 })),
            (json!({}), both, keys(None, Some(1500)), memory(8000, 1 << 62, 0)),
            (json!({}), both, keys(Some(500), None), json!({ "NanoCpus": 4_000_000_000_u64 })),
            (json!({}), both, keys(Some(500), Some(64_000)), json!({ "NanoCpus": 4_000_000_000_u64 })),
            (json!({}), both, keys(Some(1 << 40), Some(1500)), memory(8000, 8000, 0)),
            (memory(1000, 2000, 800), none, keys(Some(500), None), memory(500, 500, 500)),
            (memory(1000, 2000, 800), keys(Some(500), None), none, memory(1000, 2000, 800)),
            (json!({ "CpuQuota": 50_000 }), none, keys(None, Some(2000)), json!({ "CpuQuota": 200_000 })),
            (json!({ "CpuQuota": 50_000 }), keys(None, Some(2000)), none, json!({ "CpuQuota": 50_000 })),
            (json!({ "CpuPeriod": 10_000 }), none, keys(None, Some(10)), json!({ "CpuQuota": 1000 })),
            (json!({ "CpuPeriod": 10_000 }), keys(None, Some(10)), none, json!({ "CpuQuota": -1 })),
        ] {
            let resources = Resources::of(&serde_json::from_value(own.clone()).unwrap(), &facts);
            let sent = resources.limited(now, &facts).for_docker(&resources.limited(before, &facts), Some(9), &facts);
            expected["PidsLimit"] = 9.into();
            assert_eq!(sent, expected, "{own} {before:?} {now:?}");
        }
    }
}
