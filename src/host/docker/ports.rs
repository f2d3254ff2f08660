//! Where a container asks for a fixed port on the host, dual lets the engine pick a port, and keeps the fixed number in
//! a label. No I/O happens here.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::host::daemon::publisher::Published;
use crate::host::policy::api::{field, field_mut};

/// The label. Its value pairs each fixed port with the port inside, as in `15432:5432,8080:80`.
pub const PORTS: &str = "dual.ports";

/// A fixed port in a request to make a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fixed {
    pub port: u16,
    pub inside: u16,
    pub is_tcp: bool,
    /// The port is TCP, and would be reachable on localhost.
    pub is_local: bool,
}

fn number(value: &Value) -> Option<u16> {
    value
        .as_str()
        .map_or_else(|| value.as_u64()?.try_into().ok(), |text| text.trim().parse().ok())
        .filter(|&port| port != 0)
}

/// Takes the number out of each fixed port that `is_released` picks, in Docker's body or Podman's.
pub fn release(body: &mut Value, mut is_released: impl FnMut(Fixed) -> bool) {
    let mut change = |binding: &mut Value, [ip, port]: [&str; 2], inside: Option<u16>, protocol: &str, unset: Value| {
        let (Some(fixed), Some(inside)) = (number(field(binding, port)), inside) else { return };
        let address: Option<IpAddr> =
            field(binding, ip).as_str().and_then(|text| text.trim_matches(['[', ']']).parse().ok());
        let is_tcp = ["", "tcp"].contains(&protocol);
        let is_local = is_tcp && address.is_none_or(|ip| ip.is_loopback() || ip.is_unspecified());
        if is_released(Fixed { port: fixed, inside, is_tcp, is_local }) {
            if let Some(value) = field_mut(binding, port) {
                *value = unset;
            }
            // dual connects to the port over IPv4.
            if is_local && let Some((value, address)) = field_mut(binding, ip).zip(address) {
                *value = json!(if address.is_loopback() { "127.0.0.1" } else { "0.0.0.0" });
            }
        }
    };
    let bindings = field_mut(body, "HostConfig").and_then(|config| field_mut(config, "PortBindings")?.as_object_mut());
    for (key, list) in bindings.into_iter().flatten().filter_map(|(key, list)| Some((key, list.as_array_mut()?))) {
        let (inside, protocol) = key.split_once('/').unwrap_or((key, ""));
        for binding in list.iter_mut() {
            change(binding, ["HostIp", "HostPort"], inside.parse().ok(), protocol, json!(""));
        }
        list.dedup();
    }
    let mappings = field_mut(body, "portmappings").and_then(Value::as_array_mut).into_iter().flatten();
    for mapping in mappings.filter(|mapping| number(field(mapping, "range")).is_none_or(|range| range == 1)) {
        let protocol = field(mapping, "protocol").as_str().unwrap_or_default().to_string();
        let inside = number(field(mapping, "container_port"));
        change(mapping, ["host_ip", "host_port"], inside, &protocol, json!(0));
    }
}

pub fn label(ports: &[Fixed]) -> String {
    ports.iter().map(|fixed| format!("{}:{}", fixed.port, fixed.inside)).collect::<Vec<String>>().join(",")
}

/// The pairs in the label of a container in the engine's list.
pub fn labelled(entry: &Value) -> Vec<(u16, u16)> {
    let pairs = entry["Labels"][PORTS].as_str().unwrap_or_default().split(',').filter_map(|pair| pair.split_once(':'));
    pairs.filter_map(|(port, inside)| port.parse().ok().zip(inside.parse().ok())).collect()
}

/// The ports of a container in the engine's list: first the fixed ports, and then every port under the engine's number.
pub fn published(entry: &Value) -> Vec<Published> {
    let is_local = |port: &&Value| {
        port["Type"] == "tcp" && ["", "0.0.0.0", "127.0.0.1"].contains(&port["IP"].as_str().unwrap_or_default())
    };
    let open = entry["Ports"].as_array().into_iter().flatten().filter(is_local);
    let open: Vec<(u16, u16)> =
        open.filter_map(|port| number(&port["PrivatePort"]).zip(number(&port["PublicPort"]))).collect();
    let fixed = labelled(entry).into_iter().filter_map(|(port, inside)| {
        let (_, on_host) = open.iter().find(|(private, _)| inside == *private)?;
        Some(Published { port, on_host: *on_host })
    });
    fixed.chain(open.iter().map(|&(_, on_host)| Published { port: on_host, on_host })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_port_is_left_to_the_engine_and_found_again() {
        let mut body = json!({ "hostconfig": { "PortBindings": {
            "5432/tcp": [{ "HostIp": "127.0.0.1", "HostPort": "15432" }, { "HostIp": "::1", "HostPort": "15432" }],
            "80": [{ "hostport": "8080" }],
            "81/tcp": [{ "HostPort": "" }, { "HostPort": "9000-9010" }, { "HostIp": "10.0.0.1", "HostPort": "81" }],
            "53/udp": [{ "HostPort": "53" }],
            "82/tcp": null,
        }}});
        let (before, mut fixed) = (body["hostconfig"]["PortBindings"].clone(), Vec::new());
        release(&mut body, |port| port.is_local.then(|| fixed.push(port)).is_some());
        let after = &body["hostconfig"]["PortBindings"];
        assert_eq!(after["5432/tcp"], json!([{ "HostIp": "127.0.0.1", "HostPort": "" }]));
        assert_eq!(after["80"], json!([{ "hostport": "" }]));
        assert_eq!((&after["81/tcp"], &after["53/udp"]), (&before["81/tcp"], &before["53/udp"]));

        fixed.dedup();
        let entry = json!({ "Labels": { PORTS: label(&fixed) }, "Ports": [
            { "IP": "::", "PrivatePort": 80, "PublicPort": 50001, "Type": "tcp" },
            { "IP": "0.0.0.0", "PrivatePort": 80, "PublicPort": 50000, "Type": "tcp" },
            { "PrivatePort": 5432, "Type": "tcp" },
        ]});
        assert_eq!(published(&entry), [8080, 50000].map(|port| Published { port, on_host: 50000 }));
    }

    #[test]
    fn podmans_own_body_is_read_too() {
        let mut body = json!({ "portmappings": [{ "container_port": 80, "host_port": 8080 }] });
        release(&mut body, |fixed| fixed == Fixed { port: 8080, inside: 80, is_tcp: true, is_local: true });
        assert_eq!(body["portmappings"][0]["host_port"], 0);
    }
}
