//! Where a container asks for a fixed port on the host, dual lets the engine pick a port on loopback, and keeps the
//! fixed number in a label. That is called releasing the port. No I/O happens here.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::host::daemon::publisher::Published;
use crate::host::policy::api::{field, field_mut, set_field};

/// The label. Its value pairs each released port with the port inside, as in `15432:5432,9000-9010:80`.
pub const PORTS: &str = "dual.ports";
/// The label for the released ports that are to answer beyond loopback too, as in `0.0.0.0:8080,[::]:8080`.
pub const EXPOSED: &str = "dual.exposed";

/// A fixed port that a container asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fixed {
    pub port: u16,
    /// Any one number from `port` to this will do. The two differ only for a range, as in `9000-9010:80`.
    pub last: u16,
    pub inside: u16,
    pub is_tcp: bool,
    /// `None` leaves the address to the engine.
    pub address: Option<IpAddr>,
}

/// What to do with a fixed port in a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Keep,
    KeepOnLoopback,
    Release,
}

impl Fixed {
    pub fn numbers(&self) -> RangeInclusive<u16> {
        self.port..=self.last
    }

    pub fn is_everywhere(&self) -> bool {
        self.address.is_none_or(|ip| ip.is_unspecified())
    }

    pub fn is_on_loopback(&self) -> bool {
        self.address.is_none_or(|ip| ip.is_loopback() || ip.is_unspecified())
    }

    /// Whether it is a TCP port of localhost.
    pub fn is_local(&self) -> bool {
        self.is_tcp && self.is_on_loopback()
    }
}

impl fmt::Display for Fixed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port == self.last { write!(out, "{}", self.port) } else { write!(out, "{}-{}", self.port, self.last) }
    }
}

fn number(value: &Value) -> Option<u16> {
    numbers(value).map(|(first, _)| first)
}

/// The first and the last number of a port or a range.
fn numbers(value: &Value) -> Option<(u16, u16)> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first != 0 && first <= last).then_some((first, last))
}

fn address(value: &Value) -> Option<IpAddr> {
    value.as_str()?.trim_matches(['[', ']']).parse().ok()
}

/// The fixed ports that the engine is asked for, in a request or an inspection.
pub fn asked(container: &Value) -> Vec<Fixed> {
    let mut all = Vec::new();
    change(&mut container.clone(), |fixed| {
        all.push(fixed);
        Change::Keep
    });
    all
}

/// Changes each fixed port as `decide` says, in Docker's body or Podman's.
pub fn change(body: &mut Value, mut decide: impl FnMut(Fixed) -> Change) {
    let mut change = |binding: &mut Value, [ip, port]: [&str; 2], inside: Option<u16>, protocol: &str, unset: Value| {
        let (Some((first, last)), Some(inside)) = (numbers(field(binding, port)), inside) else { return };
        let (is_tcp, address) = (["", "tcp"].contains(&protocol), address(field(binding, ip)));
        // dual connects to a released port over IPv4.
        let loopback = match decide(Fixed { port: first, last, inside, is_tcp, address }) {
            Change::Keep => return,
            Change::KeepOnLoopback if address.is_some_and(|ip| ip.is_loopback()) => return,
            Change::KeepOnLoopback if address.is_some_and(|ip| ip.is_ipv6()) => "::1",
            Change::KeepOnLoopback => "127.0.0.1",
            Change::Release => {
                set_field(binding, port, unset);
                "127.0.0.1"
            }
        };
        set_field(binding, ip, loopback.into());
    };
    let bindings = field_mut(body, "HostConfig").and_then(|config| field_mut(config, "PortBindings")?.as_object_mut());
    for (key, list) in bindings.into_iter().flatten().filter_map(|(key, list)| Some((key, list.as_array_mut()?))) {
        let (inside, protocol) = key.split_once('/').unwrap_or((key, ""));
        for binding in list.iter_mut() {
            change(binding, ["HostIp", "HostPort"], inside.parse().ok(), &protocol.to_lowercase(), json!(""));
        }
        list.dedup();
    }
    if let Some(mappings) = field_mut(body, "portmappings").and_then(Value::as_array_mut) {
        *mappings = mappings.iter().flat_map(one_by_one).collect();
        for mapping in mappings {
            let protocol = field(mapping, "protocol").as_str().unwrap_or_default().to_lowercase();
            let inside = number(field(mapping, "container_port"));
            change(mapping, ["host_ip", "host_port"], inside, &protocol, json!(0));
        }
    }
}

