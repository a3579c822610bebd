//! Takes a pod's network away, and proves that it is gone.
//!
//! A pod always gets an interface, and a NetworkPolicy is only a request to the network plugin.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const INTERFACES_DIR: &str = "/sys/class/net";
const FLAG_UP: u32 = 0x1;

/// This needs NET_ADMIN.
pub fn remove() -> Result<()> {
    for name in interfaces_that_are_up()? {
        let index = read_attribute(&name, "ifindex")?.parse()?;
        delete_interface(index).with_context(|| format!("cannot delete {name}"))?;
    }
    Ok(())
}

/// Fails unless the loopback is the only interface that is up, and nothing here can change that.
pub fn check_isolation() -> Result<()> {
    if let Some(name) = interfaces_that_are_up()?.first() {
        bail!("it has the interface {name}");
    }
    let status = fs::read_to_string("/proc/self/status")?;
    let bounding_set = status.lines().find_map(|line| line.strip_prefix("CapBnd:"));
    let capabilities = u64::from_str_radix(bounding_set.unwrap_or_default().trim(), 16)?;
    ensure!(capabilities == 0, "it has capabilities");
    Ok(())
}

/// Apart from the loopback. Some kernels give every pod tunnels that are down and cannot be deleted.
fn interfaces_that_are_up() -> Result<Vec<String>> {
    let mut names = Vec::new();
    // After two lines of headings, each line begins with a name and a colon.
    for line in fs::read_to_string("/proc/self/net/dev")?.lines().skip(2) {
        let name = line.split(':').next().unwrap_or_default().trim();
        if name == "lo" {
            continue;
        }
        let flags = read_attribute(name, "flags")?;
        if u32::from_str_radix(flags.trim_start_matches("0x"), 16)? & FLAG_UP != 0 {
            names.push(name.into());
        }
    }
    Ok(names)
}

fn read_attribute(interface: &str, attribute: &str) -> Result<String> {
    let path = Path::new(INTERFACES_DIR).join(interface).join(attribute);
    let text = fs::read_to_string(&path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim().into())
}

/// Sends the kernel one netlink request: a `nlmsghdr`, and then an `ifinfomsg`.
#[cfg(target_os = "linux")]
fn delete_interface(index: i32) -> Result<()> {
    use std::io::{Read, Write};

    use rustix::net::{AddressFamily, SocketType, socket};

    const HEADER_BYTES: usize = 16;
    let mut request = [0; 2 * HEADER_BYTES];
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    request[..4].copy_from_slice(&(2 * HEADER_BYTES as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_DELLINK.to_ne_bytes());
    request[6..8].copy_from_slice(&flags.to_ne_bytes());
    request[HEADER_BYTES + 4..][..4].copy_from_slice(&index.to_ne_bytes());

    let mut kernel = fs::File::from(socket(AddressFamily::NETLINK, SocketType::RAW, None)?);
    kernel.write_all(&request)?;
    let mut reply = [0; 1024];
    ensure!(
        kernel.read(&mut reply)? > HEADER_BYTES,
        "the kernel did not answer"
    );
    // The reply's header is followed by 0, or by a negative error number.
    match i32::from_ne_bytes(reply[HEADER_BYTES..][..4].try_into()?) {
        0 => Ok(()),
        error => Err(std::io::Error::from_raw_os_error(-error).into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn delete_interface(_: i32) -> Result<()> {
    bail!("a pod runs on Linux")
}
