//! IP addresses and ranges of them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::list::List;

/// One address, or a range in CIDR notation.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let single = |_| text.parse().map(|address: IpAddr| address.to_canonical().into());
        text.parse().or_else(single).map(Self).map_err(|_| {
            format!("{text:?} is neither an address nor a range like \"192.0.2.0/24\"")
        })
    }
}

impl List<Network> {
    pub fn covers(&self, address: IpAddr) -> bool {
        // A socket that serves both families reports IPv4 peers as `::ffff:a.b.c.d`.
        let address = address.to_canonical();
        self.iter().any(|network| network.0.contains(&address))
    }
}
