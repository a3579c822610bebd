//! Agents and targets on a second engine, behind a real sshd and behind TLS. Starting that engine needs root.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::engine::{bare_image, docker, servers_image};
use crate::support::lab::plan;
use crate::support::servers::{free_port, serve};
use crate::support::{Lab, has, wait_until};

const CERTIFICATES: &str = r#"issue() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
issue -subj /CN=authority -keyout ca.key -out ca.pem
leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
issue $leaf -subj /CN=engine -addext subjectAltName=IP:127.0.0.1 -keyout engine.key -out engine.pem
issue $leaf -subj /CN=client -keyout key.pem -out cert.pem"#;

/// In namespaces of its own, so that it touches none of the first one's mounts or interfaces. The socket on
/// which it speaks TLS is handed to it from outside them, as systemd would.
const START: &str = "mount -t tmpfs none /run; export LISTEN_FDS=1 LISTEN_PID=$$
exec dockerd --host unix://$PWD/docker.sock --host fd:// --tlsverify --tlscacert ca.pem --tlscert engine.pem --tlskey engine.key \
  --data-root $PWD/data --exec-root $PWD/exec --pidfile $PWD/pid --bridge=none --iptables=false --ip-forward=false --ip-masq=false \
  3<&0 </dev/null >log 2>&1";

struct SecondEngine {
    process: Child,
    folder: tempfile::TempDir,
    tls_port: u16,
}

impl SecondEngine {
    fn start(lab: &Lab) -> Self {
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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (tls_port, mut command) = (listener.local_addr().unwrap().port(), Command::new("unshare"));
        command
            .args(["--net", "--mount", "sh", "-ec", START])
            .current_dir(&folder)
            .stdin(OwnedFd::from(listener));
        let mut engine = Self { process: command.spawn().unwrap(), folder, tls_port };
        wait_until("the second engine answers", || {
            let log = std::fs::read_to_string(engine.folder.path().join("log"));
            assert!(engine.process.try_wait().unwrap().is_none(), "it needs root and dockerd: {log:?}");
            docker(&[&engine.flag(), "version"]).code == Some(0)
        });
        lab.sh(&format!("docker save {} | docker {} load", bare_image(), engine.flag()));
        engine
    }

    fn flag(&self) -> String {
        format!("--host=unix://{}/docker.sock", self.folder.path().display())
    }
}

impl Drop for SecondEngine {
    fn drop(&mut self) {
        let containers = docker(&[&self.flag(), "ps", "--quiet"]).stdout;
        containers.lines().for_each(|id| drop(docker(&[&self.flag(), "rm", "--force", id])));
        let _ = (kill_process(Pid::from_child(&self.process), Signal::TERM), self.process.wait());
    }
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn an_agent_and_a_target_use_their_own_engine_and_one_that_is_down_holds_only_its_work() {
    let (ssh_port, lab) = (free_port(), Lab::empty().on_engine());
    let (second, keys) = (SecondEngine::start(&lab), lab.beside("keys"));
    // ssh reads no config from a HOME that is not the account's own.
    lab.sh(
        r#"mkdir ../keys; cd ../keys; for name in host user; do ssh-keygen -q -t ed25519 -N '' -f $name; done
printf '#!/bin/sh\nexec %s -F none -i %s/user -o UserKnownHostsFile=%s/known "$@"\n' "$(command -v ssh)" "$PWD" "$PWD" >ssh
chmod +x ssh; echo "* $(cat host.pub)" >known; sed -i 's/^\*/[127.0.0.1]:*/' known"#,
    );
    let path = format!("{}:{}", keys.display(), lab.env["PATH"]);
    let config = format!(
        "agents:
  near: {{kind: command, command: 'echo done >near'}}
  far: {{kind: command, command: 'echo done >far', engine: 'ssh://root@127.0.0.1:{ssh_port}'}}
targets:
  production: {{MOUNTS, engine: 'tcp://127.0.0.1:{}', certs: '{}'}}",
        second.tls_port,
        keys.display()
    );
    let lab = lab.with_secrets(&[("PATH", &path)]).set_up(bare_image(), &config);
    lab.script("here", "agent: near", "");
    lab.script("there", "agent: far", "");
    lab.commit("plans/ship.md", &plan("echo ran >>/srv/log"));
    lab.approve(&["--trunk"]);

    lab.up_once();
    lab.expect("here", "review");
    has(lab.expect("there", "waiting"), "Connection refused");
    assert_eq!(lab.executions(), ["plans/ship.md pending"]);
    has(lab.run(&["status"]).ok(), "key.pem: No such file");

    let sshd = format!(
        "mkdir -p /run/sshd; exec /usr/sbin/sshd -De -f /dev/null -h /keys/host -o ListenAddress=127.0.0.1:{ssh_port} \
         -o AuthorizedKeysFile=/keys/user.pub -o StrictModes=no"
    );
    let folder = second.folder.path().display();
    let mounts = [
        format!("--volume={folder}/docker.sock:/var/run/docker.sock"),
        format!("--volume={}:/keys", keys.display()),
    ];
    let _sshd = serve(&[&mounts[0], &mounts[1]], &sshd, ssh_port);
    lab.sh(&format!("cp {folder}/ca.pem {folder}/cert.pem {folder}/key.pem ../keys"));
    let log = lab.up_once();
    assert_eq!((lab.changed("there"), lab.effects()), ("far".into(), "ran\n".into()), "{log}");
    assert_eq!(lab.executions(), ["plans/ship.md succeeded"]);
    let names = |flags: &[&str]| {
        docker(&[flags, &["ps", "-a", "--format={{.Names}}", "--filter", &lab.label()]].concat()).ok()
    };
    assert_eq!([names(&[]), names(&[&second.flag()])], [lab.container("near"), lab.container("far")]);
    has(lab.run(&["doctor"]).stdout, &format!("at ssh://root@127.0.0.1:{ssh_port}"));
    assert_eq!(lab.run(&["attach", "far", "--", "sh", "-c", "echo inside"]).ok(), "inside");
    lab.run(&["down"]).ok();
    assert_eq!(names(&[&second.flag()]), "");
}
