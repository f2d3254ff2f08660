//! Tells an answer that leads to a service from any other, and makes one that leads nowhere.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use if_addrs::IfAddr;
use ipnet::IpNet;
use simple_dns::Packet;
use simple_dns::rdata::RData;

/// A TCP connection to either fails at once. If the name were said not to exist, the client would go on to its search
/// domains, where `db` may be the office's.
const NOWHERE: (Ipv4Addr, Ipv6Addr) = (Ipv4Addr::BROADCAST, Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 0, 1));

/// The container's address on each of its networks, with that network's size.
pub fn own_networks() -> io::Result<Vec<IpNet>> {
    let network = |address: IfAddr| match address {
        IfAddr::V4(own) => IpNet::new(own.ip.into(), own.prefixlen).ok(),
        IfAddr::V6(own) => IpNet::new(own.ip.into(), own.prefixlen).ok(),
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(|interface| network(interface.addr)).collect())
}

/// If the answer leads to another container, returns the name that was asked for and the answer for a sibling.
pub fn refusal_if_a_service(answer: &[u8], networks: &[IpNet]) -> Option<(String, Vec<u8>)> {
    let is_a_service = |address: IpAddr| {
        !address.is_loopback() && networks.iter().any(|network| network.contains(&address) && network.addr() != address)
    };
    let (mut packet, mut has_a_service) = (Packet::parse(answer).ok()?, false);
    for record in &mut packet.answers {
        record.rdata = match &record.rdata {
            RData::A(it) if is_a_service(Ipv4Addr::from(it.address).into()) => RData::A(NOWHERE.0.into()),
            RData::AAAA(it) if is_a_service(Ipv6Addr::from(it.address).into()) => RData::AAAA(NOWHERE.1.into()),
            _ => continue,
        };
        (record.ttl, has_a_service) = (0, true);
    }
    if !has_a_service {
        return None;
    }
    Some((packet.questions.first()?.qname.to_string(), packet.build_bytes_vec_compressed().ok()?))
}

#[cfg(test)]
mod tests {
    use simple_dns::{CLASS, Name, Question, ResourceRecord, TYPE};

    use super::*;

    fn answer(addresses: &str, ttl: u32) -> Vec<u8> {
        let (mut packet, name) = (Packet::new_reply(7), Name::new("db").unwrap());
        packet.questions.push(Question::new(name.clone(), TYPE::A.into(), CLASS::IN.into(), false));
        for address in addresses.split_whitespace() {
            let data = match address.parse().unwrap() {
                IpAddr::V4(address) => RData::A(address.into()),
                IpAddr::V6(address) => RData::AAAA(address.into()),
            };
            packet.answers.push(ResourceRecord::new(name.clone(), CLASS::IN, ttl, data));
        }
        packet.build_bytes_vec_compressed().unwrap()
    }

    #[test]
    fn only_another_container_on_the_same_network_is_a_service() {
        let networks = ["127.0.0.1/8", "172.20.0.3/16", "fd00::3/64"].map(|network| network.parse().unwrap());
        for (addresses, expected) in [
            ("172.20.0.2", Some("255.255.255.255")),
            ("172.20.0.2 172.20.9.9", Some("255.255.255.255 255.255.255.255")),
            ("fd00::2", Some("ff0e::1")),
            ("172.20.0.3", None),
            ("172.21.0.2", None),
            ("127.0.0.2", None),
            ("192.0.2.1 2001:db8::1", None),
            ("", None),
        ] {
            let expected = expected.map(|addresses| ("db".into(), answer(addresses, 0)));
            assert_eq!(refusal_if_a_service(&answer(addresses, 600), &networks), expected, "{addresses}");
        }
        assert_eq!(refusal_if_a_service(&answer("172.20.0.2", 600)[..20], &networks), None);
    }
}
