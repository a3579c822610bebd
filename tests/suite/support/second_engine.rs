//! A Docker engine of the test's own. Starting it needs root.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command};

use indoc::indoc;
use rustix::process::{Pid, Signal, kill_process};

use super::engine::{docker, servers_image};
use super::{Ran, wait_until};

const CERTIFICATES: &str = indoc! {r#"
    issue() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
    issue -subj /CN=authority -keyout ca.key -out ca.pem
    leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
    address='-addext subjectAltName=IP:127.0.0.1'
    issue $leaf $address -subj /CN=engine -keyout engine.key -out engine.pem
    issue $leaf -subj /CN=client -keyout key.pem -out cert.pem
"#};

/// This runs in namespaces of its own, so that it touches none of the first engine's mounts or
/// interfaces. Its TLS socket is made outside them and handed over as systemd would.
const START: &str = indoc! {r#"
    mount -t tmpfs none /run
    export LISTEN_FDS=1 LISTEN_PID=$$
    hosts="--host unix://$PWD/docker.sock --host fd://"
    tls="--tlsverify --tlscacert ca.pem --tlscert engine.pem --tlskey engine.key"
    paths="--data-root $PWD/data --exec-root $PWD/exec --pidfile $PWD/pid"
    network="--bridge=none --iptables=false --ip-forward=false --ip-masq=false"
    exec dockerd $hosts $tls $paths $network 3<&0 </dev/null >log 2>&1
"#};

pub struct SecondEngine {
    process: Child,
    pub folder: tempfile::TempDir,
    pub tls_port: u16,
}

impl SecondEngine {
    /// Starts it, and copies `image` to it from the first engine.
    pub fn start(image: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("al").tempdir().unwrap();
        let here = format!("--volume={}:/here", folder.path().display());
        docker(&[
            "run",
            "--rm",
            "--network=none",
            &here,
            "--workdir=/here",
            servers_image(),
            "sh",
            "-ec",
            CERTIFICATES,
        ])
        .ok();
        let (process, tls_port) = Self::launch(folder.path());
        let engine = Self {
            process,
            folder,
            tls_port,
        };
        let copy_image = format!("docker save {image} | docker {} load", engine.flag());
        Ran::of(Command::new("sh").args(["-ec", &copy_image]), "").ok();
        engine
    }

    /// This stops every container, as a reboot would.
    pub fn restart(&mut self) {
        self.stop();
        let (process, tls_port) = Self::launch(self.folder.path());
        self.process = process;
        self.tls_port = tls_port;
    }

    fn stop(&mut self) {
        // It may have exited already.
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
    }

    /// Returns the process and its TLS port, once it answers.
    fn launch(folder: &Path) -> (Child, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tls_port = listener.local_addr().unwrap().port();
        let mut command = Command::new("unshare");
        command
            .args(["--net", "--mount", "sh", "-ec", START])
            .current_dir(folder)
            .stdin(OwnedFd::from(listener));
        let mut process = command.spawn().unwrap();
        wait_until("the second engine answers", || {
            let log = std::fs::read_to_string(folder.join("log"));
            assert!(
                process.try_wait().unwrap().is_none(),
                "it needs root and dockerd: {log:?}"
            );
            docker(&[&host_flag(folder), "version"]).code == Some(0)
        });
        (process, tls_port)
    }

    /// The flag that points the docker CLI at this engine.
    pub fn flag(&self) -> String {
        host_flag(self.folder.path())
    }
}

fn host_flag(folder: &Path) -> String {
    format!("--host=unix://{}/docker.sock", folder.display())
}

impl Drop for SecondEngine {
    fn drop(&mut self) {
        let containers = docker(&[&self.flag(), "ps", "--quiet"]).stdout;
        for id in containers.lines() {
            docker(&[&self.flag(), "rm", "--force", id]);
        }
        self.stop();
    }
}
