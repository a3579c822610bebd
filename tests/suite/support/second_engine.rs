//! A Docker engine of the test's own. Starting it needs root.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command};

use indoc::indoc;
use rustix::process::{Pid, Signal, kill_process};

use super::engine::{docker, servers_image};
use super::{Ran, wait_until};

const CERTIFICATES: &str = r#"issue() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
issue -subj /CN=authority -keyout ca.key -out ca.pem
leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
issue $leaf -subj /CN=engine -addext subjectAltName=IP:127.0.0.1 -keyout engine.key -out engine.pem
issue $leaf -subj /CN=client -keyout key.pem -out cert.pem"#;

/// In namespaces of its own, so that it touches none of the first one's mounts or interfaces. The
/// socket on which it speaks TLS is handed to it from outside them, as systemd would.
const START: &str = indoc! {"
    mount -t tmpfs none /run
    export LISTEN_FDS=1 LISTEN_PID=$$
    exec dockerd --host unix://$PWD/docker.sock --host fd:// --tlsverify --tlscacert ca.pem --tlscert engine.pem --tlskey engine.key --data-root $PWD/data --exec-root $PWD/exec --pidfile $PWD/pid --bridge=none --iptables=false --ip-forward=false --ip-masq=false 3<&0 </dev/null >log 2>&1
"};

pub struct SecondEngine {
    process: Child,
    pub folder: tempfile::TempDir,
    pub tls_port: u16,
}

impl SecondEngine {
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
        Ran::of(
            Command::new("sh").args([
                "-ec",
                &format!("docker save {image} | docker {} load", engine.flag()),
            ]),
            "",
        )
        .ok();
        engine
    }

    /// It stops every container, as a reboot would.
    pub fn restart(&mut self) {
        let _ = (
            kill_process(Pid::from_child(&self.process), Signal::TERM),
            self.process.wait(),
        );
        (self.process, self.tls_port) = Self::launch(self.folder.path());
    }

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
            docker(&[
                &format!("--host=unix://{}/docker.sock", folder.display()),
                "version",
            ])
            .code
                == Some(0)
        });
        (process, tls_port)
    }

    pub fn flag(&self) -> String {
        format!("--host=unix://{}/docker.sock", self.folder.path().display())
    }
}

impl Drop for SecondEngine {
    fn drop(&mut self) {
        let containers = docker(&[&self.flag(), "ps", "--quiet"]).stdout;
        containers
            .lines()
            .for_each(|id| drop(docker(&[&self.flag(), "rm", "--force", id])));
        let _ = (
            kill_process(Pid::from_child(&self.process), Signal::TERM),
            self.process.wait(),
        );
    }
}