/// One of Podman's mappings may have several ports in a row, and several protocols.
fn one_by_one(mapping: &Value) -> Vec<Value> {
    let [outside, inside, count] = ["host_port", "container_port", "range"].map(|name| number(field(mapping, name)));
    let (Some(outside), Some(inside), count) = (outside, inside, count.unwrap_or(1)) else {
        return vec![mapping.clone()];
    };
    // The engine refuses such a range.
    if outside.max(inside).checked_add(count - 1).is_none() {
        return vec![mapping.clone()];
    }
    let single = |protocol: &str, step: u16| {
        let mut single = mapping.clone();
        for (name, value) in [("host_port", outside + step), ("container_port", inside + step), ("range", 1)] {
            set_field(&mut single, name, value.into());
        }
        set_field(&mut single, "protocol", protocol.into());
        single
    };
    let protocols = field(mapping, "protocol").as_str().unwrap_or_default().split(',');
    protocols.flat_map(|protocol| (0..count).map(move |step| single(protocol, step))).collect()
}

/// The value of `PORTS`.
pub fn label(released: &[Fixed]) -> String {
    let mut pairs: Vec<String> = released.iter().map(|fixed| format!("{fixed}:{}", fixed.inside)).collect();
    pairs.dedup();
    pairs.join(",")
}

/// The ports that a container's labels list as released.
pub fn released(labels: &Value) -> Vec<Fixed> {
    let read = |pair: &str| {
        let (outside, inside) = pair.split_once(':')?;
        let (port, last) = numbers(&outside.into())?;
        Some(Fixed {
            port,
            last,
            inside: inside.parse().ok()?,
            is_tcp: true,
            address: Some(Ipv4Addr::LOCALHOST.into()),
        })
    };
    labels[PORTS].as_str().unwrap_or_default().split(',').filter_map(read).collect()
}

/// The ports that the engine holds for a container in its list.
pub fn held(entry: &Value) -> impl Iterator<Item = Fixed> {
    entry["Ports"].as_array().into_iter().flatten().filter_map(|held| {
        let (port, inside) = number(&held["PublicPort"]).zip(number(&held["PrivatePort"]))?;
        Some(Fixed { port, last: port, inside, is_tcp: held["Type"] == "tcp", address: address(&held["IP"]) })
    })
}

/// Those of the held ports that answer at 127.0.0.1.
pub fn open(entry: &Value) -> impl Iterator<Item = Fixed> {
    let answers = |ip: IpAddr| ip == Ipv4Addr::LOCALHOST || ip == Ipv4Addr::UNSPECIFIED;
    held(entry).filter(move |held| held.is_tcp && held.address.is_none_or(answers))
}

