//! A network namespace for a daemon, whose ways to the remote and to the cluster a test can cut.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use indoc::formatdoc;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Ran, cluster, wait_until};

/// The remote's address, which exists only inside each namespace.
const REMOTE_ADDRESS: &str = "192.0.2.1";
/// The address that a kubeconfig has for the API server.
const CLUSTER_ADDRESS: &str = "127.0.0.1";

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Remote,
    Cluster,
}

pub struct Network {
    /// The shell that holds the namespace, and leads the group of its two relays.
    holder: Child,
}

impl Link {
    fn address(self) -> String {
        match self {
            Self::Remote => format!("{REMOTE_ADDRESS}/32"),
            Self::Cluster => format!("{CLUSTER_ADDRESS}/32"),
        }
    }
}

impl Network {
    /// `hub` is the bare repo that [`Self::remote_url`] leads to.
    pub fn new(hub: &str) -> Self {
        let socket = cluster::folder().join("api.socket");
        let script = formatdoc! {"
            ip link set lo up
            ip address flush dev lo
            ip address add {REMOTE_ADDRESS}/32 dev lo
            ip address add {CLUSTER_ADDRESS}/32 dev lo
            socat TCP4-LISTEN:16443,fork,reuseaddr,nodelay UNIX-CONNECT:{socket} &
            git daemon --listen={REMOTE_ADDRESS} --export-all --enable=receive-pack \\
              --interpolated-path={hub} &
            wait
            ",
            socket = socket.display(),
        };
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-ec", &script]);
        unshare.process_group(0).stderr(Stdio::null());
        let network = Self {
            holder: unshare.spawn().unwrap(),
        };
        let own_namespace = std::fs::read_link("/proc/self/ns/net").unwrap();
        wait_until("the namespace is made", || {
            std::fs::read_link(network.namespace()).unwrap() != own_namespace
        });
        wait_until("the remote answers", || {
            network.run(&["git", "ls-remote", &Self::remote_url()]).code == Some(0)
        });
        network
    }

    pub fn remote_url() -> String {
        format!("git://{REMOTE_ADDRESS}/hub.git")
    }

    fn namespace(&self) -> String {
        format!("/proc/{}/ns/net", self.holder.id())
    }

    /// The flag that puts `nsenter`'s command in it.
    pub fn nsenter_flag(&self) -> String {
        format!("--net={}", self.namespace())
    }

    /// Connections that are open get no answer, and new ones fail.
    pub fn cut(&self, link: Link) {
        self.run(&["ip", "address", "del", &link.address(), "dev", "lo"])
            .ok();
    }

    pub fn mend(&self, link: Link) {
        self.run(&["ip", "address", "add", &link.address(), "dev", "lo"])
            .ok();
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        let mut nsenter = Command::new("nsenter");
        Ran::of(nsenter.arg(self.nsenter_flag()).args(arguments), "")
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.holder), Signal::KILL);
        let _ = self.holder.wait();
    }
}
