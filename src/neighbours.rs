//! Tells a client in another container from one that came through a published port.

use std::net::{IpAddr, Ipv4Addr};

/// The networks that this machine is on.
#[derive(Debug, Default)]
pub struct Neighbours {
    /// Each with its mask.
    subnets: Vec<(Ipv4Addr, Ipv4Addr)>,
    gateways: Vec<Ipv4Addr>,
}

impl Neighbours {
    /// From the text of Linux's `/proc/net/route`.
    pub fn parse(routes: &str) -> Neighbours {
        let mut neighbours = Neighbours::default();
        for line in routes.lines() {
            let address = |column| {
                u32::from_str_radix(line.split_whitespace().nth(column)?, 16)
                    .ok()
                    .map(|it| Ipv4Addr::from(it.to_ne_bytes()))
            };
            match [1, 2, 7].map(address) {
                [Some(subnet), Some(Ipv4Addr::UNSPECIFIED), Some(mask)] => neighbours.subnets.push((subnet, mask)),
                [_, Some(gateway), _] => neighbours.gateways.push(gateway),
                _ => {}
            }
        }
        neighbours
    }

    /// Whether `peer` reaches this machine at the machine's own address. The host's clients arrive from the gateway.
    pub fn contains(&self, peer: IpAddr) -> bool {
        match peer.to_canonical() {
            IpAddr::V4(peer) if !peer.is_loopback() => {
                !self.gateways.contains(&peer) && self.subnets.iter().any(|(subnet, mask)| peer & *mask == *subnet)
            }
            _ => true,
        }
    }
}

#[test]
fn the_gateway_and_all_beyond_it_are_not_neighbours() {
    let hex = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
    let row = |subnet, gateway, mask| {
        format!("eth0\t{}\t{}\t0003\t0\t0\t0\t{}\t0\t0\t0\n", hex(subnet), hex(gateway), hex(mask))
    };
    let rows = [row([0; 4], [172, 18, 0, 1], [0; 4]), row([172, 18, 0, 0], [0; 4], [255, 255, 0, 0])];
    let neighbours = Neighbours::parse(&format!("Iface\tDestination\tGateway\n{}", rows.concat()));
    let peers = ["172.18.0.3", "::ffff:172.18.9.9", "127.0.0.1", "::1", "172.18.0.1", "192.168.65.1"];
    assert_eq!(peers.map(|it| neighbours.contains(it.parse().unwrap())), [true, true, true, true, false, false]);
}