/// The ports of a stack's containers, and where they are to answer beyond loopback. `entries` are from the engine's
/// list, the oldest first, and the older of two containers has a port that both ask for. A container that asks for a
/// range keeps the number that it had `before`, or else gets the first that is free.
pub fn of_stack(entries: &[&Value], before: &[Published]) -> (Vec<Published>, Vec<SocketAddr>) {
    let mut wanted: Vec<(Fixed, u16, Option<u16>, &Value)> = Vec::new();
    for entry in entries {
        for fixed in released(&entry["Labels"]) {
            let Some(on_host) = open(entry).find(|open| open.inside == fixed.inside).map(|open| open.port) else {
                continue;
            };
            let had = before.iter().find(|known| known.on_host == on_host && fixed.numbers().contains(&known.port));
            wanted.push((fixed, on_host, had.map(|known| known.port), entry));
        }
    }
    wanted.sort_by_key(|(fixed, _, had, _)| (fixed.port != fixed.last, fixed.port != fixed.last && had.is_none()));

    let (mut ports, mut exposed): (Vec<Published>, Vec<SocketAddr>) = (Vec::new(), Vec::new());
    for (fixed, on_host, had, entry) in wanted {
        let is_free = |number: &u16| ports.iter().all(|known| known.port != *number);
        let Some(port) = had.into_iter().chain(fixed.numbers()).find(is_free) else { continue };
        ports.push(Published { port, on_host });
        let listed = entry["Labels"][EXPOSED].as_str().unwrap_or_default().split(',');
        let addresses = listed.filter_map(|text| text.parse::<SocketAddr>().ok());
        exposed.extend(addresses.filter(|it| it.port() == fixed.port).map(|it| SocketAddr::new(it.ip(), port)));
    }
    for Fixed { port, .. } in entries.iter().flat_map(|entry| open(entry)) {
        if ports.iter().all(|known| known.port != port) {
            ports.push(Published { port, on_host: port });
        }
    }
    (ports, exposed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_port_is_left_to_the_engine_on_loopback() {
        let mut body = json!({ "hostconfig": { "PortBindings": {
            "5432/tcp": [{ "HostIp": "127.0.0.1", "HostPort": "15432" }, { "HostIp": "::1", "HostPort": "15432" }],
            "80": [{ "hostport": "8080" }],
            "81/tcp": [{ "HostPort": "" }, { "HostPort": "9000-9010" }, { "HostIp": "10.0.0.1", "HostPort": "81" }],
            "53/udp": [{ "HostPort": "53" }, { "HostIp": "::", "HostPort": "53" }],
            "82/tcp": null,
            "83/tcp": [{ "HostPort": "9-1" }, { "HostPort": "0" }, 7],
        }}});
        let local: Vec<Fixed> = asked(&body).into_iter().filter(Fixed::is_local).collect();
        assert_eq!(label(&local), "15432:5432,8080:80,9000-9010:81");
        assert_eq!(label(&released(&json!({ PORTS: label(&local) }))), label(&local));

        change(&mut body, |fixed| match (fixed.is_local(), fixed.is_tcp) {
            (true, _) => Change::Release,
            (false, true) => Change::Keep,
            (false, false) => Change::KeepOnLoopback,
        });
        let any = json!({ "HostIp": "127.0.0.1", "HostPort": "" });
        let expected = json!({
            "5432/tcp": [any],
            "80": [{ "hostport": "", "HostIp": "127.0.0.1" }],
            "81/tcp": [{ "HostPort": "" }, any, { "HostIp": "10.0.0.1", "HostPort": "81" }],
            "53/udp": [{ "HostIp": "127.0.0.1", "HostPort": "53" }, { "HostIp": "::1", "HostPort": "53" }],
            "82/tcp": null,
            "83/tcp": [{ "HostPort": "9-1" }, { "HostPort": "0" }, 7],
        });
        assert_eq!(body["hostconfig"]["PortBindings"], expected);
    }

    #[test]
    fn podmans_ranges_are_taken_one_port_at_a_time() {
        let mut body = json!({ "portmappings": [
            { "container_port": 80, "host_port": 8080, "range": 2, "protocol": "tcp,udp" },
            { "container_port": 90, "range": 3 },
        ]});
        assert_eq!(label(&asked(&body)), "8080:80,8081:81,8080:80,8081:81");
        change(&mut body, |fixed| if fixed.is_tcp { Change::Release } else { Change::Keep });
        let expected = json!([
            { "container_port": 80, "host_port": 0, "host_ip": "127.0.0.1", "range": 1, "protocol": "tcp" },
            { "container_port": 81, "host_port": 0, "host_ip": "127.0.0.1", "range": 1, "protocol": "tcp" },
            { "container_port": 80, "host_port": 8080, "range": 1, "protocol": "udp" },
            { "container_port": 81, "host_port": 8081, "range": 1, "protocol": "udp" },
            { "container_port": 90, "range": 3 },
        ]);
        assert_eq!(body["portmappings"], expected);
    }

    /// A container whose port 80 the engine has under that number.
    fn entry(ports: &str, exposed: &str, on_host: u16) -> Value {
        json!({ "Labels": { PORTS: ports, EXPOSED: exposed }, "Ports": [
            { "IP": "::", "PrivatePort": 80, "PublicPort": 1, "Type": "tcp" },
            { "IP": "127.0.0.1", "PrivatePort": 80, "PublicPort": on_host, "Type": "tcp" },
            { "PrivatePort": 5432, "Type": "tcp" },
        ]})
    }

    #[test]
    fn each_container_gets_one_number_of_its_range_and_keeps_it() {
        let pairs = |ports: &[Published]| -> Vec<(u16, u16)> { ports.iter().map(|it| (it.port, it.on_host)).collect() };
        let [a, b, c] = [501, 502, 503].map(|on_host| entry("9000-9002:80", "0.0.0.0:9000", on_host));
        let single = entry("9000:80,15432:5432", "", 504);

        let (ports, exposed) = of_stack(&[&a, &b, &c, &single], &[]);
        assert_eq!(pairs(&ports)[..4], [(9000, 504), (9001, 501), (9002, 502), (501, 501)]);
        assert_eq!(exposed, ["0.0.0.0:9001", "0.0.0.0:9002"].map(|text| text.parse().unwrap()));

        let (ports, _) = of_stack(&[&c, &b], &ports);
        assert_eq!(pairs(&ports), [(9002, 502), (9000, 503), (503, 503), (502, 502)]);
    }
}
