//! Which hosts an agent may reach, and at which addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use super::values::from_text;

const WEB_PORTS: [u16; 2] = [80, 443];

/// `HOST`, `*.DOMAIN` or `*`, then perhaps `:PORT` or `:*`, then perhaps the word `private`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    host: String,
    port: Port,
    is_private: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Port {
    Web,
    Only(u16),
    Any,
}

/// Where a connection is asked for. The host is in lower case, and an address is in its one usual
/// form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Scope {
    Public,
    /// This machine, or a network that it is on.
    Private,
    /// Link-local, where clouds hand out a machine's credentials, and what is no host at all.
    Special,
}

from_text!(Grant);

impl Grant {
    pub fn covers(&self, to: &Destination) -> bool {
        let is_host = match self.host.strip_prefix('*') {
            Some("") => true,
            Some(suffix) => to.address().is_none() && to.host.ends_with(suffix),
            None => self.host == to.host,
        };
        let is_port = match self.port {
            Port::Web => WEB_PORTS.contains(&to.port),
            Port::Only(port) => port == to.port,
            Port::Any => true,
        };
        is_host && is_port
    }

    /// Whoever controls a name chooses its address, so a name alone opens nothing on the operator's
    /// side.
    pub fn allows(&self, to: &Destination, address: IpAddr) -> bool {
        let is_written_out = self.host == to.host && to.address() == Some(address);
        let is_in_scope = match scope(address) {
            Scope::Public => true,
            Scope::Private => self.is_private || is_written_out,
            Scope::Special => is_written_out,
        };
        self.covers(to) && is_in_scope
    }
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self {
            host: normalize_host(host)?,
            port,
        })
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    /// The narrowest grant that would allow it, at the address that it has if that is known.
    ///
    /// `None` for a special address, which agentlab never suggests.
    pub fn grant(&self, resolved: Option<IpAddr>) -> Option<Grant> {
        let scope = resolved.or(self.address()).map_or(Scope::Public, scope);
        if scope == Scope::Special {
            return None;
        }
        let port = if WEB_PORTS.contains(&self.port) {
            Port::Web
        } else {
            Port::Only(self.port)
        };
        Some(Grant {
            host: self.host.clone(),
            port,
            is_private: scope == Scope::Private && self.address().is_none(),
        })
    }
}

fn scope(address: IpAddr) -> Scope {
    match address.to_canonical() {
        IpAddr::V4(address) => scope_of_v4(address),
        IpAddr::V6(address) => scope_of_v6(address),
    }
}

fn scope_of_v4(address: Ipv4Addr) -> Scope {
    match address.octets() {
        // "This network", multicast and above, link-local, and the IETF's protocol assignments.
        [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => Scope::Special,
        // Alibaba and Azure serve a machine's own secrets at these.
        [100, 100, 100, 200] | [168, 63, 129, 16] => Scope::Special,
        // Carrier-grade NAT, and the range for benchmarks.
        [100, 64..128, ..] | [198, 18 | 19, ..] => Scope::Private,
        _ if address.is_private() || address.is_loopback() => Scope::Private,
        _ => Scope::Public,
    }
}

fn scope_of_v6(address: Ipv6Addr) -> Scope {
    match address.segments() {
        // NAT64 and 6to4 carry an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            scope_of_v4(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)))
        }
        // AWS serves a machine's own secrets here.
        [0xfd00, 0xec2, ..] => Scope::Special,
        [0x2000..0x4000, ..] => Scope::Public,
        _ if address.is_loopback() || address.is_unique_local() => Scope::Private,
        _ => Scope::Special,
    }
}

/// Reads a host as a browser does, so that `0x7f.1` is known for the address that it is.
fn normalize_host(host: &str) -> Option<String> {
    let url = reqwest::Url::parse(&format!("http://{host}/")).ok()?;
    if url.path() != "/" || !url.username().is_empty() || url.port().is_some() {
        return None;
    }
    let host = url.host_str()?.trim_end_matches('.');
    let is_plain = host
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte));
    if !is_plain || !(1..=253).contains(&host.len()) {
        return None;
    }
    Some(host.into())
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (address, is_private) = match lower.strip_suffix(" private") {
            Some(address) => (address.trim_end(), true),
            None => (lower.as_str(), false),
        };
        let address = address
            .trim_start_matches("https://")
            .trim_start_matches("http://")
            .trim_end_matches('/');
        if address.contains('/') {
            return Err(format!(
                "`{text}`: egress is by host, not by path or range; to limit paths, use `services`"
            ));
        }
        Self::for_address(address, is_private).ok_or_else(|| {
            format!(
                "`{text}` is not a host; write one such as example.com, \"*.example.com\" \
                 or \"db.internal:5432 private\""
            )
        })
    }
}

