//! The nftables table. It is always written whole, in one transaction.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Instant;

use brig_egress::Rule;

use crate::setup::Setup;

/// How long the table admits new connections after it was last written.
const HEARTBEAT_SECONDS: u32 = 15;

/// The addresses that names have resolved to, each with the time at which it leaves the table. The key's flag
/// is true for an address to open, and false for one to close.
pub type Addresses = HashMap<(bool, Ipv4Addr), Instant>;

/// The script that deletes a table. It declares it first, since deleting a table that is not there
/// fails.
pub fn removal(table: &str) -> String {
    format!("table inet {table}\ndelete table inet {table}\n")
}

/// The `nft` script that replaces the whole table, with a fresh heartbeat.
pub fn script(Setup { table, bridge, filter, .. }: &Setup, pins: &Addresses) -> String {
    let interface = &bridge.name;
    let address = bridge.address;
    let subnet = bridge.subnet;
    let networks = |rules: &[Rule], verdict: &str| -> String {
        let networks = rules.iter().filter_map(|rule| rule.pattern.network());
        networks
            .filter(|network| network.addr().is_ipv4())
            .map(|network| format!("ip daddr {network} {verdict}\n"))
            .collect()
    };
    let denied = networks(&filter.deny, "goto refuse");
    let allowed = networks(&filter.allow, "accept");
    let default = if filter.judge(Default::default()).allowed { "accept" } else { "goto refuse" };
    let mut script = removal(table)
        + &format!(
            "table inet {table} {{
            set heartbeat {{ type ifname; flags timeout; }}
            set opened {{ type ipv4_addr; flags timeout; }}
            set closed {{ type ipv4_addr; flags timeout; }}
            chain refuse {{
                meta l4proto tcp reject with tcp reset
                drop
            }}
            chain screen {{
                meta nfproto ipv6 goto refuse
                ip saddr != {subnet} drop
                ct state established,related accept
                iifname != @heartbeat goto refuse
                meta l4proto {{ tcp, udp }} return
                icmp type echo-request return
                drop
            }}
            chain leaving {{
                type filter hook forward priority -10;
                iifname != \"{interface}\" accept
                jump screen
                ip daddr 169.254.0.0/16 goto refuse
                ip daddr @closed goto refuse
                {denied}{allowed}
                ip daddr @opened accept
                {default}
            }}
            chain arriving {{
                type filter hook input priority -10;
                iifname != \"{interface}\" accept
                jump screen
                ip daddr {address} meta l4proto {{ tcp, udp }} th dport 53 accept
                ip daddr {address} icmp type echo-request accept
                goto refuse
            }}
        }}
        add element inet {table} heartbeat {{ \"{interface}\" timeout {HEARTBEAT_SECONDS}s }}\n"
        );
    for ((is_allowed, address), end) in pins {
        let set = if *is_allowed { "opened" } else { "closed" };
        let seconds = end.saturating_duration_since(Instant::now()).as_secs() + 1;
        script += &format!("add element inet {table} {set} {{ {address} timeout {seconds}s }}\n");
    }
    script
}