impl Grant {
    /// `address` is a host or a wildcard, perhaps with a port.
    fn for_address(address: &str, is_private: bool) -> Option<Self> {
        // The colons of an IPv6 address in brackets do not start a port.
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (host, Port::parse(port)?),
            _ => (address, Port::Web),
        };
        let host = if host == "*" {
            host.to_owned()
        } else if let Some(domain) = host.strip_prefix("*.") {
            format!("*.{}", normalize_host(domain)?)
        } else {
            normalize_host(host)?
        };
        Some(Self {
            host,
            port,
            is_private,
        })
    }
}

impl Port {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Any);
        }
        let port: NonZeroU16 = text.parse().ok()?;
        Some(Self::Only(port.get()))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.host)?;
        match self.port {
            Port::Web => {}
            Port::Only(port) => write!(formatter, ":{port}")?,
            Port::Any => formatter.write_str(":*")?,
        }
        if self.is_private {
            formatter.write_str(" private")?;
        }
        Ok(())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(grant: &str, to: &str, address: &str) -> bool {
        let (host, port) = to.rsplit_once(':').unwrap();
        let to = Destination::new(host, port.parse().unwrap()).unwrap();
        grant
            .parse::<Grant>()
            .unwrap()
            .allows(&to, address.parse().unwrap())
    }

    #[test]
    fn a_grant_covers_its_own_hosts_and_ports() {
        for (grant, to, expected) in [
            ("https://Example.com/", "EXAMPLE.com.:443", true),
            ("example.com", "example.com:22", false),
            ("example.com", "www.example.com:443", false),
            ("example.com:8443", "example.com:443", false),
            ("example.com:*", "example.com:22", true),
            ("*.example.com", "a.b.example.com:80", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("*", "example.org:443", true),
            ("bücher.example", "xn--bcher-kva.example:443", true),
        ] {
            assert_eq!(allows(grant, to, "203.0.113.7"), expected, "{grant} {to}");
        }
    }

    #[test]
    fn a_name_that_resolves_inward_is_refused_unless_the_grant_says_so() {
        let private = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 \
                       ::1 fd12::1 ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:a00:1::";
        let special = "169.254.169.254 ::ffff:169.254.0.1 fe80::1 0.0.0.0 :: \
                       224.0.0.1 255.255.255.255 fd00:ec2::254 100.100.100.200";
        for (addresses, is_allowed_if_private) in [(private, true), (special, false)] {
            for address in addresses.split(' ') {
                assert!(!allows("a.example", "a.example:443", address), "{address}");
                assert_eq!(
                    allows("a.example private", "a.example:443", address),
                    is_allowed_if_private,
                    "{address}"
                );
            }
        }
        assert!(allows("a.example", "a.example:443", "2001:db8::1"));
        assert!(allows("a.example", "a.example:443", "172.32.0.1"));
    }

    #[test]
    fn an_address_is_allowed_by_writing_it_out_and_never_by_a_wildcard() {
        assert!(allows("10.0.0.5:81", "0xa.0.0.5:81", "10.0.0.5"));
        assert!(allows("[::1]:81", "[0::1]:81", "::1"));
        assert!(!allows("*", "2130706433:80", "127.0.0.1"));
        assert!(!allows("*:*", "10.0.0.5:81", "10.0.0.5"));
        assert_eq!(
            Destination::new("169.254.169.254", 80).unwrap().grant(None),
            None
        );
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "example.com/simple",
            "10.0.0.0/8",
            "a.*.com",
            "a b",
            "a.com:0",
            "a.com:http",
            "me@a.com",
            "a.com,b.com",
            "",
        ] {
            assert!(text.parse::<Grant>().is_err(), "{text}");
        }
    }
}
